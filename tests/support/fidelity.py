"""Plays awkward text through a real engine, as an answer and as a string argument.

One puppet holds many texts. They all begin at one fork of its script, where a bias chooses one.
`make fidelity` runs every format, and the tests run a seeded few.
"""

import json
import random
import re
from dataclasses import dataclass
from functools import cached_property

from tests.support import engines, puppet
from tests.support.paths import ROOT
from tests.support.rig import QUESTION
from tests.support.toy import toy_for
from thinkcap.model.markers import Zone
from thinkcap_backends.grammar.syntax import CALL_ID, GEMMA_QUOTE, NAME, Tags, closers_in

TEMPLATES = [
    *("Qwen3.5-4B", "Qwen-Qwen3-0.6B", "Qwen3-Coder", "ByteDance-Seed-OSS", "GLM-4.6"),
    *("muse-glimmer", "openai-gpt-oss-120b", "mistralai-Ministral-3-14B-Reasoning-2512"),
    *("google-gemma-4-31B-it", "Kimi-K2-Thinking", "MiniMax-M2", "deepseek-ai-DeepSeek-V3.1"),
    *("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "deepseek-ai-DeepSeek-V3.2"),
    *("deepseek-ai-DeepSeek-V4", "Apertus-8B-Instruct", "Apriel-1.6-15b-Thinker-fixed"),
    *("CohereForAI-c4ai-command-r7b-12-2024-tool_use", "Cohere2MoE", "Kimi-K3"),
    *("ibm-granite-granite-3.3-2B-Instruct", "thinkingmachines-Inkling", "upstage-Solar-Open-100B"),
]
"""Every family and every syntax has one here."""
PLAIN = "Nothing in this text is awkward."
ARMS = {"whole": {}, "streamed": {"stream": True}, "cut": {"reasoning_budget_tokens": 3}}

_TAG = re.compile(r"(<[^<>\s=]+>|\[/?[A-Z_]+\])")
_THOUGHT = [" Let", " me", " think", " it", " over."]
_ENDS_OF_TURN = ["<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<end of turn>"]
_STRING = {"type": "string", "description": "d"}
_PARAMETERS = {
    "type": "object",
    "properties": {"content": _STRING, "path": _STRING, "mode": _STRING},
    "required": ["content", "path"],
}
_TOOL = {
    "type": "function",
    "function": {"name": "save", "description": "d", "parameters": _PARAMETERS},
}
_QUOTATIONS = [
    'answer = text.split("{0}")[-1]',
    "Our reader stops at `{0}` and hands back what it has.",
    "It writes {0} and then {1} with nothing between them.",
    "Like this:\n\n```\n{0}\nsome text\n{1}\n\nmore text\n```\n\nThat is all.",
    'pattern = r"{0}.*?{1}"\nassert "{1}{0}" not in text',
    "The last thing that it writes is {0}",
]
_ROWS = [
    "I will not talk in class.\n" * 100 + "Done",
    "".join(f"| {n} | item | yes | 0.00 | none |\n" for n in range(200)) + "Done",
    json.dumps([[0] * 20] * 20, indent=1),
]


@dataclass(frozen=True)
class Format:
    """A chat template, and what a model of it writes around a text."""

    template: str
    as_argument: bool
    special: bool
    """Markers are tokens of their own, so that a quotation is spelt out of other tokens.

    If not, they are all spelt, and so a quotation differs from the real thing by its place alone.
    """

    @cached_property
    def _engine(self):
        return toy_for(self.template)

    @property
    def family(self):
        traits = self._engine.profile.traits
        return traits.family if traits.thinks else None

    @property
    def syntax(self):
        return self._engine.profile.traits.syntax

    @property
    def fields(self):
        return {"tools": [_TOOL]} if self.syntax else {}

    @property
    def marks(self):
        found = list(self.family.markers if self.family else ())
        if syntax := self.syntax:
            found += [*syntax.openers, *closers_in(syntax.tail + syntax.closer)]
            if isinstance(tags := syntax.arguments, Tags):
                found += [
                    tags.end.strip(),
                    *(tags.key + name + tags.value for name in ("path", "mode")),
                ]
            found += [GEMMA_QUOTE] * (syntax.arguments == "gemma")
        return [mark for mark in dict.fromkeys(found) if len(mark) > 3]

    def frame(self):
        """What comes before the thought, after it, before the text and after the text."""
        prompt, family = self._engine.prompt(**self.fields), self.family
        thinks = family and (prompt.expects_thought or prompt.zone is Zone.THOUGHT)
        start = family.start if prompt.expects_thought else ""
        thinking = (start, family.close + family.gap) if thinks else (None, None)
        if self.as_argument:
            return *thinking, *self._call().split("\0")
        ending = "" if not family or family.interleaves else "".join(family.ignored)
        return *thinking, family.answer if family else "", ending

    def written(self, text):
        in_json = self.as_argument and self.syntax.arguments == "json"
        return json.dumps(text, ensure_ascii=False)[1:-1] if in_json else text

    def _call(self):
        syntax, values = self.syntax, {"content": "\0", "path": "a.txt"}
        if isinstance(tags := syntax.arguments, Tags):
            arguments = "".join(
                f"{tags.key}{k}{tags.value}{v}{tags.end}" for k, v in values.items()
            )
        elif tags == "gemma":
            pairs = (f"{key}:{GEMMA_QUOTE}{value}{GEMMA_QUOTE}" for key, value in values.items())
            arguments = "{" + ",".join(pairs) + "}"
        else:
            arguments = json.dumps(values).replace("\\u0000", "\0")
        head = "".join(syntax.heads[0]).replace(NAME, "save").replace(CALL_ID, "0")
        return head + arguments + syntax.tail + syntax.closer


def formats(template):
    each = (Format(template, call, special) for call in (False, True) for special in (True, False))
    return [form for form in each if form.syntax or not form.as_argument]


def corpus():
    """This project's source and docs, and llama.cpp's chat templates."""
    own = (ROOT / folder for folder in ("proxy", "backends", "tests", "docs"))
    paths = [path for folder in own for path in folder.rglob("*") if path.suffix in (".py", ".md")]
    paths += (engines.SOURCE / "models/templates").glob("*.jinja")
    return [path.read_text("utf-8") for path in sorted(paths)]


def texts_for(form, files, count, seed):
    """A plain one first. Then `count` each of made-up quotations and of passages that have one."""
    choose, marks = random.Random(seed), form.marks
    quoted = [text.format(a, b) for text in _QUOTATIONS for a in marks for b in marks]
    passages = [
        file[max(found.start() - 300, 0) : found.end() + 300]
        for file in files
        for found in re.finditer("|".join(map(re.escape, marks)), file)
    ]
    whole_files = [file for file in files if len(file) < 6000 and any(m in file for m in marks)]
    samples = ((quoted, count), (passages, count), (whole_files, count // 8), (_ROWS, count // 4))
    chosen = [
        t for pool, n in samples for t in choose.sample(sorted({*pool}), min(n, len({*pool})))
    ]
    # White space at the ends of an answer cannot be told from that around the markers.
    return [PLAIN, *dict.fromkeys(t if form.as_argument else t.strip() for t in chosen)]


class Play:
    """A puppet that writes any one of `texts` in a format."""

    def __init__(self, form, texts, path, seed=0):
        self.form, self.texts, self.path = form, texts, path
        special = []
        # A token has one successor, so a marker stays spelt if any piece would then come twice.
        for tag in _TAG.findall("".join(filter(None, form.frame())))[::-1] if form.special else ():
            opening, thought, lead, tail = _frame_in_pieces(form, [*special, tag])
            every = [*opening, *thought, *lead, *tail]
            if len({*every}) == len(every) and all(p.strip() and p[1:] for p in (*lead, *tail)):
                special.append(tag)
        opening, thought, lead, tail = _frame_in_pieces(form, special)
        taken, choose = {*opening, *thought, *lead, *tail, "\n\n"}, random.Random(seed)
        bodies = [_chopped(form.written(text), taken, choose) for text in texts]
        self._firsts = [body[0] for body in bodies]
        reply = [*lead, self._firsts[0]]
        chains = [*([*body, *tail] for body in bodies), reply]
        script = {"answer": [*opening, *reply][:1], "chains": chains}
        if opening:
            # After a cut, the last token that was inserted leads to the reply, whichever it is.
            resumed = reply if form.syntax else reply[-1:]
            cut = [[last, resumed[0]] for last in (*(bytes([b]) for b in range(256)), "\n\n")]
            script |= {"chains": [*chains, opening], "trigger": opening[-1]}
            script["later"] = [*cut, [opening[-1], *thought, *reply], *chains]
        self._vocabulary = puppet.write(
            path,
            **script,
            arch=puppet.ATTENTION,
            template=form.template,
            control=["<start of text>", *_ENDS_OF_TURN],
            markers=sorted({*special}),
            fork=self._firsts,
        )

    def comes_out_right(self, url, number, **fields):
        """Whether the server at `url` gives exactly that text, as a successful reply."""
        bias = [[self._vocabulary.index(self._firsts[number].encode()), 5]]
        body = {"messages": QUESTION, "temperature": 0, "logit_bias": bias, "max_tokens": 2000}
        reply = engines.fetch(url + "/v1/chat/completions", body | self.form.fields | fields)
        self.last = got = _outcome(reply, fields.get("stream"))
        if self.form.as_argument:
            return got == ("", [{"content": self.texts[number], "path": "a.txt"}], "tool_calls")
        return got == (self.texts[number], [], "stop")


def _frame_in_pieces(form, special):
    split = re.compile(f"({'|'.join(map(re.escape, special)) or '(?!)'})").split

    def pieces(text):
        return list(filter(None, split(text)))

    start, end, before, after = form.frame()
    opening = [] if start is None else pieces(start + _THOUGHT[0])
    thought = [] if start is None else [*_THOUGHT[1:-1], *pieces(_THOUGHT[-1] + end)]
    return opening, thought, pieces(before), [*pieces(after), _ENDS_OF_TURN[-1]]


def _chopped(text, taken, choose):
    """Pieces that no other text has, and that llama.cpp does not take for special by their look."""
    pieces, rest = [], text
    while rest:
        size = choose.randint(2, 40)
        while size <= len(rest) and (rest[:size] in taken or _TAG.fullmatch(rest[:size])):
            size += 1
        piece, rest = rest[:size], rest[size:]
        while piece in taken or len(piece) < 2 or _TAG.fullmatch(piece):
            piece = pieces.pop() + piece
        taken.add(piece)
        pieces.append(piece)
    return pieces


def _outcome(reply, streamed):
    """The answer, the arguments of each call, and the finish."""
    if reply.status != 200:
        return reply.text
    choices = [
        c for part in (reply.events if streamed else [reply.json]) for c in part.get("choices", ())
    ]
    answer, calls = "", {}
    for choice in choices:
        said = choice["delta" if streamed else "message"]
        answer += said.get("content") or ""
        for number, call in enumerate(said.get("tool_calls") or ()):
            index = call.get("index", number)
            calls[index] = calls.get(index, "") + call["function"].get("arguments", "")
    finish = choices and choices[-1]["finish_reason"]
    return (
        answer,
        [json.loads(text) if finish == "tool_calls" else text for text in calls.values()],
        finish,
    )
