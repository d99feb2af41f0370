"""The embedded engine builds the prompt that llama-server builds, for every real template."""

import json

import pytest

from tests.support import engines
from tests.support.puppet import CONTROL
from tests.support.scripts import WEATHER
from thinkcap_backends.errors import Rejected
from thinkcap_backends.protocol import Chat
from thinkcap_backends.text.template import ChatTemplate

FILES = sorted(engines.SOURCE.glob("models/templates/*.jinja")) if engines.SOURCE else []
FILES = [file for file in FILES if not file.stem.endswith("-tts")]  # for speech, and not for chat
SEARCH = {
    "type": "function",
    "function": {
        "name": "search",
        "description": 'Finds <b>pages</b> & "quotes" in Zürich\'s archive',
        "parameters": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "What to look for"},
                "limit": {"type": "integer", "description": "At most", "default": 5},
                "exact": {"type": "boolean", "description": "Whole words"},
                "tags": {"type": "array", "items": {"type": "string"}, "description": "Tags"},
                "near": {
                    "type": "object",
                    "description": "A place",
                    "properties": {"lat": {"type": "number"}, "name": {"type": ["string", "null"]}},
                },
            },
            "required": ["query"],
        },
    },
}
CLOCK = {
    "type": "function",
    "function": {
        "name": "clock",
        "description": "",
        "parameters": {"type": "object", "properties": {}},
    },
}
TOOLS = [WEATHER, SEARCH, CLOCK]


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(number, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments, separators=(",", ":"))}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number, text, **fields):
    return says("tool", text, tool_call_id=f"call0000{number}", **fields)


SYSTEM, FIRST, SECOND = says("system", "Be brief."), says("user", "Why?"), says("user", "And so?")
PLAIN = says("assistant", "Because.")
THOUGHTFUL = PLAIN | {"reasoning_content": "Let me see."}
OSLO = call(1, "weather", city="Oslo")
RICH = call(
    2,
    "search",
    query='two\nlines, "quoted", it\'s <é>',
    limit=3,
    exact=True,
    tags=["a", "b"],
    near={"lat": 59.9, "name": None},
)
NUMBERS = call(1, "search", whole=2.0, long=59.91387612, tiny=1e-7, big=12345678.5, n=-(2**40))
CALLS = says("assistant", "", tool_calls=[OSLO])
ROUND = [FIRST, CALLS | {"reasoning_content": "I need a tool."}, result(1, "Rain", name="weather")]
CHATS = {
    "question": Chat([FIRST]),
    "system": Chat([SYSTEM, FIRST]),
    "developer": Chat([SYSTEM | {"role": "developer"}, FIRST]),
    "later system": Chat([SYSTEM, FIRST, PLAIN, SYSTEM, SECOND]),
    "turns": Chat([SYSTEM, FIRST, PLAIN, SECOND]),
    "white space": Chat(
        [says("system", " A\n"), says("user", "\n B "), says("assistant", " C\n\n"), SECOND]
    ),
    "earlier thinking": Chat([FIRST, THOUGHTFUL, SECOND, THOUGHTFUL, FIRST]),
    "thinking in the text": Chat([FIRST, says("assistant", "<think>Hm.</think>So."), SECOND]),
    "thinking dropped": Chat([FIRST, THOUGHTFUL, SECOND], (), {"preserve_reasoning": False}),
    "thinking off": Chat([SYSTEM, FIRST, THOUGHTFUL, SECOND], (), {"enable_thinking": False}),
    "thinking on": Chat([FIRST], (), {"enable_thinking": True}),
    "effort": Chat([FIRST], (), {"reasoning_effort": "low"}),
    "tools": Chat([FIRST], TOOLS),
    "tools and system": Chat([SYSTEM, FIRST], TOOLS),
    "call": Chat([FIRST, CALLS, result(1, '{"sky": "rain"}')], [WEATHER]),
    "call without tools": Chat([FIRST, CALLS, result(1, "Rain")]),
    "call with thinking": Chat(ROUND, [WEATHER]),
    "call with text": Chat([FIRST, ROUND[1] | {"content": "Wait."}, ROUND[2]], [WEATHER]),
    "rich call": Chat([FIRST, CALLS | {"tool_calls": [RICH]}, result(2, "None")], TOOLS),
    "empty call": Chat([FIRST, CALLS | {"tool_calls": [call(1, "clock")]}, result(1, "")], TOOLS),
    "numbers": Chat([FIRST, CALLS | {"tool_calls": [NUMBERS]}, result(1, "Ok")], TOOLS),
    "two calls": Chat(
        [FIRST, CALLS | {"tool_calls": [OSLO, RICH]}, result(1, "Rain"), result(2, "None")], TOOLS
    ),
    "after a round": Chat([SYSTEM, *ROUND, THOUGHTFUL, SECOND], [WEATHER]),
}


def theirs(server, chat):
    body = {"messages": chat.messages, "chat_template_kwargs": chat.variables}
    body |= {"tools": chat.tools} if chat.tools else {}
    reply = engines.fetch(server.url + "/apply-template", body)
    return reply.json["prompt"] if reply.status == 200 else None


def ours(template, chat):
    try:
        return template.render(chat)
    except Rejected:
        return None


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_same_prompt_as_llama_server(llama_server, file):
    server = llama_server({"chains": []}, "--chat-template-file", file, "--no-warmup", context=256)
    template = ChatTemplate(file.read_text(encoding="utf-8"), CONTROL[0], CONTROL[-1])
    # Where llama-server refuses a conversation, there is nothing to be the same as.
    expected = {name: text for name, chat in CHATS.items() if (text := theirs(server, chat))}
    assert expected
    assert {name: ours(template, CHATS[name]) for name in expected} == expected


@pytest.mark.parametrize("tools", [{}, {"tools": [WEATHER]}])
def test_both_engines_read_the_same_prompt_from_a_file_with_two_templates(
    serve_on, templates, tools
):
    both = [
        {"name": "default", "template": templates["NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"]},
        {"name": "tool_use", "template": templates["Qwen3-Coder"]},
    ]
    proxies = [serve_on(name, {"chains": [], "template": both}) for name in ("embedded", "current")]
    replies = (proxy.ask(5, messages=[FIRST, THOUGHTFUL, SECOND], **tools) for proxy in proxies)
    embedded, upstream = (reply.usage.prompt_tokens for reply in replies)
    assert embedded == upstream


def test_a_template_that_reads_only_parts_gets_parts(llama_server):
    source = "{% for m in messages %}{% for p in m.content %}{{ p.text }}|{% endfor %}{% endfor %}"
    source = "{{ messages[0].content[0].type }}" + source
    expected = theirs(llama_server({"chains": [], "template": source}), CHATS["turns"])
    assert "Why?" in expected
    assert ours(ChatTemplate(source), CHATS["turns"]) == expected
