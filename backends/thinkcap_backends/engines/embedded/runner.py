"""Runs the legs of all turns together, one batch at a time."""

import math
import time
from dataclasses import dataclass
from typing import Any

from thinkcap_backends.engines.embedded.batch import Batch
from thinkcap_backends.engines.embedded.cache import Cache
from thinkcap_backends.engines.embedded.faults import told
from thinkcap_backends.engines.embedded.generation import Generation
from thinkcap_backends.engines.embedded.memory import ContextMemory
from thinkcap_backends.engines.embedded.model import LoadedModel
from thinkcap_backends.engines.embedded.options import BATCH
from thinkcap_backends.engines.embedded.scheduler import Job, Scheduler
from thinkcap_backends.engines.embedded.sequence import Sequence
from thinkcap_backends.errors import ContextExceeded, Rejected
from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.media import Placed

_BATCH_SECONDS = BATCH / 4  # A very slow machine reads four tokens a second.
# A step lasts as long as its chunk takes. A CPU is busy with a few dozen tokens, and a GPU is not.
_CHUNK_ON_A_CPU, _CHUNK_ON_A_GPU = 32, BATCH


@dataclass
class _Turn:
    job: Job
    fork: Job | None = None
    was_crowded_out: bool = False


class Runner:
    """Takes the proxy's commands, and leaves what it has to say in `messages`."""

    def __init__(self, model: LoadedModel, cache_ram: int | None) -> None:
        self.messages: list[tuple[int, Any]] = []
        """Each is for one leg's channel: a token, news of its progress, or its end."""
        self.quiet_until = math.inf
        """Until this moment, a silent runner is idle or reading. After it, tokens are due."""
        self.cache = Cache(ContextMemory(model), cache_ram)
        self._model = model
        self._batch = Batch(model)
        self._scheduler = Scheduler(
            self.cache, _CHUNK_ON_A_GPU if model.is_on_a_gpu else _CHUNK_ON_A_CPU
        )
        self._turns: dict[int, _Turn] = {}
        self._running: dict[Job, Generation] = {}

    def generate(self, turn: int, channel: int, leg: Leg) -> None:
        """Start a leg, in place of the turn's last one if that is still running."""
        if turn not in self._turns:
            sequence = Sequence(leg.sampling.get("cache_salt"))
            self._turns[turn] = _Turn(Job(leg, sequence, media=leg.media))
        job = self._turns[turn].job
        self._close(job)
        try:
            self._running[job] = self._generation(leg, channel)
        except Exception as error:
            self.messages.append((channel, told(error)))
        else:
            self._scheduler.run(job, leg)

    def fork(self, turn: int, channel: int, leg: Leg) -> None:
        """Run a probe beside the leg that has just been started. Each ends with the other."""
        own = self._turns[turn]
        try:
            generation = self._generation(leg, channel)
        except Exception as error:
            self.messages.append((channel, told(error)))
            return
        own.fork = self._scheduler.fork(own.job, leg) or Job(leg, Sequence(), is_fork=True)
        self._running[own.fork] = generation

    def join(self, turn: int, *, kept: bool) -> None:
        """Go on with either the fork's sequence or the turn's own, and drop the other."""
        own = self._turns[turn]
        fork, own.fork = own.fork, None
        if fork:
            self._close(fork)
            if kept:
                own.job.sequence, fork.sequence = fork.sequence, own.job.sequence
            if fork in self._scheduler.jobs:
                self._scheduler.end(fork, keep=False)

    def stop(self, turn: int) -> None:
        if generation := self._running.get(self._turns[turn].job):
            generation.stopping = True

    def leave(self, turn: int) -> None:
        self.join(turn, kept=False)
        job = self._turns.pop(turn).job
        self._close(job)
        if job in self._scheduler.jobs:
            self._scheduler.end(job)

    def step(self) -> bool:
        """Decode one batch. Return whether there was anything to do."""
        self.quiet_until = time.monotonic() + _BATCH_SECONDS
        parts = self._scheduler.next_batch()
        try:
            if parts:
                self._decode(parts)
        except Exception as error:  # What a failed batch has left in the context is unknown.
            for job, _ in parts:
                self.cache.forget(job.sequence)
                self._end(job, told(error))
        for turn in self._turns.values():
            if turn.fork:
                self._end_together(turn.job, turn.fork)
            if turn.job.crowded_out != turn.was_crowded_out:
                turn.was_crowded_out = turn.job.crowded_out
                self._tell(turn.job, {"crowded_out": turn.was_crowded_out})
        if not parts:
            self.quiet_until = math.inf
        return bool(parts)

    def _generation(self, leg: Leg, channel: int) -> Generation:
        """A leg that cannot be decoded is refused here, or it would fail its whole batch."""
        if len(leg.ids) + leg.limit - 1 > self.cache.capacity:
            raise ContextExceeded(f"the context has only {self.cache.capacity} tokens")
        if max(leg.ids) >= len(self._model.pieces):
            raise Rejected("the prompt has an id that is not in the vocabulary", param="prompt")
        return Generation(self._model, leg, channel)

    def _decode(self, parts: list[tuple[Job, int]]) -> None:
        batch, rows, last = self._batch, [], 0
        for job, count in parts:
            sequence, generation = job.sequence, self._running[job]
            assert sequence.seq_id is not None
            start = len(sequence.ids)
            is_whole, ids = start + count == len(job.ids), job.ids[start : start + count]
            if job.media and (medium := job.next_medium):
                self._read_medium(sequence, medium)
            else:
                last = batch.add(
                    sequence.seq_id, sequence.position(start), ids, wants_logits=is_whole
                )
            self.cache.extend(sequence, ids)
            generation.note_reading(start, count)
            if is_whole:
                rows.append((job, generation, last))
            if job.leg.opens and not generation.made:
                self._tell(job, {"progress": (generation.reused, start + count)})
        if last + 1 == len(rows) == len(parts) and all(
            generation.made for _, generation, _ in rows
        ):
            self.quiet_until = 0
        batch.decode()
        for job, generation, row in rows:
            token, message = generation.draw(row)
            job.ids.append(token)
            self.messages.append((generation.channel, message))
            if generation.is_over:
                self._end(job, {"report": generation.report})

    def _read_medium(self, sequence: Sequence, medium: Placed) -> None:
        model, position = self._model, sequence.position(medium.start)
        assert model.projector and sequence.seq_id is not None
        taken = model.projector.read(medium.data, model.context, sequence.seq_id, position)
        if skipped := medium.end - medium.start - taken:
            sequence.skipped[medium.end] = skipped

    def _end_together(self, job: Job, fork: Job) -> None:
        thought, probe = self._running.get(job), self._running.get(fork)
        if probe and not (thought and fork.is_in):
            self._end(fork, {"report": probe.report, "broken_off": True})
        if thought and fork not in self._running:
            thought.stopping = True
            if thought.made:  # A leg that made no token would lead to the same probe again.
                self._end(job, {"report": thought.report})

    def _tell(self, job: Job, message: Json) -> None:
        if generation := self._running.get(job):
            self.messages.append((generation.channel, message))

    def _end(self, job: Job, message: Json) -> None:
        self._tell(job, message)
        self._close(job)

    def _close(self, job: Job) -> None:
        job.ids = []
        if generation := self._running.pop(job, None):
            generation.close()
