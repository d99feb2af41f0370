"""Records one seeded thought of SmolLM3 for each task, with probes and trial replies along it.

    python -m bench.recording.record DATA GGUF WEIGHTS OUT

DATA holds the public tasks. The GGUF gives the prompts and grammars, and WEIGHTS is the folder of
the model's safetensors. It needs PyTorch, a C compiler and a CPU with AVX-512 VNNI.

OUT gets a record and a cache for each finished task, and the same command goes on from them. Most
trials are stopped early. The probes that `digest` lists in `OUT/wanted.json` are made in full.
"""

import argparse
import asyncio
import json
import time
from itertools import takewhile
from pathlib import Path

import numpy as np

from bench.recording import tasks
from bench.recording.model import Branch, Model
from bench.recording.sampling import Grammar, choose, vocabulary_of
from tests.support.rig import settings_from
from thinkcap.commands.engines import open_service, prepare
from thinkcap.dialects import chat
from thinkcap.policies.grace import at_an_end
from thinkcap.turn.probes import LONGEST_HEADING
from thinkcap_backends.grammar.kinds import Whole

ROWS, JOBS = 256, 200
"""A batch with fewer of both takes on another job. Each holds up to 150 MB of cache."""
LONGEST_THOUGHT = {"code": 2048, "long tools": 1024}
USUAL_LONGEST_THOUGHT = 1536
LONGEST_REPLY, LONGEST_CALL, LONGEST_OPENING = 768, 64, 24
START = 2
"""The place of the trial with no thinking, where a blank line stands in for the first token."""
NEAR_CLOSING = -1
"""At the first few places with this log probability of the end marker, there is always a trial."""


def common_start(prompts):
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*prompts, strict=False))
    return [column[0] for column in columns]


async def with_prompts(gguf, all_tasks):
    """Have thinkcap itself build each prompt and grammar."""
    settings = settings_from("--model", gguf)
    async with (
        open_service(settings, prepare(settings)) as service,
        service.pool.lease(None) as lease,
    ):
        for task in all_tasks:
            body = {name: task[name] for name in ("messages", "tools") if name in task}
            setup = await service.setup(chat.read(body).requests[0], lease.engine)
            prompt = await service.prompts(setup).build(setup.request, setup.variables)
            brief = (await setup.turn(prompt)).brief
            task["prompt_ids"] = list(prompt.ids)
            if brief.tools:
                whole = Whole(brief.vocabulary.special_ids, tools=brief.tools)
                task["grammar"] = brief.compile(whole).grammar
    return brief.vocabulary, brief.script


class Recorder:
    def __init__(self, model, gguf, vocabulary, script, out):
        self._model, self._vocabulary, self._script, self._out = model, vocabulary, script, out
        self._grammars_vocabulary = vocabulary_of(gguf)
        self._by_piece = {piece: token for token, piece in enumerate(vocabulary.pieces)}
        self._end_marker = vocabulary.special_ids[script.family.end_marker]
        self._system = Branch(512)

    async def read_the_system_prompt(self, ids):
        await self._model.read(self._system, ids)

    def _trunk(self, task):
        """The task's own branch, and the part of its prompt that is not shared."""
        shared = len(common_start([self._system.ids, task["prompt_ids"]]))
        rest = task["prompt_ids"][shared:]
        return Branch(len(rest) + 4096, self._system, shared), rest

    async def record(self, task):
        trunk, prompt = self._trunk(task)
        record = {
            "id": task["id"],
            "prompt": prompt,
            "ids": [],
            "ends": {},
            "trials": {},
        }
        ids, due = record["ids"], 0
        longest = LONGEST_THOUGHT.get(task["kind"], USUAL_LONGEST_THOUGHT)
        following = await self._model.read(trunk, prompt)
        async with asyncio.TaskGroup() as branches:
            while True:
                token = choose(following.logprobs, following.likeliest, (task["id"], len(ids)))
                if task["kind"].startswith("long") and len(ids) < START:
                    token = self._script.starts[0].ids[len(ids)]
                thinks = ids or self._vocabulary.text([token]) == self._script.family.start_marker
                if token == self._end_marker or token in self._vocabulary.ends or not thinks:
                    break
                ids.append(token)
                at, recent = len(ids), self._vocabulary.text(ids[-3:])
                unswapped = following.logprobs[self._swapped(ids)[0]].item()
                following = await self._model.read(trunk, [token])
                if at_an_end(recent) or at == START or at == longest + 64:
                    record["ends"][at] = {
                        "swap": unswapped,
                        "next": following.logprobs[following.likeliest[0]].item(),
                    }
                    if is_due := at >= due:
                        due = max(64, 2 * at)
                    branches.create_task(self._probe(task, record, trunk, at, is_due))
                    if at >= longest:
                        break
            record["finished"] = len(ids) < longest or token == self._end_marker
            fork = Branch(LONGEST_REPLY + 8, trunk, len(prompt) + len(ids) - 1)
            if not ids:
                closing = prompt[-1:]
            else:
                closing = [
                    *(ids[-1:] if token == self._end_marker else self._swapped(ids)),
                    self._end_marker,
                ]
            record["reply"] = await self._reply(task, fork, closing, "whole", in_full=True)
        np.save(self._out / f"{task['id']}.npy", trunk.used)
        self._save(record)

    async def complete(self, task, kind, at):
        """Make a probe of this kind, in full, in a thought that has been recorded."""
        record = self.load(task)
        shared = len(task["prompt_ids"]) - len(record["prompt"])
        assert task["prompt_ids"] == self._system.ids[:shared] + record["prompt"]
        trunk = Branch(1, self._system, shared)
        length = len(record["prompt"]) + at
        trunk.cache = np.load(self._out / f"{task['id']}.npy", mmap_mode="r")
        fork, ids = Branch(LONGEST_REPLY + 8, trunk, length - 1), record["ids"][:at]
        if kind == "trials":
            closing = [*self._swapped(ids), self._end_marker]
            made = await self._reply(task, fork, closing, at, in_full=True)
        else:
            made = await self._ask(fork, [ids[-1], *self._script.heading.ids])
        record = self.load(task)  # Another of its probes may have been saved by now.
        record.setdefault(kind, {})[str(at)] = made
        self._save(record)

    async def _ask(self, fork, ids):
        """What the model writes by itself under the heading of a final answer."""
        pieces = []
        while len(pieces) < LONGEST_HEADING and "boxed" not in pieces:
            ids = (await self._model.read(fork, ids)).likeliest[:1]
            pieces.append(self._vocabulary.text(ids))
        return {"pieces": pieces}

    def load(self, task):
        return json.loads((self._out / f"{task['id']}.json").read_text())

    def _save(self, record):
        record["pieces"] = [self._vocabulary.text([token]) for token in record["ids"]]
        draft = self._out / "draft"
        draft.write_text(json.dumps(record))
        draft.replace(self._out / f"{record['id']}.json")

    def _swapped(self, ids):
        """What stands in for the last token, so that the thought ends in one line break."""
        piece = self._vocabulary.pieces[ids[-1]]
        wanted = b"\n\n" if len(ids) == START else piece.rstrip(b"\n") + b"\n"
        known = self._by_piece.get(wanted)
        return [ids[-1], self._by_piece[b"\n"]] if known is None else [known]

    async def _probe(self, task, record, trunk, at, is_due):
        fork = Branch(LONGEST_REPLY + 8, trunk, len(record["prompt"]) + at - 1)
        following = await self._model.read(fork, self._swapped(record["ids"][:at]))
        rival = next(token for token in following.likeliest if token != self._end_marker)
        close = following.logprobs[self._end_marker].item()
        record["ends"][at] |= {"close": close, "rival": following.logprobs[rival].item()}
        near = sum(
            end.get("close", -99) > NEAR_CLOSING for n, end in record["ends"].items() if n > 128
        )
        is_last = len(record["ids"]) == at and record.get("finished")
        if not is_last and (is_due or ("tools" in task and close > NEAR_CLOSING and 0 < near <= 3)):
            trial = await self._reply(task, fork, [self._end_marker], at, in_full=at == START)
            record["trials"][at] = trial

    async def _reply(self, task, fork, closing, seed, *, in_full):
        grammar = "grammar" in task and Grammar(self._grammars_vocabulary, task["grammar"])
        reply = {"ids": [], "pieces": [], "logprobs": [], "rivals": [], "whole": False}
        ids, limit = reply["ids"], LONGEST_REPLY if in_full else LONGEST_OPENING
        while len(ids) < limit and not reply["whole"]:
            following = await self._model.read(fork, ids[-1:] or closing)
            candidates = grammar.allowed(following) if grammar else following.likeliest
            token = choose(following.logprobs, candidates, (task["id"], seed, len(ids)))
            rival = next(other for other in following.likeliest if other != token)
            ids.append(token)
            reply["pieces"].append(piece := self._vocabulary.text([token]))
            reply["logprobs"].append(following.logprobs[token].item())
            reply["rivals"].append(following.logprobs[rival].item())
            reply["whole"] = token in self._vocabulary.ends
            if grammar and not reply["whole"]:
                grammar.accept(token)
                limit = max(limit, LONGEST_CALL * (piece == "<tool_call>"))
        reply["text"] = self._vocabulary.text(ids[: -1 if reply["whole"] else None])
        return reply


def work(recorder, all_tasks, out):
    """Yields each job that is left, and None while there is none."""
    for task in all_tasks:
        if not (out / f"{task['id']}.json").exists():
            yield recorder.record(task)
    by_id, begun, wanted = {task["id"]: task for task in all_tasks}, set(), out / "wanted.json"
    while True:
        for name, kind, at in json.loads(wanted.read_text()) if wanted.exists() else ():
            if (name, kind, at) not in begun:
                begun.add((name, kind, at))
                yield recorder.complete(by_id[name], kind, at)
        yield None


async def settle():
    """Let every job run until it waits for the model. A job's branch is a task of its own."""
    for _ in range(3):
        await asyncio.sleep(0)


async def main(data, gguf, weights, out):
    out.mkdir(parents=True, exist_ok=True)
    all_tasks = tasks.load(data)
    vocabulary, script = await with_prompts(gguf, all_tasks)
    model = Model(weights)
    recorder = Recorder(model, gguf, vocabulary, script, out)
    system = common_start([task["prompt_ids"] for task in all_tasks if task["kind"] == "episodes"])
    running = {asyncio.create_task(recorder.read_the_system_prompt(system))}
    jobs, start = work(recorder, all_tasks, out), time.monotonic()
    await settle()
    while running:
        model.step()
        await settle()
        while model.rows < ROWS and len(running) < JOBS and (job := next(jobs)):
            running.add(asyncio.create_task(job))
            await settle()
        for job in [job for job in running if job.done()]:
            running.remove(job)
            job.result()
        seconds = time.monotonic() - start
        print(
            f"{seconds:.0f} s: {model.tokens} tokens, {len(running)} jobs, {model.rows} rows",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "gguf", "weights", "out"):
        parser.add_argument(name, type=Path)
    asyncio.run(main(**vars(parser.parse_args())))
