"""Boils a recording down to what a replay needs, without the text of any task or reply.

    python -m bench.recording.digest DATA OUT

It writes `smollm3.jsonl.gz` beside itself. It also writes `OUT/wanted.json`, which lists the probes
that the replay has asked for and that the recorder has yet to make. Repeat both until none is left.
"""

import argparse
import gzip
import json
from pathlib import Path

from bench.recording import marking, replay, tasks
from thinkcap.model.script import LAST_TOKENS
from thinkcap.turn.probes import SENTENCE_END


def digest(task, record):
    """Replies become numbers, which are equal where they make the same calls. No call is 0."""
    numbers, pieces = {"[]": 0}, record["pieces"]

    def reply(made):
        calls = sorted(json.dumps(call, sort_keys=True) for call in marking.calls_in(made["text"]))
        whole = made["whole"] or len(made["ids"]) == replay.LONGEST_REPLY
        return {
            "tokens": len(made["ids"]),
            "whole": whole,
            "calls": numbers.setdefault(json.dumps(calls), len(numbers)),
            "only_calls": made["text"].lstrip().startswith("<tool_call>") and bool(calls),
            "right": marking.is_right(task, made["text"]) if whole else None,
            "logprob": round(sum(made["logprobs"]), 3),
        }

    def place(at, end):
        last, found = pieces[int(at) - 1], {"at": int(at), "close": round(end["close"], 3)}
        found |= {"closes": end["close"] > end["rival"], "next": round(end["next"], 3)}
        # The recorder probes in more places than a turn does, and can rewrite any token.
        found["is_an_end"] = bool(SENTENCE_END.search("".join(pieces[: int(at)][-3:])))
        found["is_rewritten"] = last.rstrip("\n") in LAST_TOKENS
        if trial := record["trials"].get(at):
            found["trial"] = reply(trial)
        if heading := record.get("headings", {}).get(at):
            text = "".join(heading["pieces"][:32]).partition("\n\n")[0]
            found["heading"] = {"tokens": len(heading["pieces"][:32]), "boxes": "\\boxed" in text}
        return found

    return {
        "id": task["id"],
        "kind": task["kind"],
        "after_an_error": "error_" in task["id"],
        "thought": len(record["ids"]),
        "finished": record["finished"],
        "reply": reply(record["reply"]),
        "places": [place(at, end) for at, end in record["ends"].items()],
    }


def main(data, out):
    paths = ((task, out / f"{task['id']}.json") for task in tasks.load(data))
    thoughts = [digest(task, json.loads(path.read_text())) for task, path in paths if path.exists()]
    lines = "".join(json.dumps(thought, separators=(",", ":")) + "\n" for thought in thoughts)
    replay.RECORDING.write_bytes(gzip.compress(lines.encode(), mtime=0))
    wanted = replay.missing(thoughts)
    (out / "draft.json").write_text(json.dumps(wanted))
    (out / "draft.json").replace(out / "wanted.json")
    print(f"{len(thoughts)} thoughts, and {len(wanted)} probes wanted")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
