"""Whether a reply to a task is right."""

import json
import re
import subprocess
import sys

from bench.recording import prose_rules
from thinkcap.commands.tune.scoring import mark

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_CODE = re.compile(r"```(?:python)?\n(.*?)```", re.DOTALL)


def is_right(task, text):
    """None for small talk, which has no right reply."""
    if "tools" in task:
        return are_accepted(calls_in(text), task["accepted"])
    if "test" in task:
        return passes(task, text)
    if "rules" in task:
        return all(prose_rules.holds(text.strip(), **rule) for rule in task["rules"])
    if "answer" in task:
        return mark(text, task["answer"], task["messages"][0]["content"]).right
    return task["holds"] in text.strip() if "holds" in task else None


def calls_in(text):
    """Each call that is whole, as its name and its arguments."""
    calls = []
    for written in _CALL.findall(text):
        try:
            call = json.loads(written, strict=False)
        except ValueError:
            continue
        calls.append({"name": call["name"], "arguments": call["arguments"]})
    return calls


def are_accepted(calls, accepted):
    """Calls may come in any order. The rules are those of the leaderboard's own checker."""
    left = list(calls)
    for wanted in accepted:
        fitting = [
            c
            for c in left
            if c["name"] == wanted["name"] and _fit(c["arguments"], wanted["arguments"])
        ]
        if not fitting:
            return False
        left.remove(fitting[0])
    return not left


def _fit(arguments, choices):
    return arguments.keys() <= choices.keys() and all(
        any(_equal(arguments.get(name, ""), choice) for choice in listed)
        for name, listed in choices.items()
    )


def _equal(value, choice):
    if isinstance(value, dict) and isinstance(choice, dict):
        return _fit(value, {k: v if isinstance(v, list) else [v] for k, v in choice.items()})
    if isinstance(value, list) and isinstance(choice, list):
        return len(value) == len(choice) and all(map(_equal, value, choice))
    if isinstance(value, str) and isinstance(choice, str):
        value, choice = (re.sub(r"[ ,./\-_*^]", "", text).lower() for text in (value, choice))
    return value == choice


def passes(task, text):
    """This runs what the model wrote, so use a machine on which that can do no harm."""
    blocks = [block for block in _CODE.findall(text) if f"def {task['entry_point']}" in block]
    program = "\n".join([task["stub"], *blocks[-1:], task["test"], f"check({task['entry_point']})"])
    try:
        done = subprocess.run(
            [sys.executable, "-I"], input=program.encode(), capture_output=True, timeout=5
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0
