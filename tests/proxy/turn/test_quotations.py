"""A marker that an answer or an argument quotes is text, and a real one is still a marker."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fidelity
from tests.support.calls import parsed, read
from tests.support.gbnf import call_grammar
from tests.support.puppet import EOS, MARKERS
from tests.support.scripts import CALL, WEATHER, text, thinks, words
from tests.support.stories import OSLO
from tests.support.tagged_calls import FIND, TAGGED, TEXT, body, call, check, tool
from tests.support.toy import toy, toy_for
from thinkcap_backends.grammar.syntax import GEMMA_QUOTE, SYNTAXES
from thinkcap_backends.grammar.tools import Toolset

THOUGHT = ["<think>", " a", "</think>", "\n\n"]
END = "<end of turn>"


def after_own_end(*answer, **fields):
    return toy().turn(**fields).play([*THOUGHT, *answer])


def after_a_cut(*answer, **fields):
    return toy().turn(1, **fields).play(["<think>", " a"], after_cut=answer)


QUOTING = [
    ['text.split("', "</think>", '")[-1]'],
    ["Use ", "<think>", " and ", "</think>", " tags."],
    ["So:\n```\n", "</think>", "\n\n", "```"],
    ["So:\n", "<think>", "\nHm.\n", "</think>", "\n\n", "Yes"],
    ["It ends in ", "</think>"],
    ["Use `", "<tool_call>", "` or ", "<tool_call>", " ", "</tool_call>", "."],
    [
        "So:\n\n```\n",
        "<tool_call>",
        '\n{"name": "other", "arguments": {}}\n',
        "</tool_call>",
        "\n```",
    ],
]


@pytest.mark.parametrize("play", [after_own_end, after_a_cut])
@pytest.mark.parametrize("answer", QUOTING)
def test_a_quoted_marker_is_text(play, answer):
    stage = play(*answer, tools=[WEATHER])
    assert (stage.answer, stage.calls, stage.turn.finish) == (text(answer), [], "stop")


@pytest.mark.parametrize(
    "answer",
    [
        ["<think>", " opens it."],
        ["</think>", " closes it."],
        ["The tag is:\n", "</think>", "\n\n", "That is all."],
    ],
)
def test_after_the_models_own_end_even_these_are_text(answer):
    assert after_own_end(*answer).answer == text(answer)


def test_a_second_block_before_the_answer_is_thinking_and_shares_the_budget():
    script = [*THOUGHT, "<think>", "\n", *words(9)]
    stage = toy().turn(3).play(script)
    assert (stage.thought, stage.answer) == (" a w0 w1\n\nTime.", "Done")


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        (["</think>", "\n\n", "Yes"], "Yes"),
        (["Almost there.\n", "</think>", "\n\n", "Yes"], "Almost there.\n\nYes"),
        (["Yes.", "\n", "</think>", "\n"], "Yes."),
        (["No.\n", "</think>", " is the tag."], "No.\n</think> is the tag."),
    ],
)
def test_a_model_that_was_cut_may_close_its_thought_again(written, answer):
    assert after_a_cut(*written).answer == answer


def test_a_thought_may_quote_its_own_opener():
    stage = (
        toy().turn().play(["<think>", "<think>", "Is ", "<think>", " a tag?", "</think>", "Yes"])
    )
    assert (stage.thought, stage.turn.thought_tokens) == ("Is <think> a tag?", 3)


def test_no_grammar_holds_a_mention_of_the_opener_until_a_tools_name_follows_it():
    stage = toy().turn(tools=[WEATHER])
    stage.next()
    stage.says(*THOUGHT, "I will use ", "<tool_call>")
    for piece in ('\n{"name"', ': "wea', "ther"):
        assert (stage.next(), stage.leg.limit, stage.leg.grammar) == ("", 1, None)
        stage.says(piece)
    stage.next()
    assert "Rome" in stage.leg.grammar


@pytest.mark.parametrize("lead", ["I will look.", "I will look\n\n", "I will use "])
def test_a_real_call_may_follow_text_anywhere(lead):
    stage = after_own_end(lead, *CALL, tools=[WEATHER])
    assert (stage.answer, stage.calls) == (lead.rstrip("\n"), OSLO)


def test_a_real_call_may_follow_a_mention_at_once():
    stage = after_own_end("Use ", "<tool_call>", "\n", *CALL, tools=[WEATHER])
    assert (stage.answer, stage.calls) == ("Use <tool_call>", OSLO)


def test_a_draft_may_quote_the_end_marker():
    arguments = ['"arguments": {"city": "', "</think>", '"}']
    script = ["<think>", " a", *CALL[:2], *arguments, *CALL[4:]]
    assert toy().turn(tools=[WEATHER]).play(script).calls == [("weather", '{"city": "</think>"}')]


def test_but_one_that_is_given_up_in_mid_string_does_not_swallow_the_answer():
    script = ["<think>", *CALL[:3], '"Os', "\n", "</think>", "\n\n", "Yes"]
    assert toy().turn(tools=[WEATHER]).play(script).answer == "Yes"


@pytest.mark.parametrize("name", fidelity.TEMPLATES)
def test_in_every_family_an_answer_may_quote_the_very_tokens(templates, name):
    engine = toy_for(templates[name])
    form = fidelity.Format(templates[name], as_argument=False, special=True)
    start, end, before, after = form.frame()
    family = form.family
    # On a channel format the token that ends a message cannot be quoted, for it ends the answer.
    for mark in set(form.marks) - {family and family.header and family.end_marker}:
        answer = f"Write `{mark}` or {mark} here."
        thought = "" if start is None else f"{start}Hm{end}"
        ids = engine.encode(thought + before + answer + after)
        stage = engine.turn(**form.fields).play([engine.pieces[token] for token in ids])
        assert (stage.answer, stage.calls) == (answer, [])


def test_gemma_may_think_again_in_mid_answer_and_end_on_a_stray_marker(templates):
    gemma = toy_for(templates["google-gemma-4-31B-it"])
    block = ["<|channel>", "thought\n", "Hm", "<channel|>"]
    stage = gemma.turn().play([*block, "Yes", *block, ", 42", "<channel|>", END])
    assert (stage.thought, stage.answer) == ("HmHm", "Yes, 42")


def test_gemmas_string_ends_only_at_the_quote_token(templates):
    special = ("<|channel>", "<channel|>", "<|tool_call>", GEMMA_QUOTE)
    gemma = toy(templates["google-gemma-4-31B-it"], special, (END,))
    spelt = ["<|", '"|>', ",x:1}"]
    script = [
        "<|tool_call>",
        "call:weather{city:",
        GEMMA_QUOTE,
        *spelt,
        GEMMA_QUOTE,
        "}<tool_call|>",
    ]
    [(_, arguments)] = gemma.turn(0, tools=[WEATHER]).play(script).calls
    assert json.loads(arguments) == {"city": text(spelt)}


def test_gemmas_grammar_agrees(serve, templates):
    quoted = ["a <|", '"|>,b']
    script = {
        "template": templates["google-gemma-4-31B-it"],
        "control": ["<bos>", "<|turn>", "<|think|>", "<turn|>"],
        "markers": ["model\n", "<|channel>", "<channel|>", "<|tool_call>", GEMMA_QUOTE],
        "answer": ["<|tool_call>", "call:run{path:", GEMMA_QUOTE, *quoted, GEMMA_QUOTE],
        "chains": [],
        "trigger": quoted[1],
        "later": [[GEMMA_QUOTE, "}<tool_call|>", "<turn|>"]],
    }
    offered = {"type": "function", "function": {"name": "run", "parameters": tool(path=TEXT)}}
    [(_, arguments)] = serve(script).ask(tools=[offered], max_tokens=600).calls
    assert json.loads(arguments) == {"path": text(quoted)}


@pytest.mark.parametrize("name", TAGGED)
def test_a_value_may_quote_its_closing_tag_and_the_tag_of_a_later_argument(judge, name):
    tags = SYNTAXES[name].arguments
    closer = tags.end.strip()
    for path in (
        f"Our reader stops at `{closer}` and hands back what it has.",
        f"a\n{closer}\nb",
        f"a\n{tags.key}name{tags.value}b",
        f"a\n{tags.key}depth{tags.value}3",
        *[f"a{closer}{tags.key}depth{tags.value}3 and {closer}<b>"] * (not tags.may_run_on),
    ):
        arguments = {"path": path, "name": "7", "limit": 2}
        check(judge, name, FIND, call(name, arguments), arguments)


@pytest.mark.parametrize("name", TAGGED)
def test_so_may_a_string_inside_json(judge, name):
    syntax = SYNTAXES[name]
    arguments = {"lines": [syntax.arguments.end.strip() + syntax.tail + syntax.closer]}
    check(judge, name, tool(lines={"type": "array"}), call(name, arguments), arguments)


@pytest.mark.parametrize("name", TAGGED)
def test_a_closing_tag_still_cannot_stand_in_for_a_required_argument(judge, name):
    syntax = SYNTAXES[name]
    grammar = call_grammar(Toolset(syntax, {"run": FIND}), syntax.openers[0], "")
    assert not judge.accepts(grammar, call(name, {"path": "/"}))


def test_a_closing_tag_without_its_line_break_still_closes():
    slipped = body("qwen-xml", {"path": "/", "depth": 1}).replace("\n</parameter>", "</parameter>")
    reader = read("qwen-xml", slipped + "</function>\n</tool_call>", FIND)
    assert parsed(reader) == [("run", {"path": "/", "depth": 1})]


@given(st.sampled_from(TAGGED), st.data(), st.integers(1, 9))
def test_any_value_that_llama_server_can_read_we_can_too(judge, name, data, size):
    syntax = SYNTAXES[name]
    tags = syntax.arguments
    parts = [tags.end.strip(), syntax.tail, syntax.closer, *syntax.openers, "\n", " x", "<"]
    parts += [tags.key + "name" + tags.value, tags.key + "depth" + tags.value]
    path = text(data.draw(st.lists(st.sampled_from(parts), max_size=5)))
    arguments = {"path": path, "name": "7", "limit": 2}
    # There a value runs to its closing tag. Qwen's counts only on a line of its own.
    if tags.end.rstrip() not in tags.value[-1:] + path and not path.endswith(tags.end.strip()):
        written = call(name, arguments)
        pieces = [written[n : n + size] for n in range(0, len(written), size)]
        assert parsed(read(name, pieces, FIND)) == [("run", arguments)]
        grammar = call_grammar(Toolset(syntax, {"run": FIND}), syntax.openers[0], "")
        assert judge.accepts(grammar, written)


def test_a_real_engine_quotes_the_end_marker(serve):
    script = thinks(words(3), then=['text.split("', "</think>"], trigger='text.split("')
    proxy = serve(script | {"later": [["</think>", '")[-1]', EOS]]})
    for result in (proxy.ask(), proxy.stream(), proxy.stream(2)):
        assert (result.answer, result.finish) == ('text.split("</think>")[-1]', "stop")


def test_a_real_engine_mentions_the_opener_of_a_call(serve):
    answer = ["Write `", "<tool_call>", "` first."]
    result = serve(thinks(words(3), then=[*answer, EOS])).stream(tools=[WEATHER])
    assert (result.answer, result.calls) == (text(answer), [])


def test_a_real_engine_quotes_a_closing_tag_in_an_argument(serve, templates):
    quoted = ["Our reader stops at `", "</parameter>", "` and hands back what it has."]
    written = ["\n<function=run>\n<parameter=path>\n", *quoted, "\n</parameter>\n</function>\n"]
    script = {
        "chains": [
            ["<think>\n", " a", "</think>", "\n\n", "<tool_call>", *written, "</tool_call>", EOS]
        ],
        "template": templates["Qwen3.5-4B"],
        "markers": [*MARKERS, "<think>\n"],
    }
    offered = {"type": "function", "function": {"name": "run", "parameters": tool(path=TEXT)}}
    [(_, arguments)] = serve(script).stream(tools=[offered]).calls
    assert json.loads(arguments) == {"path": text(quoted)}


def test_the_start_of_a_calls_head_in_mid_line_is_text(templates):
    said = ["It writes ", "<function=", "weather>", "\n</function>", " here."]
    stage = toy_for(templates["Qwen3-Coder"]).turn(tools=[WEATHER]).play([*said, END])
    assert (stage.answer, stage.calls) == ("".join(said), [])


def test_an_answer_has_begun_with_its_familys_own_marker(templates):
    start, end = "<|START_THINKING|>", "<|END_THINKING|>"
    engine = toy_for(templates["CohereForAI-c4ai-command-r7b-12-2024-tool_use"])
    script = [start, "a", end, "<|START_RESPONSE|>", start, " opens a thought.", END]
    assert engine.turn().play(script).answer == f"{start} opens a thought."
