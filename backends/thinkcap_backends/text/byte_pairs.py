"""Describes a byte-level BPE tokenizer as a `tokenizer.json` would, for models that have none."""

from collections.abc import Mapping, Sequence

from thinkcap_backends.leg import Json

_BYTE_LEVEL = {"type": "ByteLevel"} | dict.fromkeys(
    ("add_prefix_space", "trim_offsets", "use_regex"), False
)
_AS_IT_IS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)


def byte_pairs(ids: Mapping[str, int], merges: Sequence[object], words: str) -> Json:
    """`words` is the pattern that splits a text before anything is merged.

    A word that is a token is taken whole, as tiktoken and Ollama take it.
    """
    split = {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, _BYTE_LEVEL]},
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": True},
    }


def added_token(token: int, text: str, *, special: bool = False) -> Json:
    return {"id": token, "content": text, "special": special, **_AS_IT_IS}
