"""Kimi's tokenizer, which comes as ranked pieces and a program that we do not run."""

import base64
from pathlib import Path

from thinkcap_backends.leg import Json
from thinkcap_backends.text.byte_pairs import added_token, byte_pairs
from thinkcap_backends.text.spelling import to_byte_level

FILE = "tiktoken.model"
_UPPER, _LOWER = (
    rf"[{case}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for case in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
)
_WORD = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}%s{_LOWER}%s(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
# The file does not say how a text is split. If this is wrong for a model, its server shows that.
WORDS = "|".join(
    [
        *(r"\p{Han}+", _WORD % ("*", "+"), _WORD % ("+", "*"), r"\p{N}{1,3}"),
        *(r" ?[^\s\p{L}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"),
    ]
)


def description(path: Path, settings: Json) -> Json:
    """`settings` is the model's `tokenizer_config.json`, which has the special tokens."""
    lines = (line.split() for line in path.read_bytes().splitlines() if line)
    ranks = {to_byte_level(base64.b64decode(piece)): int(rank) for piece, rank in lines}
    # tiktoken joins whichever two neighbours make the piece of the lowest rank.
    merges = [
        [piece[:cut], piece[cut:]]
        for piece in sorted(ranks, key=ranks.__getitem__)
        for cut in range(1, len(piece))
        if piece[:cut] in ranks and piece[cut:] in ranks
    ]
    added = [
        added_token(int(token), entry["content"], special=entry.get("special", False))
        for token, entry in settings.get("added_tokens_decoder", {}).items()
    ]
    whole = byte_pairs(ranks | {entry["content"]: entry["id"] for entry in added}, merges, WORDS)
    return {"version": "1.0", "added_tokens": added, **whole}
