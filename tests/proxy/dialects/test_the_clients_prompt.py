"""The model sees who said what, in the order that the client meant."""

import asyncio

import pytest

from tests.support.histories import CHAT, MESSAGES, PICTURE, RESPONSES, item, said, shown, used
from tests.support.histories import text as part
from tests.support.messages_api import TOOL
from tests.support.rig import QUESTION, settings_from
from tests.support.scripts import REPLY, calls_weather, long_thought, text, words
from tests.support.toy import toy_for
from thinkcap.config.terms import terms_for, with_preset
from thinkcap.core.events import Answer, CallArguments, CallEnd
from thinkcap.dialects.messages import reader as messages
from thinkcap.dialects.responses import reader as responses
from thinkcap.model.prompt.guard import joiner_for
from thinkcap.runtime.joiners import JoinerFilter
from thinkcap_backends.errors import Rejected
from thinkcap_backends.protocol import Chat

ASK = {"model": "claude", "max_tokens": 4000, "messages": QUESTION}
COUNTRIES = {"c0": "NO", "c1": "PE", "c2": "SE"}
REMINDER = "<system-reminder>Hm</system-reminder>"
SEARCH = {"name": "search", "input_schema": {"type": "object"}}
FOUND = TOOL | {"defer_loading": True, "description": "Fog"}


@pytest.fixture
def qwen(templates):
    return templates["Qwen3.5-4B"]


def histories(*results):
    """Three calls, and then these results, in each dialect."""
    calls = COUNTRIES.items()
    chat_calls = [{"id": c, "function": {"name": "find", "arguments": {"in": a}}} for c, a in calls]
    yield (
        CHAT,
        [
            said("assistant", tool_calls=chat_calls),
            *({"role": "tool", "tool_call_id": c, "content": city} for c, city in results),
        ],
    )
    yield (
        MESSAGES,
        [
            said(
                "assistant",
                *(item("tool_use", id=c, name="find", input={"in": a}) for c, a in calls),
            ),
            said(
                "user", *(item("tool_result", tool_use_id=c, content=city) for c, city in results)
            ),
        ],
    )
    yield (
        RESPONSES,
        [
            *(item("function_call", call_id=c, name="find", arguments={"in": a}) for c, a in calls),
            *(item("function_call_output", call_id=c, output=city) for c, city in results),
        ],
    )


def results_in(prompt):
    return [each.partition("\n")[0] for each in prompt.split("<tool_response>\n")[1:]]


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        ([("c1", "Lima"), ("c0", "Oslo"), ("c2", "Lund")], ["Oslo", "Lima", "Lund"]),
        ([("c1", "Lima")], ["[This call has no result.]", "Lima"]),
        ([("x", "Lima"), ("c0", "Oslo")], ["Lima", "Oslo"]),
    ],
)
def test_results_stand_in_the_order_of_their_calls(qwen, sent, seen):
    for route, history in histories(*sent):
        assert results_in(shown(qwen, route, [*QUESTION, *history])[0]) == seen


@pytest.mark.parametrize(
    "beside",
    [
        [part("Stop.")],
        [part(REMINDER), part("Stop.")],
        [part(f"{REMINDER}Stop.{REMINDER}")],
    ],
)
def test_a_users_words_beside_a_result_stay_the_users(qwen, beside):
    call, answer = used(part("Cold"))
    prompt, _ = shown(qwen, MESSAGES, [*QUESTION, call, said("user", *answer["content"], *beside)])
    assert "Cold\n</tool_response>" in prompt
    assert "Stop." in prompt.rpartition("<|im_start|>user\n")[2].rpartition("</tool_response>")[2]


def test_so_do_those_beside_an_image_that_the_model_cannot_see(qwen):
    [(_, history), *_] = histories(("c0", "Oslo"))
    prompt, _ = shown(qwen, CHAT, [*QUESTION, *history, said("user", part("Stop."), PICTURE)])
    assert "Oslo\n</tool_response>" in prompt


def test_an_omitted_thought_comes_back_by_its_signature(serve_one):
    proxy = serve_one(calls_weather())
    ask = ASK | {"tools": [TOOL], "thinking": {"type": "adaptive", "display": "omitted"}}
    with proxy.anthropic.messages.stream(**ask) as stream:
        streamed = stream.get_final_message()
    for first in (streamed, proxy.anthropic.messages.create(**ask)):
        thought, call = first.content
        assert (thought.type, thought.thinking) == ("thinking", "")
        result = said("user", item("tool_result", tool_use_id=call.id, content="Cold"))
        history = [*QUESTION, said("assistant", *(b.to_dict() for b in first.content)), result]
        request = messages.read(ask | {"messages": history}).requests[0]
        assert request.messages[1]["reasoning_content"] == text(words(30))


def prompt_of(template, read, body):
    request = read(body).requests[0]
    prompt = asyncio.run(toy_for(template).render(Chat(request.messages, request.listed_tools)))
    return prompt, {tool["function"]["name"] for tool in request.callable_tools}


def test_a_deferred_tool_is_shown_where_it_was_found(qwen):
    before, _ = prompt_of(qwen, messages.read, ASK | {"tools": [SEARCH]})
    history = [*QUESTION, *used(item("tool_reference", tool_name="weather"))]
    after, names = prompt_of(qwen, messages.read, {"messages": history, "tools": [SEARCH, FOUND]})
    assert (after.startswith(before), names) == (True, {"search", "weather"})
    assert all(detail in after.removeprefix(before) for detail in ("Fog", "Rome"))


def test_claude_codes_note_beside_a_found_tool_keeps_the_tool_loop_going(qwen):
    def prompt(found):
        call, result = used(found)
        call["content"].insert(0, item("thinking", thinking="Hm"))
        result["content"].append(part("Tool loaded."))
        return shown(qwen, MESSAGES, [*QUESTION, call, result], tools=[SEARCH, FOUND])[0]

    after_a_search = prompt(item("tool_reference", tool_name="weather"))
    assert "<think>\nHm" in after_a_search and "Tool loaded." in after_a_search
    assert "user\nTool loaded." in prompt(part("Cold"))  # Anywhere else, a user has said it.


def test_one_that_only_a_hosted_search_could_find_is_listed_from_the_start(qwen):
    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert "Fog" in prompt_of(qwen, messages.read, ASK | {"tools": [hosted, SEARCH, FOUND]})[0]


@pytest.mark.parametrize("role", ["system", "user"])
def test_a_tool_may_be_added_and_withdrawn_in_mid_conversation(qwen, role):
    before, _ = prompt_of(qwen, messages.read, ASK | {"tools": [SEARCH]})
    added = item("tool_addition", tool=item("tool_definition", definition=TOOL))
    history = [*QUESTION, said("assistant", part("So")), said(role, added), *QUESTION]
    body = {"messages": history, "tools": [SEARCH], "tool_choice": item("tool", name="weather")}
    after, names = prompt_of(qwen, messages.read, body)
    assert after.startswith(before.removesuffix("<think>\n"))
    assert ("Rome" in after, names) == (True, {"weather"})
    history.append(said(role, item("tool_removal", tool=item("tool_reference", name="weather"))))
    with pytest.raises(Rejected, match="no tool 'weather'"):
        messages.read(body)
    assert prompt_of(qwen, messages.read, body | {"tool_choice": None})[1] == {"search"}


def test_the_same_holds_for_a_search_on_responses(qwen):
    body = {"input": QUESTION, "tools": [item("function", name="search")]}
    before, _ = prompt_of(qwen, responses.read, body)
    found = item("tool_search_output", tools=[item("function", name="weather", description="Fog")])
    history = [*QUESTION, item("tool_search_call", arguments={"query": "q"}), found]
    after, names = prompt_of(qwen, responses.read, body | {"input": history})
    assert (after.startswith(before), "Fog" in after, names) == (True, True, {"search", "weather"})


@pytest.mark.parametrize(
    ("fields", "budget"),
    [
        ({}, 0),
        ({"output_config": {"effort": "high"}}, 0),
        ({"model": "warm"}, 0),
        ({"thinking": {"type": "adaptive"}}, 500),
        ({"thinking_budget": 7}, 7),
        ({"thinking_budget": "auto"}, 32_768),
        ({"model": "deep"}, 900),
    ],
)
def test_a_message_thinks_only_if_it_is_asked_to(config, fields, budget):
    presets = "[presets.deep]\nbudget = 900\n[presets.warm]\ntemperature = 1"
    settings = settings_from("--budget", 500, *config(presets))
    request = with_preset(messages.read(ASK | fields).requests[0], settings)
    assert terms_for(request, settings, "").budget == budget


def test_a_side_request_gets_text_first(serve):
    message = serve(long_thought(), "--budget", 500).anthropic.messages.create(**ASK)
    assert ([block.text for block in message.content], message.usage.output_tokens) == ([REPLY], 5)


def test_a_stored_item_that_is_gone_is_an_error_that_names_it(serve_one):
    history = [*QUESTION, item("item_reference", id="msg_gone_0"), *QUESTION]
    reply = serve_one(long_thought(3)).post(RESPONSES, {"input": history})
    assert (reply.status, "'msg_gone_0' is not stored" in reply.text) == (400, True)


def test_the_joiner_is_a_character_that_the_text_does_not_hold(qwen):
    guard = toy_for(qwen).profile.guard
    assert joiner_for(guard.text("plain \u2060")) is None
    assert joiner_for(guard.text("<think>")) == "\u2060"
    assert joiner_for(guard.text("<think> \u2060 \\u2063")) == "\u2062"


def test_no_joiner_comes_back_however_the_model_writes_it():
    sent, ended = [], []
    joiners = JoinerFilter("\u2060", sent.extend, lambda: bool(ended))
    for character in r'"<\u2060a \\u2060 \u2061"':
        joiners.emit([CallArguments(character)])
    joiners.emit([CallEnd(), Answer("<\u2060think> \\")])
    ended.append(True)
    joiners.emit([])
    written = "".join(getattr(event, "text", "|") for event in sent)
    assert written == r'"<a \\u2060 \u2061"|<think> ' + "\\"
