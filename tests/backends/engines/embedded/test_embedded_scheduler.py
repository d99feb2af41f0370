"""The scheduler and the cache, on a context made of lists."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.context import ListMemory
from thinkcap_backends.engines.embedded.cache import Cache
from thinkcap_backends.engines.embedded.options import BATCH
from thinkcap_backends.engines.embedded.scheduler import Job, Scheduler
from thinkcap_backends.engines.embedded.sequence import Sequence, common_length
from thinkcap_backends.leg import Leg

CELLS, SLOTS, CHUNK = 60, 4, 8
BOTH_KINDS = pytest.mark.parametrize("forgets", [False, True])


class Engine:
    """Does the runner's part. Each job makes tokens of its own, and is checked at each."""

    def __init__(self, forgets=False, cache_ram=None, cells=CELLS):
        self.memory = ListMemory(cells, 2 * SLOTS, forgets)
        self.cache = Cache(self.memory, cache_ram)
        self.scheduler = Scheduler(self.cache, CHUNK)
        self.decoded, self.finished = Counter(), []

    def start(self, prompt, limit, priority=0, salt=None):
        leg = Leg(prompt, limit, opens=True, priority=priority)
        self.scheduler.run(job := Job(leg, Sequence(salt)), leg)
        return job

    def step(self):
        batch = self.scheduler.next_batch()
        assert sum(count for _, count in batch) <= BATCH
        for job, count in batch:
            sequence, start = job.sequence, len(job.sequence.ids)
            self.memory.decode(sequence.seq_id, ids := job.ids[start : start + count])
            self.cache.extend(sequence, ids)
            self.decoded[job] += count
            if not job.unread:
                assert self.memory.tokens(sequence.seq_id) == job.ids
                job.ids.append(100 + list(self.decoded).index(job))
                if len(job.ids) == len(job.leg.ids) + job.leg.limit:
                    job.ids = []
                    self.finished.append(job)
        assert self.cache.cells.used == self.memory.used
        assert self.cache.shelf.size <= self.cache.shelf.limit
        return dict(batch)

    def finish(self):
        """Each turn leaves as soon as its leg is over."""
        while self.scheduler.jobs:
            assert self.step()
            for job in [job for job in self.scheduler.jobs if not job.ids]:
                self.scheduler.end(job)


@BOTH_KINDS
def test_choices_read_their_prompt_once_and_share_its_cells(forgets):
    engine = Engine(forgets)
    choices = [engine.start(list(range(40)), 5) for _ in range(4)]
    while len(batch := engine.step()) == 1:
        assert choices[0] in batch
    assert [engine.step() for _ in range(4)] == [dict.fromkeys(choices, 1)] * 4
    assert engine.finished == choices
    assert engine.decoded.total() == 39 + 4 * 5


@BOTH_KINDS
def test_a_common_beginning_is_read_once_but_not_across_salts(forgets):
    engine, system = Engine(forgets, cells=200), list(range(30))
    for n, salt in enumerate(["ann", "ann", "bob"]):
        engine.start([*system, 50 + n, 60], 1, salt=salt)
    engine.finish()
    assert sorted(engine.decoded.values()) == [2, 32, 32]


def test_a_long_prompt_holds_up_neither_a_stream_nor_a_greeting():
    engine = Engine(cells=2000)
    stream = engine.start([1], 100)
    engine.step()
    long = engine.start([2] * 1000, 1)
    assert engine.step() == {stream: 1, long: CHUNK}
    greeting = engine.start([3] * 5, 1)
    assert engine.step() == {stream: 1, greeting: 5, long: CHUNK - 5}


@BOTH_KINDS
@pytest.mark.parametrize(("priorities", "order"), [((0, 0), (0, 1)), ((0, 1), (1, 0))])
def test_the_lowest_rank_steps_out_and_reads_nothing_again(forgets, priorities, order):
    engine = Engine(forgets)
    jobs = [engine.start([n] * 10, 50, priority) for n, priority in enumerate(priorities)]
    engine.finish()
    assert engine.finished == [jobs[n] for n in order]
    assert list(engine.decoded.values()) == [59, 59]


def test_with_no_room_in_ram_it_is_read_again_and_still_ends():
    engine = Engine(cache_ram=0)
    first, second = (engine.start([n] * 10, 50) for n in range(2))
    engine.finish()
    assert (engine.decoded[first], engine.decoded[second]) == (59, 59 + 29)


def test_a_small_turn_passes_a_large_one_that_waits_for_cells():
    engine = Engine()
    first, large, small = (engine.start([n] * size, 9) for n, size in enumerate([30, 40, 3]))
    engine.step()
    assert (large.crowded_out, small.crowded_out) == (True, False)
    engine.finish()
    assert engine.finished == [small, first, large]


@BOTH_KINDS
def test_a_fork_shares_its_step_and_gives_way_before_any_turn(forgets):
    engine = Engine(forgets)
    job, other = engine.start([1] * 25, 9), engine.start([2] * 25, 9, priority=-1)
    while len(job.ids) == 25 or len(other.ids) == 25:
        engine.step()
    fork = engine.scheduler.fork(job, Leg([*job.ids[:-1], 7, 8], 20))
    assert engine.step() == {job: 1, other: 1, fork: 2}
    while fork.is_in:
        assert {job, other} <= engine.step().keys()


PROMPTS = st.builds(
    lambda stem, length, rest: [stem] * length + rest,
    st.integers(0, 1),
    st.sampled_from([1, 10, 30]),
    st.lists(st.integers(0, 2), max_size=12),
)
ACTS = st.sampled_from(["leave", "go on", "go back", "fork", "keep"])
EVENTS = st.one_of(
    st.tuples(st.just("arrive"), PROMPTS, st.integers(1, 60), st.integers(0, 1), st.booleans()),
    st.tuples(st.just("act"), ACTS, st.integers(0, 3)),
    st.tuples(st.just("steps"), st.integers(1, 12)),
)


class Team(Engine):
    """Turns that come, go on, fork and leave at any moment."""

    def __init__(self, *options):
        super().__init__(*options)
        self.turns, self.forks = [], {}

    def arrive(self, prompt, limit, priority, salt):
        if len(self.turns) < SLOTS:
            self.turns.append(self.start(prompt, min(limit, CELLS - len(prompt)), priority, salt))

    def steps(self, count):
        for _ in range(count):
            has_run = self.step()
            # Between two legs a turn keeps its cells, since its next leg follows at once.
            pauses = any(job.is_in and not job.ids for job in self.scheduler.jobs)
            assert has_run or pauses or not any(job.ids for job in self.turns)

    def join(self, job, kept=False):
        if fork := self.forks.pop(job, None):
            if kept and not fork.ids:
                job.ids, job.sequence, fork.sequence = [], fork.sequence, job.sequence
            self.scheduler.end(fork, keep=False)

    def act(self, name, index):
        for job in self.turns[index : index + 1]:
            self.join(job, kept=name == "keep")
            held = job.sequence.ids
            if name == "leave":
                self.turns.remove(job)
                self.scheduler.end(job)
            elif name == "fork":
                self.forks[job] = self.scheduler.fork(job, Leg([*job.ids[:-1], 8, 9], 4))
            else:
                ids = [*held[: len(held) // 2 if name == "go back" else CELLS - 9], 5, 6]
                self.scheduler.run(job, Leg(ids, 6, priority=job.leg.priority))


@settings(max_examples=400)
@given(st.lists(EVENTS, min_size=15, max_size=50), st.booleans(), st.sampled_from([None, 0, 1]))
def test_whatever_happens_each_turn_sees_its_own_ids_and_ends(events, forgets, cache_ram):
    team = Team(forgets, cache_ram)
    for method, *arguments in events:
        getattr(team, method)(*arguments)
    for job in team.turns:
        team.join(job)
        if not job.ids:
            team.scheduler.end(job)
    team.finish()
    assert not any(one.in_use for one in (*team.cache.in_context, *team.cache.shelf.sequences))


@given(*[st.lists(st.integers(0, 1), max_size=3)] * 2, st.sampled_from([0, 510, 511, 512, 1024]))
def test_the_common_length_is_that_of_the_common_beginning(first, second, stem):
    length = common_length([7] * stem + first, [7] * stem + second) - stem
    assert first[:length] == second[:length]
    assert length == min(len(first), len(second)) or first[length] != second[length]
