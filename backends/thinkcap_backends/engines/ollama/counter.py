"""Counts tokens as a model on Ollama would. Ollama has no route for that, but lists the tokens."""

from typing import Any

from thinkcap_backends.leg import Json
from thinkcap_backends.text.spelling import TAG
from thinkcap_backends.text.tokenizer_files import tokenizer_from

_CONTROL, _USER_DEFINED = 3, 4  # These are two of GGUF's types of token.
# Each model splits words in its own way. Merges seldom cross such a split, so any way comes close.
_WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
_PLAIN = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)


class Counter:
    """A tokenizer that is made from a GGUF's lists. It may be off by a token here and there."""

    def __init__(self, info: Json) -> None:
        """`info` is the `model_info` of a verbose `/api/show`."""
        tokens: list[str] = info["tokenizer.ggml.tokens"]
        kinds = info.get("tokenizer.ggml.token_type") or ()
        whole = {n: kind for n, kind in enumerate(kinds) if kind in (_CONTROL, _USER_DEFINED)}
        self.control = {tokens[n] for n, kind in whole.items() if kind == _CONTROL} - {""}
        self.special = self.control | {tokens[n] for n in whole if TAG.fullmatch(tokens[n])}
        added = [{"id": n, "content": tokens[n], **_PLAIN} for n in whole if tokens[n]]
        self._tokenizer: Any = tokenizer_from(
            {"version": "1.0", "added_tokens": added, **_model(tokens, info)}
        )

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _model(tokens: list[str], info: Json) -> Json:
    if info.get("tokenizer.ggml.model") == "gpt2":
        split = {"type": "Split", "pattern": {"Regex": _WORDS}, "behavior": "Isolated"}
        steps = [split | {"invert": False}, _BYTE_LEVEL | {"use_regex": False}]
        return {
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "model": {
                "type": "BPE",
                "vocab": {name: token for token, name in enumerate(tokens)},
                "merges": info["tokenizer.ggml.merges"],
            },
        }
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
