"""Stored and background Responses, through the official client."""

import openai
import pytest

from tests.support.cuts import CLOSING
from tests.support.engines import wait_for
from tests.support.keys import TEAM, key
from tests.support.puppet import TEMPLATE
from tests.support.responses_api import ASK, TOOL
from tests.support.scripts import REPLY, calls_weather, endless, long_thought, text, words

ENDLESSLY = {"background": True, "extra_body": {"thinkcap": {"loop": False}}}


def result_of(response):
    return {
        "type": "function_call_output",
        "call_id": response.output[-1].call_id,
        "output": "Rain",
    }


def prompt_length(responses, **fields):
    return responses.input_tokens.count(model="x", **fields).input_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_is_retrieved_as_it_was_sent_until_it_is_deleted(serve_one, stream):
    responses = serve_one(long_thought(5)).openai.responses
    sent = responses.create(**ASK, stream=stream)
    sent = list(sent)[-1].response if stream else sent
    assert responses.retrieve(sent.id).model_dump() == sent.model_dump()
    responses.delete(sent.id)
    for ask in (responses.retrieve, responses.delete, responses.input_items.list):
        with pytest.raises(openai.NotFoundError):
            ask(sent.id)


def test_a_previous_response_and_references_make_the_same_prompt_as_the_items(serve_one):
    responses = serve_one(calls_weather()).openai.responses
    first = responses.create(**ASK, tools=[TOOL], instructions="These are not carried over.")
    question, result = {"role": "user", "content": "Hi"}, result_of(first)
    items = [item.model_dump(exclude_none=True) for item in first.output]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    lengths = {
        prompt_length(responses, tools=[TOOL], **fields)
        for fields in (
            {"input": [question, *items, result]},
            {"input": [question, *references, result]},
            {"input": [result], "previous_response_id": first.id},
        )
    }
    assert len(lengths) == 1
    assert lengths != {prompt_length(responses, tools=[TOOL], input=[question, items[-1], result])}


def test_a_stored_turn_goes_on_from_its_ids_and_outlasts_those_before_it(serve):
    as_it_thinks = TEMPLATE.replace("\n{{ m.reasoning_content }}\n", "{{ m.reasoning_content }}")
    responses = serve(calls_weather() | {"template": as_it_thinks}).openai.responses
    steps = [responses.create(**ASK, tools=[TOOL])]
    for _ in range(2):
        last = steps[-1]
        following = {"input": [result_of(last)], "previous_response_id": last.id}
        steps.append(step := responses.create(**ASK | following, tools=[TOOL]))
        assert step.usage.input_tokens_details.cached_tokens >= last.usage.total_tokens - 1
        assert step.previous_response_id == last.id
        responses.delete(last.id)
    listed = list(responses.input_items.list(step.id, order="asc", limit=2))
    step_kinds = ["reasoning", "function_call", "function_call_output"]
    assert [item.type for item in listed] == ["message", *step_kinds * 2]
    assert listed[0].content[0].text == "Hi"
    assert list(responses.input_items.list(step.id)) == listed[::-1]


@pytest.mark.parametrize(
    ("flags", "fields", "cause"),
    [
        ((), {"store": False}, "it was not stored"),
        (("--keep-seconds", 0.001), {}, "has expired"),
        (("--keep-seconds", 0), {}, "--keep-seconds 0"),
    ],
)
def test_an_id_that_is_not_there_gets_a_clear_error(serve_one, flags, fields, cause):
    proxy = serve_one(long_thought(5), *flags)
    first = proxy.openai.responses.create(**ASK, **fields)
    assert first.store is (cause == "has expired")
    wait_for(lambda: "thinkcap_kept_bytes 0.0" in proxy.get("/metrics").text)
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        proxy.openai.responses.create(**ASK, previous_response_id=first.id)
    assert caught.value.code == "previous_response_not_found"


def test_no_key_can_use_anothers_response(serve_one, config):
    proxy = serve_one(long_thought(5), *config(TEAM))
    own = proxy.post("/v1/responses", ASK, headers=key("ann")).json
    route = f"/v1/responses/{own['id']}"
    for other in (key("bob"), key("root")):
        for method, end in (
            ("GET", ""),
            ("DELETE", ""),
            ("POST", "/cancel"),
            ("GET", "/input_items"),
        ):
            assert proxy.get(route + end, method=method, headers=other).status == 404
        for fields in (
            {"previous_response_id": own["id"]},
            {"input": [{"id": own["output"][1]["id"]}]},
        ):
            assert proxy.post("/v1/responses", ASK | fields, headers=other).status == 400
    assert proxy.get(route, headers=key("ann")).json == own


def test_references_cannot_multiply_a_history_past_the_limits(serve_one):
    proxy = serve_one(long_thought())
    thought = proxy.post("/v1/responses", ASK).json["output"][0]["id"]
    for count in (500, 9000):
        refusal = proxy.post("/v1/responses", ASK | {"input": [{"id": thought}] * count})
        assert refusal.json["error"]["code"] == "context_length_exceeded"


def test_a_background_response_is_polled(serve):
    responses = serve(long_thought(300)).openai.responses
    begun = responses.create(**ASK, background=True)
    assert (begun.status, begun.background) == ("queued", True)
    done = wait_for(lambda: (r := responses.retrieve(begun.id)).status == "completed" and r)
    assert (done.output[0].content[0].text, done.output_text) == (text(words(300)), REPLY)


def test_a_background_stream_is_resumed_after_any_event(serve_one):
    responses = serve_one(long_thought()).openai.responses
    budget = {"reasoning_budget": 3000}
    with responses.create(**ASK, background=True, stream=True, extra_body=budget) as stream:
        events = [next(stream) for _ in range(6)]
    name = events[0].response.id
    events += responses.retrieve(name, stream=True, starting_after=5)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    thought = "".join(e.delta for e in events if e.type == "response.reasoning_text.delta")
    assert (thought, events[-1].response.output_text) == (text(words(3000)) + CLOSING, REPLY)
    assert list(responses.retrieve(name, stream=True)) == events
    with pytest.raises(openai.BadRequestError, match="starting_after"):
        responses.retrieve(name, stream=True, starting_after=len(events))


def test_cancelling_or_deleting_a_background_response_stops_the_engine(serve_one):
    proxy = serve_one(endless(), context=65_536)
    responses = proxy.openai.responses
    name = responses.create(**ASK, **ENDLESSLY).id
    wait_for(lambda: responses.retrieve(name).status == "in_progress")
    assert len(responses.input_items.list(name).data) == 1
    with pytest.raises(openai.BadRequestError, match="not ended"):
        responses.create(**ASK, previous_response_id=name)
    assert [responses.cancel(name).status for _ in range(2)] == ["cancelled"] * 2
    with pytest.raises(openai.APIError, match="was cancelled"):
        list(responses.retrieve(name, stream=True))
    responses.delete(name := responses.create(**ASK, **ENDLESSLY).id)
    wait_for(lambda: not proxy.running and not proxy.upstream.busy, 10)
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(name)


def test_a_background_response_that_fails_says_why(serve_one):
    responses = serve_one(long_thought(5)).openai.responses
    name = responses.create(**ASK | {"input": "x" * 9000}, background=True).id
    failed = wait_for(lambda: responses.retrieve(name).error)
    assert failed.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="needs store"):
        responses.create(**ASK, background=True, store=False)
