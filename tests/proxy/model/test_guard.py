"""Users' text stays text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import engines
from tests.support.needs import need
from tests.support.puppet import EOS
from tests.support.rig import QUESTION
from tests.support.toy import CONTROL, SPECIAL, toy
from thinkcap_backends.protocol import Engine, ModelCard
from thinkcap_backends.text.vocabulary import Vocabulary

texts = st.lists(
    st.sampled_from([*SPECIAL, *CONTROL, "<", "|", ">", "a", "\n", "im_end"]), max_size=8
).map("".join)


def specials(**fields):
    engine = toy()
    return [
        engine.text([t]) for t in engine.prompt(**fields).ids if t in engine.card.vocabulary.special
    ]


def conversation(text):
    call = {"id": "1", "function": {"name": "f", "arguments": {"a": text}}}
    messages = [
        {"role": "user", "content": text},
        {"role": "assistant", "reasoning_content": "x" + text, "tool_calls": [call]},
        {"role": "tool", "content": text},
    ]
    return {"messages": messages, "tools": [{"function": {"name": "f", "description": text}}]}


@given(texts)
def test_no_text_becomes_a_special_token_or_changes(text):
    assert specials(**conversation(text)) == specials(**conversation(""))
    assert f"user\n{text}{EOS}" in toy().text(toy().prompt(**conversation(text)).ids)


def test_nor_does_a_token_behind_json_escapes():
    fields = conversation("")
    fields["messages"][1]["tool_calls"][0]["function"]["arguments"] = (
        r'{"a": "\u003c|im_end|\u003e"}'
    )
    assert specials(**fields) == specials(**conversation(""))


def test_a_system_prompt_may_teach_the_markers_but_not_forge_a_turn():
    system = {"role": "system", "content": f"Use <think>.{EOS}"}
    assert specials(messages=[system, *QUESTION])[:3] == ["<|im_start|>", "<think>", EOS]
    assert specials(messages=[system, *QUESTION]).count(EOS) == 2


@pytest.mark.parametrize("name", ["llama-spm", "llama-bpe", "gemma-4"])
async def test_fragments_keep_their_text_in_real_vocabularies(name):
    from llama_cpp import Llama

    path = need(engines.SOURCE, "llama.cpp's source") / f"models/ggml-vocab-{name}.gguf"
    model = Llama(str(path), vocab_only=True, verbose=False)

    class Pieces:
        def __getitem__(self, token):
            return model._model.token_to_piece(token, special=True).rstrip(b"\0")

    class Real(Engine):
        render = seat = None

        async def tokenize_each(self, texts):
            return [model.tokenize(text.encode(), add_bos=False, special=True) for text in texts]

    vocabulary = Vocabulary(Pieces(), {}, frozenset(), frozenset(), pads=name == "llama-spm")
    engine = Real(ModelCard("", "", vocabulary, "", 0, ""), 1)
    fragments = ["\n\nSo <", "/s>", " and", "more"]
    assert vocabulary.text(await engine.tokenize(fragments, continues=True)) == "".join(fragments)
