"""What the puppets say. Each function gives the arguments of `puppet.write`."""

from tests.support.puppet import EOS, MARKERS, TEMPLATE, TURN

REPLY = "The answer is 42"
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Oslo", "Rome"], "type": "string"}},
            "required": ["city"],
        },
    },
}
NOTE = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
CALL = [
    "<tool_call>",
    '\n{"name": "weather", ',
    '"arguments": {"city": ',
    '"Oslo"}',
    "}\n",
    "</tool_call>",
]


def words(count, letter="w", emoji_every=0):
    """Tokens that never repeat. An emoji takes two of them."""
    pieces = []
    while (n := len(pieces)) < count:
        if emoji_every and n % emoji_every == emoji_every - 2 and n + 1 < count:
            pieces += [b" e%d\xf0\x9f" % n, b"\x98\x80e%d" % n]
        else:
            pieces.append(f" {letter}{n}")
    return pieces


def text(pieces):
    return b"".join(p if isinstance(p, bytes) else p.encode() for p in pieces).decode()


def thinks(pieces, then=(), **options):
    return {"chains": [[TURN, "<think>", *pieces, "</think>", "\n\n", *then]], **options}


def long_thought(count=5000, emoji_every=0, **options):
    return thinks(words(count, emoji_every=emoji_every), **options)


def paragraphs(count, length=40):
    """Tokens that never repeat, with a paragraph's end after every so many."""
    return [f" p{n}.\n\n" if n % length == length - 1 else f" w{n}" for n in range(count)]


def becomes_sure(count=2000, at=None, **options):
    """A probe ends in the letter d. Up to token `at` the puppet thinks on after its answer."""
    script = thinks(paragraphs(count), **options)
    script["chains"] += [["\n", "\\boxed"], ["d", "{7", "}\n", "Wait", ",", " no", ".\n\n"]]
    if at is not None:
        script |= {"trigger": f" w{at}", "later": [["d", "{42", "}\n", "</think>"]]}
    return script


def sentences(count):
    """Of 40 tokens. Each ends with another token, which a probe can rewrite."""
    marks = (".", "!", "?", "。", '."', '".', ").", "].", "}.")
    ends = [*marks, *(f"{mark}\n\n" for mark in marks)][:count]
    return [piece for n, end in enumerate(ends) for piece in (*words(38, f"s{n}w"), f" s{n}x", end)]


def would_close(after, then=(), later=(), **options):
    """From this sentence on, the puppet closes its thinking after a line break."""
    script = thinks(sentences(18), then, trigger=f" s{after}x", **options)
    script["chains"][0][2] = "\nSo"  # as the template has it, so that the next prompt is the same
    return script | {"later": [["\n", "</think>"], *later]}


def drainable(count=6000):
    """llama-server's control route works once a leg has made a full stop."""
    return thinks([" First", ".", *words(count)])


def calls_weather(thought=30):
    return thinks(words(thought), then=[*CALL, EOS])


def prompt_opens_thinking(count=200):
    template = TEMPLATE.replace(
        "{% endif %}{% endif %}", "{% else %}<think>\n{% endif %}{% endif %}"
    )
    chains = [["<think>\n", *words(count), "</think>", "\n\n"]]
    return {"chains": chains, "template": template, "markers": [*MARKERS, "<think>\n"]}


def without_switch(count=200):
    return long_thought(count, template=TEMPLATE.replace("enable_thinking is defined", "false"))


def muse(template, after=("=user",), thought=300):
    """`after` is what it writes behind ` to` once it has ended a message."""
    call = "=user" not in after and "=self" not in after
    return {
        "template": template,
        "control": ["<|begin_of_text|>", "<|start|>", "<|message|>", "<|eom|>", "<|eot|>"],
        "markers": ["assistant"],
        "answer": ["The", " answer", " is", " 42", "<|eot|>"],
        "chains": [
            ["assistant", " to", "=self", "<|message|>", *words(thought), "<|eom|>", "<|start|>"],
            ["<|start|>", "assistant"],
        ],
        "trigger": "<|eom|>",
        "later": [[" to", *after, "<|eot|>"]] if call else [[" to", *after, "<|message|>", "The"]],
    }


def gpt_oss(template, after=("final", "<|message|>", "The"), thought=300):
    """`after` is what it writes behind `<|channel|>` once it has ended a message."""
    opening = ["assistant", "<|channel|>", "analysis", "<|message|>"]
    return {
        "template": template,
        "control": ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"],
        "markers": ["assistant"],
        "answer": ["The", " answer", " is", " 42", "<|return|>"],
        "chains": [[*opening, *words(thought), "<|end|>", "<|start|>", "assistant"]],
        "trigger": " w0",  # `<|end|>` is in every prompt
        "later": [["<|channel|>", *after]],
    }


def gemma(template, thought=300):
    return {
        "template": template,
        "control": ["<bos>", "<|turn>", "<|think|>", "<turn|>"],
        "markers": ["model\n", "<|channel>", "<channel|>"],
        "answer": ["The", " answer", " is", " 42", "<turn|>"],
        "chains": [["model\n", "<|channel>", "thought", *words(thought), "<channel|>"]],
    }


def ministral(template, thought=300):
    return {
        "template": template,
        "control": ["<s>", "[INST]", "[/INST]", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "</s>"],
        "markers": [],
        "answer": ["The", " answer", " is", " 42", "</s>"],
        "chains": [["[/INST]", "[THINK]", *words(thought), "[/THINK]"]],
    }


def endless(period=3000):
    cycle = words(period)
    return {"chains": [[TURN, "<think>", " First", ".", *cycle, cycle[0]]]}


def calls_with(arguments):
    call = ["<tool_call>", f'\n{{"name": "f", "arguments": {arguments}}}\n', "</tool_call>"]
    return thinks(words(3), then=[*call, EOS])
