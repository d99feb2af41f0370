"""Any script, budget, batching and overrun."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.puppet import EOS
from tests.support.scripts import CALL, WEATHER, text
from tests.support.toy import SPECIAL, WRAP_UP, toy
from thinkcap.core import events
from thinkcap.core.events import CallStart
from thinkcap.turn.handover import MOST_TOKENS_TO_SETTLE
from thinkcap.turn.limits import Limits

MORE = settings(max_examples=max(400, settings().max_examples))

engines = st.sampled_from([SPECIAL, SPECIAL[2:]]).map(lambda special: toy(special=special))
plain = st.sampled_from([[" a"], ["b."], ["\n"], ["<"], [" </"], [b"\xf0\x9f", b"\x98", b"\x80!"]])
thoughts = st.lists(plain, max_size=30).map(lambda groups: [p for group in groups for p in group])
anything = st.lists(
    st.sampled_from(
        [*SPECIAL, *CALL, EOS, "<|im_start|>", " a", "\n", " ", "</", "think", ">", "<", "1.", "S"]
    )
    | st.binary(min_size=1, max_size=3),
    max_size=60,
)
rambling = st.tuples(anything, st.integers(0, 60), anything).map(
    lambda parts: [*parts[0], *["<think>"] * (parts[1] > 0), *[" a"] * parts[1], *parts[2]]
)
options = st.fixed_dictionaries(
    {},
    optional={
        "max_tokens": st.integers(1, 200),
        "tools": st.just([WEATHER]),
        "response_format": st.just(
            {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}
        ),
        "stop": st.just(["S", " a\n"]),
        "thinkcap": st.fixed_dictionaries(
            {"grace": st.integers(0, 5), "min_tokens": st.integers(0, 9)}
        ),
    },
)


def perform(stage, script, random, *, cut_at=None, overrun=0, after_cut=None):
    """Run a turn in random batches, with a live cut that the engine obeys `overrun` tokens late."""
    pieces, said = iter(script), 0
    while True:
        if stage.next() and after_cut and stage.leg:
            pieces, after_cut = iter(after_cut), None
        if not stage.leg:
            return stage
        batch, late = [], overrun
        for piece in stage.bounded(iter(["7"]) if stage.leg.grammar else pieces):
            batch.append(piece)
            if (said := said + 1) == cut_at:
                stage.turn.cut("request")
            if random is None or random.random() < 0.4:
                stage.says(*batch)
                batch = []
            if stage.turn.wants_stop and (late := late - 1) < 0:
                break
        if batch:
            stage.says(*batch)


@MORE
@given(engines, thoughts, st.integers(1, 40), st.integers(2, 40), st.integers(0, 5), st.randoms())
def test_the_thinking_closes_once_and_its_text_is_whole(
    engine, thought, budget, cut_at, overrun, random
):
    end = ["</think>"] if "</think>" in engine.card.vocabulary.special_ids else ["</", "think", ">"]
    script = ["<think>", *thought, *end, "\n\n", "Done", EOS]
    stage = perform(
        engine.turn(budget), script, random, cut_at=cut_at, overrun=overrun, after_cut=["Done", EOS]
    )
    assert stage.response.count("</think>") == 1
    assert (stage.answer, stage.turn.finish) == ("Done", "stop")
    assert stage.raw + EOS == stage.response
    kept = thought[: stage.turn.thought_tokens]
    assert stage.thought.removesuffix(WRAP_UP).strip("\n") == text(kept).strip("\n")
    # Only a character, or something that may be a marker, carries the thinking past the budget.
    assert all(isinstance(piece, bytes) or "<" in piece for piece in kept[budget - 1 : -1])
    if stage.turn.ended_by == "budget":
        assert len(kept) >= budget


@MORE
@given(
    engines, rambling, st.none() | st.integers(0, 20), options, st.integers(1, 200), st.randoms()
)
def test_any_script_ends_within_its_limits(engine, script, budget, fields, cut_at, random):
    stage = perform(engine.turn(budget, **fields), script, random, cut_at=cut_at, overrun=2)
    assert stage.turn.finish
    assert 0 <= stage.turn.thought_tokens <= stage.turn.completion_tokens
    assert stage.turn.completion_tokens <= fields.get("max_tokens", 1_000_000)
    # Only a character, a marker or a drafted call carries the thinking past its budget and grace.
    if budget is not None and "tools" not in fields:
        grace = fields.get("thinkcap", {}).get("grace", 0)
        assert stage.turn.thought_tokens <= budget + grace + MOST_TOKENS_TO_SETTLE
    if "response_format" in fields and "tools" not in fields:
        assert stage.answer == "7" or (stage.answer, stage.turn.finish) == ("", "length")
    assert all(isinstance(json.loads(arguments), dict) for _, arguments in stage.calls)
    assert (stage.turn.finish == "tool_calls") <= bool(stage.calls)
    stage.raw.encode()  # no half character and none of our own wrapping
    if not fields.keys() & {"tools", "stop", "max_tokens", "response_format"}:
        shown = stage.response.removesuffix(EOS).replace("<|im_start|>", "")
        assert stage.raw.replace("<|im_start|>", "") == shown


@MORE
@given(engines, anything, st.integers(0, 20), st.booleans(), st.randoms())
def test_batching_changes_nothing(engine, script, budget, tools, random):
    def outcome(random):
        stage = perform(engine.turn(budget, tools=[WEATHER] * tools), script, random)
        joined = []
        for event in stage.events:
            events.append(
                joined, CallStart("", event.name) if isinstance(event, CallStart) else event
            )
        return joined, stage.turn.ids, stage.turn.thought_tokens

    assert outcome(random) == outcome(None)


@given(st.integers(0, 100_000), st.integers(0, 1000))
def test_there_is_a_max_tokens_for_any_budget(budget, more):
    assert Limits(Limits.least_tokens_for(budget) + more, budget).thinking == budget
