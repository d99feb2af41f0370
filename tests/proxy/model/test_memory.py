"""The next turn reads only what is new."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.puppet import EOS, TURN
from tests.support.rig import QUESTION
from tests.support.scripts import CALL, WEATHER, words
from tests.support.toy import toy
from thinkcap.model.prompt.memory import Memory

RESPONSE = ["<think>", "\nodd", " pieces\n", "</think>", "\n\n", "Yes", EOS]
FOLLOW_UP = [
    *QUESTION,
    {"role": "assistant", "reasoning_content": "odd pieces", "content": "Yes"},
    *QUESTION,
]


def remembered(memory, response=RESPONSE, **fields):
    engine = toy()
    prompt = engine.prompt(memory, **fields)
    ids = list(map(engine.id, response))
    engine.prompts.remember(prompt, ids)
    return prompt.ids + ids


def test_a_tool_round_trip(serve):
    # The template's own newlines are scripted pieces too, so the text matches and no id does.
    thought = ["\nFirst", *words(2000), " done\n"]
    proxy = serve(
        {"chains": [[TURN, "<think>", *thought, "</think>", "\n\n", *CALL, EOS]]}, context=32_768
    )
    first = proxy.create(tools=[WEATHER])
    reply = first.choices[0].message.model_dump(exclude_none=True)
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "Cold"}
    second = proxy.create(0, tools=[WEATHER], messages=[*QUESTION, reply, result])
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1
    assert second.usage.prompt_tokens - first.usage.total_tokens < 30


def test_ids_are_kept_over_several_turns():
    memory = Memory()
    first = remembered(memory)
    second = remembered(memory, messages=FOLLOW_UP)
    third = toy().prompt(memory, messages=FOLLOW_UP + FOLLOW_UP[1:]).ids
    assert (second[: len(first)], third[: len(second)]) == (first, second)


def test_keys_do_not_share_a_memory():
    memory = Memory()
    remembered(memory, owner="one")
    assert (
        toy().prompt(memory, "two", messages=FOLLOW_UP).ids == toy().prompt(messages=FOLLOW_UP).ids
    )


def test_the_oldest_is_forgotten_first():
    memory = Memory(capacity=1200)
    remembered(memory)
    for n in range(5):
        latest = remembered(memory, owner=str(n))
    assert toy().prompt(memory, "4", messages=FOLLOW_UP).ids[: len(latest)] == latest
    assert toy().prompt(memory, messages=FOLLOW_UP).ids == toy().prompt(messages=FOLLOW_UP).ids


pieces = st.lists(
    st.sampled_from(
        ["a", "\n", "\n\n", "<think>", "</think>", "</", "think>", EOS, "<|im_", "end|>"]
    ),
    max_size=8,
)


@given(pieces, pieces, pieces)
def test_the_memory_never_changes_the_text_or_its_special_tokens(thought, answer, sent):
    engine, memory = toy(), Memory()
    remembered(memory, ["<think>", "\n", *thought, "\n", "</think>", "\n\n", *answer, EOS])
    for content in (answer, sent):
        reply = {
            "role": "assistant",
            "reasoning_content": "".join(thought),
            "content": "".join(content),
        }
        recalled, fresh = (
            engine.prompt(m, messages=[*QUESTION, reply, *QUESTION]).ids for m in (memory, None)
        )
        special = engine.card.vocabulary.special
        assert engine.text(recalled) == engine.text(fresh)
        assert [t for t in recalled if t in special] == [t for t in fresh if t in special]
