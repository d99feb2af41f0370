"""Turns that never ran, for the record."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from thinkcap.core.events import Outcome
from thinkcap.observe.ended import Ended, Stages
from thinkcap.observe.record import Record
from thinkcap.runtime.usage import Spent


def ended(thinking=100, ended_by="model", *, key="ann", ago=0.0, audit=None, **fields):
    return Ended(
        **{"owner": key, "holder": key, "model": "puppet"} | fields,
        outcome=Outcome(reasoning_tokens=thinking, ended_by=ended_by, audit=audit),
        tokens=Spent(prompt=20, thinking=thinking, answer=5),
        stages=Stages(thinking=thinking / 10, answering=0.5),
        at=time.time() - ago,
    )


def write(folder, turns, *, sweep=False):
    async def add_all(record):
        for turn in turns:
            record.add(turn)
        record.flush()
        if sweep:
            await record.sweep()
        await record.read(lambda _: None)

    # A browser's tests have an event loop running in their own thread.
    with closing(Record(folder)) as record, ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, add_all(record)).result()
