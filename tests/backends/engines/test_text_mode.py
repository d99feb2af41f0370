"""The parts of text mode that need no server."""

import json
from importlib.util import find_spec

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import engines
from tests.support.chopping import chopped
from tests.support.needs import need
from thinkcap_backends.engines.ollama.counter import Counter
from thinkcap_backends.engines.text_mode import StopWatch
from thinkcap_backends.net.sse import EventDecoder

PROSE = """Wait, so 1,250 × 12 = 15000? Let's check that again: the train leaves Zürich at 9:45.

```python
def total(prices):
    return sum(price * 1.19 for price in prices)
```
他们明天去北京。 Это правильный ответ."""


@given(st.lists(st.text()), st.integers(1, 30))
def test_lines_of_json(payloads, size):
    stream = "".join(json.dumps(payload, ensure_ascii=False) + "\n" for payload in payloads)
    decoder = EventDecoder(b"")
    events = [event for chunk in chopped(stream.encode(), size) for event in decoder.decode(chunk)]
    assert list(map(json.loads, events)) == payloads


@given(
    st.lists(st.text("ab", min_size=1, max_size=4), max_size=3), st.text("abc"), st.integers(1, 5)
)
def test_a_stop_text_is_seen_in_the_piece_that_completes_it(stops, text, size):
    watch, said = StopWatch(stops), ""
    for piece in chopped(text, size):
        said += piece
        complete = any(stop in said for stop in stops)
        assert watch.sees_one_in(piece) == complete
        if complete:
            break


@pytest.mark.parametrize("name", ["qwen2", "llama-bpe", "llama-spm"])
def test_ollamas_lists_count_a_text_nearly_as_the_model_does(name):
    need(find_spec("llama_cpp"), "llama-cpp-python")
    from llama_cpp import Llama

    path = need(engines.SOURCE, "llama.cpp's source") / f"models/ggml-vocab-{name}.gguf"
    info = {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}
    model = Llama(str(path), vocab_only=True, verbose=False)
    true = len(model.tokenize(PROSE.encode(), add_bos=False))
    assert Counter(info).count(PROSE) == pytest.approx(true, rel=0.04)
