"""The small stream readers, each fed whole and in pieces."""

import contextlib
import json
import re
from importlib.util import find_spec

from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import engines
from tests.support.chopping import chopped
from tests.support.needs import need
from thinkcap.dialects import chat, completions
from thinkcap.dialects.messages import reader as messages
from thinkcap.dialects.responses import reader as responses
from thinkcap.dialects.wire import parse_json
from thinkcap.model.families.scanner import Scanner
from thinkcap_backends.engines.llama_server.recovery import IdRecovery, index_fragments
from thinkcap_backends.errors import Rejected
from thinkcap_backends.net.sse import EventDecoder
from thinkcap_backends.text.vocabulary import Vocabulary


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n"]), st.integers(1, 30))
def test_server_sent_events(payloads, newline, size):
    stream = "".join(
        f": ping{newline}data: {json.dumps(p, ensure_ascii=False)}{newline * 2}" for p in payloads
    )
    decoder = EventDecoder()
    events = [event for chunk in chopped(stream.encode(), size) for event in decoder.decode(chunk)]
    assert list(map(json.loads, events)) == payloads


@given(
    st.lists(st.text("ab]^", min_size=1, max_size=4), max_size=3),
    st.text("ab]^c"),
    st.integers(1, 5),
)
def test_the_scanner_finds_the_leftmost_longest_marker(markers, text, size):
    scanner, rest, found = Scanner(markers), "", [""]
    for piece, final in [*((piece, False) for piece in chopped(text, size)), ("", True)]:
        rest, marker = rest + piece, ""
        while marker is not None:
            plain, marker, rest = scanner.split(rest, final=final)
            found[-1] += plain
            found += [marker, ""] if marker else []
    pattern = "|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)"
    assert found == re.split(f"({pattern})", text)


@given(st.text("a é€😀", max_size=12), st.randoms())
def test_ids_that_a_stream_leaves_out_are_recovered(text, random):
    data = text.encode()
    edges = sorted({0, len(data), *(n for n in range(len(data)) if random.random() < 0.6)})
    said = [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    pieces = [b"", *dict.fromkeys(said)]
    recovery = IdRecovery(Vocabulary(pieces, {}, frozenset(), frozenset()), index_fragments(pieces))
    recovered, unsent = [], b""
    for count, piece in enumerate(said, 1):
        unsent += piece
        with contextlib.suppress(UnicodeDecodeError):
            content = unsent.decode()
            if count < len(said) and random.random() < 0.3:
                content = ""  # it might begin a stop string
            recovered += recovery.decode(pieces.index(piece), count, content)
            unsent = b"" if content else unsent
    assert len(recovered) == len(said) == recovery.delivered
    assert b"".join(pieces[token] for token in recovered) == data


names = st.sampled_from(
    """messages input prompt role content type text tools function name parameters tool_choice
    thinkcap reasoning thinking effort stop n system source tool_calls arguments response_format
    json_schema schema format output_config chat_template_kwargs logit_bias seed extra_params
    """.split()  # noqa: SIM905
)
scalars = st.sampled_from(
    [None, True, 0, -1, 1.5, "", "user", "text", "function", "tool", "json_schema", "custom"]
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3)
)


@given(
    st.sampled_from([chat, completions, responses, messages]),
    st.dictionaries(names, values, max_size=3),
)
@example(responses, {"extra_params": {"tool_choice": True, "tools": [None]}})
def test_any_body_is_read_or_refused_by_name(dialect, fields):
    valid = {"messages": [{"role": "user", "content": "Hi"}], "input": "Hi", "prompt": "Hi"}
    try:
        assert dialect.read(valid | fields).requests
    except Rejected as refusal:
        assert refusal.param


@given(st.binary(max_size=12) | st.text('{}[]":\\ud83a1', max_size=20).map(str.encode))
def test_any_bytes_are_an_object_or_refused(data):
    try:
        assert isinstance(parse_json(data), dict)
    except Rejected as refusal:
        assert "JSON" in str(refusal)


def test_a_real_vocabularys_ambiguous_spellings_are_told_apart():
    need(find_spec("llama_cpp"), "llama-cpp-python")
    from llama_cpp import Llama

    path = need(engines.SOURCE, "llama.cpp's source") / "models/ggml-vocab-llama-bpe.gguf"
    model = Llama(str(path), vocab_only=True, verbose=False)
    pieces = [model.detokenize([token]) for token in range(model.n_vocab())]
    vocabulary, fragments = (
        Vocabulary(pieces, {}, frozenset(), frozenset()),
        index_fragments(pieces),
    )
    for code in (*range(0x1F600, 0x1F650), *range(0x4E00, 0x9FFF, 97), *range(0xAC00, 0xD7A3, 97)):
        ids = model.tokenize(f" {chr(code)}".encode(), add_bos=False)
        if all(pieces[token] in fragments for token in ids):
            recovered = IdRecovery(vocabulary, fragments).decode(ids[-1], len(ids), f" {chr(code)}")
            assert list(recovered) == ids
