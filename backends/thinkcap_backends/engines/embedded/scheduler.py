"""Decides who is in the context, and whose tokens make the next batch. It has no clock."""

from dataclasses import dataclass, field

from thinkcap_backends.engines.embedded import checkpoints
from thinkcap_backends.engines.embedded.cache import Cache, Start
from thinkcap_backends.engines.embedded.options import BATCH
from thinkcap_backends.engines.embedded.sequence import Sequence, common_length
from thinkcap_backends.leg import Leg
from thinkcap_backends.media import Placed


@dataclass(eq=False, slots=True)
class Job:
    """A turn from its first leg to its last, or a fork of one."""

    leg: Leg
    sequence: Sequence
    ids: list[int] = field(default_factory=list)
    """Those of the running leg, and what it has made. Between two legs there are none."""
    media: tuple[Placed, ...] = ()
    is_fork: bool = False
    crowded_out: bool = False
    """It waits for cells that turns of a higher rank are using."""
    checkpoints: set[int] = field(default_factory=set)
    pauses: set[int] = field(default_factory=set)
    """The lengths at which other jobs wait to copy its sequence."""

    @property
    def is_in(self) -> bool:
        return self.sequence.seq_id is not None

    @property
    def unread(self) -> int:
        return len(self.ids) - len(self.sequence.ids) if self.ids else 0

    @property
    def next_medium(self) -> Placed | None:
        """The one that its sequence has just reached, if any."""
        return next((each for each in self.media if each.start == len(self.sequence.ids)), None)


class Scheduler:
    """Jobs rank by priority and then by age, and forks come last.

    A job is in the context whenever all of its ids fit there beside those of a higher rank. So the
    first always runs, and a small one may pass a large one that waits, but never delays it.
    """

    def __init__(self, cache: Cache, chunk: int) -> None:
        """`chunk` is how many tokens of prompts a batch takes while it serves several jobs."""
        self.jobs: list[Job] = []
        self._cache = cache
        self._chunk = chunk
        self._may_admit = False
        """Something has happened that could let a waiting job in."""

    def run(self, job: Job, leg: Leg) -> None:
        job.leg, job.ids, held = leg, list(leg.ids), job.sequence.ids
        if len(held) >= len(job.ids) or job.ids[: len(held)] != held:
            self._cache.release(job.sequence)
            job.sequence = Sequence(job.sequence.salt)
        if job not in self.jobs:
            self.jobs.append(job)
        self.jobs.sort(key=lambda each: (each.is_fork, -each.leg.priority))
        self._may_admit = True

    def fork(self, job: Job, leg: Leg) -> Job | None:
        """Run `leg` on a copy of the job's sequence as it is now, if there is room to spare."""
        cache, held = self._cache, job.sequence.ids
        if not job.is_in or job.unread != 1 or list(leg.ids[:-1][: len(held)]) != held:
            return None
        start = Start(job.sequence, len(held), len(held))
        while not cache.can_take(start):
            if not (idle := self._idle()):
                return None
            cache.set_aside(idle[0])
        fork = Job(leg, cache.take(start), media=job.media, is_fork=True)
        self.run(fork, leg)
        return fork

    def end(self, job: Job, *, keep: bool = True) -> None:
        self.jobs.remove(job)
        (self._cache.release if keep else self._cache.forget)(job.sequence)
        self._may_admit = True

    def next_batch(self) -> list[tuple[Job, int]]:
        """Each job that runs in this step, and how many of its ids are read."""
        running = self._fit()
        batch = [(job, 1) for job in running if job.unread == 1]
        if len(batch) < len(running):
            room = BATCH if sum(job.is_in for job in self.jobs) == 1 else self._chunk
            readers = [job for job in running if job.unread > 1]
            batch += self._chunks(readers, min(room, BATCH - len(batch)))
        for job, count in batch:
            held = len(job.sequence.ids)
            if held in job.checkpoints:
                job.checkpoints.remove(held)
                self._cache.checkpoint(job.sequence)
            self._may_admit = self._may_admit or held + count in job.pauses
        return batch

    def _fit(self) -> list[Job]:
        """Move jobs in and out until every running one has cells for all of its ids."""
        cache = self._cache
        while True:
            running = [job for job in self.jobs if job.ids and job.is_in]
            if cache.cells.used + sum(job.unread for job in running) > cache.capacity:
                self._evict(self.jobs)
            elif self._may_admit:
                self._may_admit = False
                for job in self.jobs:
                    job.pauses.clear()
                for rank, job in enumerate(self.jobs):
                    if job.ids and not job.is_in and not job.is_fork:
                        self._admit(job, self.jobs[:rank], self.jobs[rank + 1 :])
            else:
                return running

    def _admit(self, job: Job, above: list[Job], below: list[Job]) -> None:
        cache, above = self._cache, [other for other in above if other.is_in]
        theirs = [other.sequence for other in above]
        room = cache.capacity - cache.cells.taken_by(theirs) - sum(o.unread for o in above)
        while True:
            # The last id is read in any case, because a token is drawn from its logits.
            start = cache.best_start(job.ids[:-1], job.media, job.sequence, room)
            job.crowded_out = False
            if self._follows_another(job, start.length):
                return
            if len(job.ids) - cache.cells.shared(start.sequence, start.length, theirs) > room:
                job.crowded_out = True
                return
            if cache.can_take(start):
                break
            self._evict(below, sparing=start.sequence)
        cache.release(job.sequence)
        job.sequence = sequence = cache.take(start)
        if job.leg.opens:
            sequence.prompt_length = len(job.leg.ids)
            if cache.needs_checkpoints:
                job.checkpoints = checkpoints.places(job.leg, start.length, sequence.checkpoints)

    def _follows_another(self, job: Job, cached: int) -> bool:
        """If a job is about to read more of the same beginning, this one waits for a copy."""
        for other in self.jobs:
            is_akin = other.sequence.salt == job.sequence.salt and not other.is_fork
            if is_akin and other.is_in and other.ids and other.leg.priority >= job.leg.priority:
                common = common_length(other.ids[: len(other.leg.ids)], job.ids[:-1], other.media)
                if common > max(cached, len(other.sequence.ids)):
                    other.pauses.add(common)
                    return True
        return False

    def _evict(self, jobs: list[Job], sparing: Sequence | None = None) -> None:
        """An idle conversation goes first, and then the job of the lowest rank."""
        owners = {job.sequence: job for job in reversed(jobs) if job.is_in}
        sequence = min([*self._idle(), *owners], key=lambda one: one is sparing)
        if (job := owners.get(sequence)) and job.is_fork and job.ids:
            self._cache.forget(sequence)  # A probe is not worth waiting for.
        else:
            self._cache.set_aside(sequence, sparing)
        self._may_admit = True

    def _idle(self) -> list[Sequence]:
        return [sequence for sequence in self._cache.in_context if not sequence.in_use]

    def _chunks(self, readers: list[Job], room: int) -> list[tuple[Job, int]]:
        """The shortest goes first, so that no greeting or wrap-up waits for a long prompt."""

        def until(job: Job, places: set[int]) -> int:
            held = len(job.sequence.ids)
            return min([job.unread, *(place - held for place in places if place > held)])

        chunks = []
        for job in sorted(readers, key=lambda each: (-each.leg.priority, until(each, each.pauses))):
            if room <= 0:
                break
            stops = job.pauses | job.checkpoints | {each.start for each in job.media}
            medium = job.next_medium
            count = medium.end - medium.start if medium else min(until(job, stops), room)
            chunks.append((job, count))
            room -= count
        return chunks
