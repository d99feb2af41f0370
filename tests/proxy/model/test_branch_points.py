"""Where user messages begin, for every real template."""

from tests.support.scripts import WEATHER
from tests.support.toy import toy, toy_for

CALL = {"id": "call00001", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "FIRST"},
    {"role": "assistant", "content": "Yes."},
    {"role": "user", "content": "SECOND"},
]
LOOP = [
    *CHAT,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "Cold"},
]


def texts_after_branch_points(engine, **fields):
    ids = engine.prompt(**fields).ids
    return [engine.text(ids[place:]) for place in engine.profile.branch_points.find(ids)]


def test_each_user_message_has_a_branch_point():
    first, second = texts_after_branch_points(toy(), messages=CHAT)
    assert first.startswith("<|im_start|>user\nFIRST")
    assert second.startswith("<|im_start|>user\nSECOND")


def test_the_last_branch_point_is_just_before_the_last_question(templates):
    for name in ("Qwen3.5-4B", "openai-gpt-oss-120b", "google-gemma-4-31B-it", "muse-glimmer"):
        for messages in (CHAT, LOOP):  # a tool's result is no branch point, however it is written
            texts = texts_after_branch_points(
                toy_for(templates[name]), messages=messages, tools=[WEATHER]
            )
            assert len(texts) == 2, name
            assert 0 < texts[-1].index("SECOND") < 20, name
