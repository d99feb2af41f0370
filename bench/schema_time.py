"""Times the schema compiler, and the longest pause that it causes in the event loop.

It runs schemas that grow, at a usual large size and at ten times that, and then random ones.
"""

import argparse
import asyncio
import json
import resource
import time
from contextlib import suppress

from hypothesis import HealthCheck, given, settings, target

from tests.support import schemas
from thinkcap.runtime.grammars import Grammars
from thinkcap_backends.errors import Rejected
from thinkcap_backends.grammar.gbnf.compiler import compile_gbnf
from thinkcap_backends.grammar.kinds import OpenCall, Schema
from thinkcap_backends.grammar.limits import Unsupported
from thinkcap_backends.grammar.syntax import SYNTAXES
from thinkcap_backends.grammar.tools import Toolset


async def timed(tools, answer):
    began, pause = time.monotonic(), 0.0
    work = asyncio.ensure_future(Grammars(compile_gbnf, tools, answer).prepare())
    while not work.done():
        before = time.monotonic()
        await asyncio.sleep(0.001)
        pause = max(pause, time.monotonic() - before)
    refused = isinstance(work.exception(), Rejected) or work.result()
    return f"{time.monotonic() - began:6.2f} s, pause {pause:.3f} s{' refused' * bool(refused):8}"


async def growing():
    for name, make in schemas.GROWING.items():
        for size in (700, 7000):
            text = json.dumps(make(size))
            answer = await timed(None, Schema(json.loads(text)))
            tool = await timed(Toolset(SYNTAXES["qwen-xml"], {"f": json.loads(text)}), None)
            print(f"{name:28}{len(text) // 1000:5} kB  answer {answer}  tool {tool}")


def fuzz(examples):
    slowest = [(0.0, "")]

    @settings(
        max_examples=examples, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(schemas.well_formed)
    def compile_one(schema):
        began = time.process_time()
        with suppress(Unsupported):
            compile_gbnf(Schema(schema))
        compile_gbnf(OpenCall(Toolset(SYNTAXES["qwen-xml"], {"f": schema}), "<tool_call>", ""))
        target(seconds := time.process_time() - began)
        slowest[0] = max(slowest[0], (seconds, json.dumps(schema)))

    compile_one()
    print(f"the slowest of {examples} random schemas took {slowest[0][0]:.3f} s: {slowest[0][1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=2000)
    options = parser.parse_args()
    asyncio.run(growing())
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")
    fuzz(options.examples)
