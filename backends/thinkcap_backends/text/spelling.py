"""How tokenizers spell a token's bytes in their lists of tokens."""

import re

_SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SHIFTED = {256 + n: byte for n, byte in enumerate(b for b in range(256) if b not in _SHOWN)}
_UNSHIFTED = {byte: shifted for shifted, byte in _SHIFTED.items()}
_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")

BYTE_LEVEL_SPACE = "\u0120"
TAG = re.compile(r"(?=.*[A-Za-z|])(?:[<\[\]]|｜).+(?:[>\]\[]|｜)")
"""The shape of a marker. Tokenizers also keep runs of white space whole, and those are none."""


def from_byte_level(name: str) -> bytes:
    """GPT-2's way, with a printable character for each byte."""
    return name.translate(_SHIFTED).encode("latin-1", errors="replace")


def to_byte_level(piece: bytes) -> str:
    return piece.decode("latin-1").translate(_UNSHIFTED)


def from_sentencepiece(name: str) -> bytes:
    if byte := _ONE_BYTE.fullmatch(name):
        return bytes.fromhex(byte[1])
    return name.replace("\u2581", " ").encode()
