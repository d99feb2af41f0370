"""`--max-wait`: under load, thinking gives way to those who wait."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Collection

from thinkcap.runtime.run import Run
from thinkcap_backends.pool.queue import Party

LEAST_THOUGHT = 256
"""In tokens. A thought that is cut sooner can do worse than none."""
_CHECK_SECONDS = 0.1


class Relief:
    """Makes one thought answer for each turn that has waited too long."""

    def __init__(self, runs: Collection[Run], max_wait: Callable[[], float | None]) -> None:
        self._runs, self._max_wait = runs, max_wait
        self._watching = False

    def watch(self) -> None:
        """Keep looking for as long as any turn waits."""
        if self._max_wait() and not self._watching:
            self._watching = True
            asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._look)

    def _look(self) -> None:
        self._watching = False
        waiting = [run for run in self._runs if run.waiting]
        if waiting and (seconds := self._max_wait()):
            self._relieve([run for run in waiting if time.monotonic() - run.started >= seconds])
            self.watch()

    def _relieve(self, overdue: list[Run]) -> None:
        # One that is already answering for the load will free its slot, so it is used up first.
        able = [run for run in self._runs if run.cut_for == "load" or _may_be_cut(run)]
        able.sort(key=lambda run: (run.cut_for != "load", -run.thought_tokens))
        leases, promised = (run.lease for run in overdue if run.lease), Counter[Party]()
        for lease in sorted(leases, key=lambda each: each.place.rank):
            party = lease.place.party
            if len(party.running - {lease.place}) + promised[party] >= (
                party.most_running or math.inf
            ):
                continue
            for run in able:
                if run.lease and run.lease.should_give_way_to(lease):
                    run.answer_now("load")
                    able.remove(run)
                    promised[party] += 1
                    break


def _may_be_cut(run: Run) -> bool:
    turn = run.turn
    if run.cut_for or not (turn and turn.limits and turn.may_think):
        return False
    return turn.thought_tokens >= max(LEAST_THOUGHT, turn.limits.floor)
