"""An engine made of lists, for testing the turn machine with no I/O at all."""

import asyncio
import re
from dataclasses import replace
from functools import cache

from tests.support.puppet import EOS, TEMPLATE
from tests.support.rig import QUESTION, settings_from
from thinkcap.config.terms import terms_for
from thinkcap.core.events import Answer, CallArguments, CallEnd, CallStart, Markup, Thought
from thinkcap.dialects import chat
from thinkcap.model.profile import Profile
from thinkcap.model.prompt.build import Prompts
from thinkcap.model.prompt.memory import Memory
from thinkcap.runtime.setup import Setup
from thinkcap_backends.leg import Cue
from thinkcap_backends.protocol import Engine, ModelCard
from thinkcap_backends.text.template import ChatTemplate
from thinkcap_backends.text.vocabulary import Vocabulary

SPECIAL = ("<think>", "</think>", "<tool_call>", "</tool_call>")
CONTROL = ("<|im_start|>", EOS)
WRAP_UP = "Time."
_SETTINGS = settings_from("--wrap-up", WRAP_UP)


class Toy(Engine):
    def __init__(self, template, special, control):
        self.pieces = [bytes([b]) for b in range(256)] + [s.encode() for s in (*special, *control)]
        self._ids = {piece: token for token, piece in enumerate(self.pieces)}
        vocabulary = Vocabulary(
            self.pieces,
            special={self.id(text): text for text in (*special, *control)},
            control=frozenset(map(self.id, control)),
            ends=frozenset([self.id(control[-1])]),
        )
        super().__init__(ModelCard("toy", "toy", vocabulary, template, 1_000_000, "none"), 1)
        self.why_no_probes = None
        self._template = ChatTemplate(template)
        longest_first = sorted((*special, *control), key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        self.profile = asyncio.run(Profile.learn(self, None))

    def id(self, piece):
        piece = piece.encode() if isinstance(piece, str) else piece
        if piece not in self._ids:
            self._ids[piece] = len(self.pieces)
            self.pieces.append(piece)
        return self._ids[piece]

    def text(self, ids):
        return self.card.vocabulary.text(ids)

    def encode(self, text):
        parts = enumerate(self._special.split(text))
        return [t for n, part in parts for t in ([self.id(part)] if n % 2 else part.encode())]

    async def render(self, chat):
        return self._template.render(chat)

    async def tokenize_each(self, texts):
        return list(map(self.encode, texts))

    async def cue(self, text, *, forced=False):
        return Cue(text, tuple(self.encode(text)))

    def seat(self, prompt):
        raise NotImplementedError("the tests feed the turn themselves")

    def prompt(self, memory=None, owner="", **fields):
        request = replace(
            chat.read({"messages": QUESTION, **fields}).requests[0], cache_scope=owner
        )
        self.setup = Setup(request, terms_for(request, _SETTINGS, "toy"), self, self.profile)
        self.prompts = Prompts(self, self.profile, memory or Memory(), asyncio.Lock())
        return _at_once(self.prompts.build(request, self.setup.variables))

    def turn(self, budget=None, **fields):
        prompt = self.prompt(reasoning_budget_tokens=budget, **fields)
        return Stage(self, _at_once(self.setup.turn(prompt)))


@cache
def toy(template=TEMPLATE, special=SPECIAL, control=CONTROL):
    return Toy(template, special, control)


def toy_for(template):
    """With every tag of a real template as a token of its own."""
    tags = set(re.findall(r"<[^<>\s{}%'\"=]{2,40}>|\[/?[A-Z_]{3,20}\]", template))
    return toy(template, tuple(sorted(tags)), ("<end of turn>",))


def _at_once(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it waited for something")


class Stage:
    """Plays the engine's part, and holds the turn to the rule that nothing is read twice."""

    def __init__(self, engine, turn):
        self.engine, self.turn = engine, turn
        self.events = []
        self.leg = None
        self.probe_tokens = 0
        self._committed = self._made = []
        self._known = list(turn.ids)

    def next(self):
        """Plan the next leg, and return the text that was inserted before it."""
        self.leg = self.turn.next_leg()
        self.events += self.turn.reader.take()
        ids = self.turn.ids
        assert ids[: len(self._known)] == self._known, "the ids did not only grow"
        if self.leg:
            assert ids[: len(self._committed)] == self._committed, "the engine would read again"
            assert (
                self.leg.ids[: len(ids) - 1] == ids[:-1] if self.leg.aside else self.leg.ids == ids
            )
            assert self.leg.limit > 0
        if ids[: len(self._made)] == self._made:  # a token that was held aside has been kept
            self._known = max(self._known, self._made, key=len)
        inserted, self._known, self._made = ids[len(self._known) :], list(ids), list(ids)
        return self.engine.text(inserted)

    def says(self, *pieces, now=0):
        tokens = list(map(self.engine.id, pieces))
        self._made += tokens
        self._committed = self._made[:-1]
        self.turn.receive(tokens, now)
        self._known = list(self.turn.ids)
        self.events += self.turn.reader.take()

    def answers_probe(self, *pieces, logprobs=None):
        assert self.leg.aside
        turn, leg = self.turn, self.leg
        self.probe_tokens += len(leg.ids) - len(turn.ids) + 1 + len(pieces)
        turn.receive_probe(list(map(self.engine.id, pieces)), logprobs or [0] * len(pieces))
        if turn.cut_by:  # A probe that is kept may have rewritten the last token.
            assert turn.ids[: len(leg.ids)] == leg.ids, "the engine would read again"
            self._known, self._made = self._known[:-1], self._made[:-1]

    def play(self, script, after_cut=("Done", EOS)):
        """Say `script`, and `after_cut` once something has been inserted."""
        pieces, cut = iter(script), False
        while True:
            if self.next() and not cut and self.leg:
                pieces, cut = iter(after_cut), True
            if not self.leg:
                return self
            for piece in self.bounded(pieces):
                self.says(piece)

    def bounded(self, pieces):
        """As many of `pieces` as an engine would make in this leg."""
        vocabulary, made = self.engine.card.vocabulary, b""
        (end,) = vocabulary.ends
        for _ in range(self.leg.limit):
            piece = vocabulary.pieces[self.engine.id(next(pieces, vocabulary.pieces[end]))]
            made += piece
            yield piece
            if piece == vocabulary.pieces[end] or any(s.encode() in made for s in self.leg.stop):
                return

    def _joined(self, *kinds):
        return "".join(event.text for event in self.events if isinstance(event, kinds))

    @property
    def thought(self):
        return self._joined(Thought)

    @property
    def answer(self):
        return self._joined(Answer)

    @property
    def raw(self):
        return self._joined(Thought, Answer, Markup)

    @property
    def response(self):
        return self.engine.text(self.turn.ids[self.turn.prompt_tokens :])

    @property
    def calls(self):
        return whole_calls(self.events)


def whole_calls(events):
    calls = []
    for event in events:
        if isinstance(event, CallStart):
            name, arguments = event.name, ""
        elif isinstance(event, CallArguments):
            arguments += event.text
        elif isinstance(event, CallEnd):
            calls.append((name, arguments))
    return calls
