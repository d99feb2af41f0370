"""Counts tokens as a model on Ollama would. Ollama has no route for that, but lists the tokens."""

import math
import re
from typing import Any

from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat
from thinkcap_backends.text.byte_pairs import added_token, byte_pairs
from thinkcap_backends.text.spelling import TAG
from thinkcap_backends.text.tokenizer_files import tokenizer_from

_CONTROL, _USER_DEFINED = 3, 4  # These are two of GGUF's types of token.
# Each model splits words in its own way. Merges seldom cross such a split, so any way comes close.
_WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_BYTES_PER_TOKEN = 4
_MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
SAMPLE = Chat(
    [
        {"role": "system", "content": "a"},
        {"role": "user", "content": "b"},
        {"role": "assistant", "content": "c", "reasoning_content": "d"},
    ]
)
"""A chat whose prompt shows the markers that shape one."""


class Estimate:
    """For a model whose tokens Ollama does not list, such as one that runs on MLX."""

    def __init__(self, sample: str) -> None:
        """`sample` is the prompt for `SAMPLE`."""
        self.special: set[str] = set(_MARKER.findall(sample))
        self.control = {marker for marker in self.special if "|" in marker or "｜" in marker}

    def count(self, text: str) -> int:
        plain, markers = _MARKER.subn("", text)
        return markers + math.ceil(len(plain.encode()) / _BYTES_PER_TOKEN)


class Counter:
    """A tokenizer that is made from a GGUF's lists. It may be off by a token here and there."""

    def __init__(self, info: Json) -> None:
        """`info` is the `model_info` of a verbose `/api/show`."""
        tokens: list[str] = info["tokenizer.ggml.tokens"]
        kinds = info.get("tokenizer.ggml.token_type") or ()
        whole = {n: kind for n, kind in enumerate(kinds) if kind in (_CONTROL, _USER_DEFINED)}
        self.control = {tokens[n] for n, kind in whole.items() if kind == _CONTROL} - {""}
        self.special = self.control | {tokens[n] for n in whole if TAG.fullmatch(tokens[n])}
        added = [added_token(n, tokens[n]) for n in whole if tokens[n]]
        self._tokenizer: Any = tokenizer_from(
            {"version": "1.0", "added_tokens": added, **_model(tokens, info)}
        )

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _model(tokens: list[str], info: Json) -> Json:
    if info.get("tokenizer.ggml.model") == "gpt2":
        ids = {name: token for token, name in enumerate(tokens)}
        return byte_pairs(ids, info["tokenizer.ggml.merges"], _WORDS)
    # With equal scores this finds the fewest tokens, which is close to what SentencePiece does.
    return {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
        "model": {
            "type": "Unigram",
            "vocab": [[name, -1.0] for name in tokens],
            "unk_id": 0,
            "byte_fallback": True,
        },
    }
