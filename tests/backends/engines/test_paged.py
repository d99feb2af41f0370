"""The parts of the vLLM and SGLang backends that need no server. `tests/servers` has the rest."""

import base64
import json
import re
from collections import Counter
from contextlib import ExitStack
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.servers import puppet
from tests.support import scripts
from tests.support.gbnf import answer_grammar
from thinkcap_backends.conversation import Conversation
from thinkcap_backends.engines.paged.engine import Layout
from thinkcap_backends.engines.paged.model import ModelFacts
from thinkcap_backends.engines.paged.routes import Routes
from thinkcap_backends.engines.paged.sampling import translated
from thinkcap_backends.engines.paged.template_defaults import template_defaults
from thinkcap_backends.engines.sglang.engine import SglangEngine
from thinkcap_backends.engines.vllm.engine import VllmEngine
from thinkcap_backends.engines.vllm.server import Vllm, layout_from
from thinkcap_backends.errors import SetupError, UnknownModel
from thinkcap_backends.grammar.gbnf.xgrammar import for_xgrammar
from thinkcap_backends.grammar.limits import Unsupported
from thinkcap_backends.leg import Leg
from thinkcap_backends.media import UNFILLED, Medium, filled_in
from thinkcap_backends.protocol import Chat
from thinkcap_backends.text.template import ChatTemplate
from thinkcap_backends.text.tokenizer_files import TokenizerFiles

NO_FILES = TokenizerFiles(None, None)


@given(st.text(min_size=1, max_size=8), st.text('af"\\[]#.<>\n', max_size=8))
def test_a_rewritten_grammar_allows_the_same_text(judge, key, value):
    grammar = for_xgrammar(answer_grammar({"const": {key: value}}), {})
    assert "\\x" not in grammar.replace("\\\\", "")
    assert judge.accepts(grammar, json.dumps({key: value}, ensure_ascii=False))
    assert not judge.accepts(grammar, json.dumps({key: value + "a"}, ensure_ascii=False))


def test_tokens_are_named_in_xgrammars_way():
    grammar = 'root ::= <[7]> !<think> "<think>" # <nothing>'
    assert for_xgrammar(grammar, {"<think>": 9}) == 'root ::= Token(7) ExcludeToken(9) "<think>" '
    with pytest.raises(Unsupported, match="<nothing> is no token"):
        for_xgrammar("root ::= <nothing>", {})


def chat(*texts):
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
    return Conversation.of("", messages)


@given(st.integers(2, 8), st.lists(st.text("ab", max_size=3), min_size=1, max_size=30))
def test_new_conversations_are_spread_evenly_even_if_they_are_alike(ranks, questions):
    routes = Routes(ranks)
    with ExitStack() as running:
        load = Counter(running.enter_context(routes.take(chat(q))).rank for q in questions)
    assert max(load.values()) == -(-len(questions) // ranks)


def test_a_later_turn_follows_its_first_even_to_a_busy_rank():
    routes = Routes(4)
    with routes.take(chat("a")) as first, routes.take(chat("a", "b", "c")) as second:
        assert second == first
    with routes.take(chat("a", "b", "c", "d", "e")) as third:
        assert third == first


def test_two_proxies_give_a_conversation_the_same_session():
    with Routes(1).take(chat("a")) as first, Routes(1).take(chat("a", "b", "c", "d", "e")) as later:
        assert later.headers == first.headers
    with Routes(1).take(chat("b")) as other:
        assert other.headers != first.headers


@pytest.mark.parametrize(
    ("given_fields", "sent"),
    [
        ({"repeat_penalty": 1.1, "mirostat": 2}, {"repetition_penalty": 1.1}),
        ({"top_k": 0}, {"top_k": -1}),
        ({"top_p": 0}, {"top_p": 1, "temperature": 0}),
        ({"top_p": 1.5, "min_p": -1, "ignore_eos": True}, {"top_p": 1, "min_p": 0}),
        ({"logit_bias": [["ab", False], [7, 2]]}, {"logit_bias": {"97": -100, "98": -100, "7": 2}}),
    ],
)
def test_sampling_fields_are_translated(given_fields, sent):
    assert translated(Leg([], 1, sampling=given_fields), str.encode) == sent


def model_with(folder, **config):
    path = puppet.write(folder, **scripts.long_thought(3)) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return ModelFacts.load(NO_FILES, str(folder))


def metrics(ranks=1, **labels):
    own = ",".join(f'{name}="{value}"' for name, value in labels.items())
    return "".join(f'vllm:cache_config_info{{engine="{n}",{own}}} 1.0\n' for n in range(ranks))


@pytest.mark.parametrize(
    ("config", "interval", "forgets"),
    [
        ({}, 0, False),
        ({"layer_types": ["linear_attention", "full_attention"]}, 0, True),
        ({"text_config": {"mamba_d_state": 128}}, 2304, True),
        ({"text_config": {"mamba_d_state": 128}}, 1152, False),
        ({"sliding_window": 512}, 0, True),
        ({"sliding_window": 512, "use_sliding_window": False}, 0, False),
    ],
)
def test_the_flag_that_keeps_a_thought_in_vllms_cache_is_named(tmp_path, config, interval, forgets):
    shown = metrics(2, block_size=1152, prefix_cache_retention_interval=interval)
    layout = layout_from(shown, model_with(tmp_path, **config), 8192, None)
    assert ("--prefix-cache-retention-interval 1152" in (layout.suspicion or "")) == forgets
    assert layout.forgetfulness is None
    assert (layout.block, layout.ranks, layout.slots) == (1152, 2, 2048)


@pytest.mark.parametrize("named", ["/no/such/folder", "a-name-of-its-own"])
def test_files_that_are_on_another_machine_name_the_flag(named):
    with pytest.raises(SetupError, match=f"{named} .*pass --tokenizer"):
        ModelFacts.load(NO_FILES, named)


@pytest.fixture(scope="module")
def byte_level(tmp_path_factory):
    return TokenizerFiles(str(puppet.write(tmp_path_factory.mktemp("bytes"), [])), None)


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    names = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "\u2581", "a", "\u2581a"]
    description = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
        "model": {
            "type": "BPE",
            "vocab": {name: token for token, name in enumerate(names)},
            "merges": [["\u2581", "a"]],
            "byte_fallback": True,
        },
    }
    path = tmp_path_factory.mktemp("pieces") / "tokenizer.json"
    path.write_text(json.dumps(description))
    return TokenizerFiles(str(path), None)


@given(st.text(st.characters(exclude_characters="\u2581", codec="utf-8") | st.sampled_from("a \n")))
def test_the_pieces_of_a_texts_tokens_spell_it(byte_level, sentencepiece, text):
    for files in (byte_level, sentencepiece):
        assert files.vocabulary()[1].text(files.encode(text)) == text


def as_the_server(model, **variables):
    async def ask(path, body):
        if path == "/detokenize":
            return {"prompt": model.vocabulary.text(body["tokens"])}
        if "prompt" in body:
            return {"tokens": model.files.encode(body["prompt"])}
        prompt = model.template.render_as_given(Chat(body["messages"], variables=variables))
        return {"tokens": model.files.encode(prompt)}

    return ask


@pytest.mark.parametrize(
    ("template", "defaults"),
    [
        ("Qwen3.5-4B", {}),
        ("Qwen3.5-4B", {"enable_thinking": False}),
        ("openai-gpt-oss-120b", {"reasoning_effort": "low"}),
        ("GLM-4.7-Flash", {"enable_thinking": False, "clear_thinking": False}),
    ],
)
async def test_the_servers_defaults_for_the_template_are_found(
    tmp_path, templates, template, defaults
):
    model = ModelFacts.load(NO_FILES, str(puppet.write(tmp_path, [], template=templates[template])))
    assert await template_defaults(model, as_the_server(model, **defaults)) == defaults
    other = ModelFacts.load(NO_FILES, str(puppet.write(tmp_path / "other", [], template="Hm")))
    assert await template_defaults(model, as_the_server(other)) is None


async def test_a_server_that_reads_no_control_token_out_of_text_has_the_same_tokenizer(tmp_path):
    model = ModelFacts.load(NO_FILES, str(puppet.write(tmp_path, [])))

    async def as_mistral(path, body):
        if path == "/tokenize":
            parts = re.split("(?<=<)", body["prompt"])
            return {"tokens": [token for part in parts for token in model.files.encode(part)]}
        return await as_the_server(model)(path, body)

    await model.verify("", as_mistral)
    other = puppet.write(tmp_path / "other", [], markers=["<thought>"])
    with pytest.raises(SetupError, match="does not use the tokenizer"):
        await ModelFacts.load(NO_FILES, str(other)).verify("", as_the_server(model))


async def test_beside_adapters_a_name_that_is_not_listed_is_refused(tmp_path):
    server = Vllm(None, None)
    server.models = [{"id": "base"}, {"id": "tuned", "parent": "base"}]
    base = server._engines[None] = VllmEngine(Mock(), "base", model_with(tmp_path), Layout(99, 1))
    assert [await server.engine_for(name) for name in (None, "base")] == [base, base]
    assert (await server.engine_for("tuned")).adapter == "tuned"
    with pytest.raises(UnknownModel, match="choose from: base, tuned"):
        await server.engine_for("tunde")


@pytest.mark.parametrize(
    ("template", "placeholder"),
    [("Qwen3.5-4B", "<|vision_start|><|image_pad|><|vision_end|>"), ("Qwen-Qwen3-0.6B", "")],
)
def test_an_images_placeholder_comes_from_the_template(templates, template, placeholder):
    assert ChatTemplate(templates[template]).placeholder == placeholder


def test_sglang_gets_an_image_as_its_placeholder_and_its_data(tmp_path, templates):
    model = ModelFacts.load(
        NO_FILES, str(puppet.write(tmp_path, [], template=templates["Qwen3.5-4B"]))
    )
    engine = SglangEngine(Mock(), "", model, Layout(99, 1), {})
    ids, media = filled_in([1, UNFILLED, 2], [(Medium("AA=="), 9)])
    body = engine.generation(Leg(ids, 1, media=media))
    assert body["input_ids"] == [1, *b"<|vision_start|><|image_pad|><|vision_end|>", 2]
    assert body["image_data"] == ["data:image/png;base64,AA=="]


def test_a_model_with_only_tiktokens_file_is_tokenized(tmp_path):
    pieces = [*(bytes([n]) for n in range(256)), b"bc", b"ab", b" a", b" abc", b"12", b"34", b"cA"]
    lines = (b"%b %d\n" % (base64.b64encode(piece), rank) for rank, piece in enumerate(pieces))
    (tmp_path / "tiktoken.model").write_bytes(b"".join(lines))
    added = {"270": {"content": "<|im_end|>", "special": True}}
    settings = {"added_tokens_decoder": added, "eos_token": "<|im_end|>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    files = TokenizerFiles(str(tmp_path), None)
    _, vocabulary = files.vocabulary()
    spelt = [vocabulary.text([token]) for token in files.encode("abcA abc1234<|im_end|>")]
    assert spelt == ["a", "bc", "A", " abc", "12", "3", "4", "<|im_end|>"]
    assert vocabulary.ends == vocabulary.control == {270}
