"""Whole conversations, to play against llama-server alone and through thinkcap.

Each takes `ask`, which sends one chat and returns the assistant's message.
"""

import json
import random
import string
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.support.engines import fetch
from tests.support.projector import PICTURE, picture
from tests.support.puppet import EOS, MARKERS
from tests.support.scripts import WEATHER

WRAP_UP = "Enough."
INSERTED = 1 + len(WRAP_UP) + 3  # in the puppet's tokens, with the newlines and the marker
BUDGET = 64
_SIGNS = string.ascii_letters + string.digits + string.punctuation
_CALL = ["\n<function=weather>", "\n<parameter=city>\nOslo", "\n</parameter>", "\n</function>\n"]


def script(template, arch, *, calls=False, thought=300):
    """A puppet for Qwen3.5's template.

    Its pieces are tokens that the tokenizer makes too, so that the server alone can reuse them.
    It starts at the newline after `<think>`, a marker that the server's budget needs by itself.
    """
    thinking = [f"w{n}," for n in range(thought)]
    thinking[-1] += "\n"
    reply = ["<tool_call>", *_CALL, "</tool_call>"] if calls else ["Yes", " indeed", "!"]
    return {
        "arch": arch,
        "template": template,
        "markers": list(dict.fromkeys([*MARKERS, *thinking, *reply])),
        "chains": [["\n", *thinking, "</think>", "\n\n", *reply, EOS]],
    }


def prose(seed, length):
    """On a puppet, one token for each character."""
    return "".join(random.Random(seed).choices("abcdefgh", k=length))


def system(length):
    return {"role": "system", "content": prose("system", length)}


def user(seed, length):
    return {"role": "user", "content": prose(seed, length)}


def two_chats(ask, size=3000):
    chat = [system(size)]
    for turn in range(3):
        chat.append(user(turn, size // 4))
        chat.append(ask(chat))
    ask([system(size), user("second chat", size // 4)])


def regenerate_and_edit(ask, size=3000):
    chat = [system(size), user(0, size // 4)]
    chat += [ask(chat), user(1, size // 4)]
    ask(chat)
    ask(chat)
    ask([*chat[:-1], user("edited", size // 4)])


def two_people(ask, size=3000):
    chats = {"ann": [system(size // 8)], "bob": [system(size // 8)]}
    for turn in range(3):
        for name, chat in chats.items():
            chat.append(user(f"{name}{turn}", size // 2))
            chat.append(ask(chat))


def agent(ask, size=3000, steps=20):
    chat = [system(size), user("task", 100)]
    for step in range(steps):
        reply = ask(chat, tools=[WEATHER])
        result = {"tool_call_id": reply["tool_calls"][0]["id"], "content": prose(step, 100)}
        chat += [reply, {"role": "tool", **result}]
        if step == steps // 2:
            ask([user("title", 200)], budget=8)


def one_document(ask, size=3000):
    for question in range(8):
        ask([{"role": "user", "content": prose("document", 2 * size) + prose(question, 60)}])


def four_choices(ask, size=3000):
    ask([system(size), user("choices", size // 3)], n=4)


def an_image_between(ask, size=3000):
    """For a server with a projector, as is the next."""
    chat = [system(size)]
    for turn in range(4):
        text = {"type": "text", "text": prose(turn, size // 4)}
        chat.append({"role": "user", "content": [PICTURE, text] if turn == 2 else [text]})
        chat.append(ask(chat))
    ask([system(size), user("second chat", size // 4)])


def two_images(ask, size=3000):
    chat = [system(size)]
    for turn, colour in enumerate(["red", "blue", None]):
        text = {"type": "text", "text": prose(turn, size // 4)}
        chat.append({"role": "user", "content": [picture(colour), text] if colour else [text]})
        chat.append(ask(chat))


def burst(ask, budget, clients=32, each=3, opening=()):
    start = threading.Barrier(clients)

    def client(number):
        start.wait()
        for turn in range(each):
            # Questions that began alike would save a token or two by luck, in either arm.
            first = _SIGNS[(turn * clients + number) % len(_SIGNS)]
            question = {"role": "user", "content": first + prose(f"{number}.{turn}", 39)}
            ask([*opening, question], budget, reasoning_budget_message="")

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))


@dataclass
class Arm:
    """Sends a workload's chats to one address, and counts what becomes of them."""

    url: str
    failures: int = 0
    inserted: int = 0
    """By thinkcap's cuts, on a puppet."""

    def __post_init__(self):
        self.reads = []

    def ask(self, messages, budget=BUDGET, **fields):
        body = {
            "messages": messages,
            "temperature": 0,
            "thinking_budget_tokens": budget,  # the one spelling that b9222 knows too
            "reasoning_budget_message": f"\n\n{WRAP_UP}",
            **fields,
        }
        reply = fetch(self.url + "/v1/chat/completions", body)
        # An arm that thought past the budget would not have done the same work.
        if reply.status != 200 or f"w{budget}," in reply.text:
            self.failures += 1
            return {"role": "assistant", "content": ""}
        self.reads.append(reply.json["timings"]["prompt_n"])
        if reply.json.get("thinkcap", {}).get("ended_by") == "budget":
            self.inserted += INSERTED if body["reasoning_budget_message"] else 3
        return reply.json["choices"][0]["message"]


def later_legs(log):
    """How many legs beyond a turn's first a proxy has logged. Each reads one token."""
    lines = (json.loads(line) for line in log.splitlines() if line.startswith("{"))
    return sum(line["legs"] - 1 for line in lines if line.get("legs"))  # native turns have none
