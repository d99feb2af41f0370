"""Special tokens in a grammar, which tell a real marker from one that is only spelt out."""

import re
from collections.abc import Mapping

from thinkcap_backends.grammar.gbnf.notation import literal

_LITERAL_OR_CLASS = re.compile(r'"(?:[^"\\]|\\.)*+"|\[(?:[^\]\\]|\\.)*+\]')


def marker(text: str, special: Mapping[str, int]) -> str:
    """`text`, with each special token in it as that very token."""
    parts = filter(None, _parts(text, special))
    return " ".join(f"<[{special[p]}]>" if p in special else literal(p) for p in parts) or '""'


def also_by_name(grammar: str, markers: str, special: Mapping[str, int]) -> str:
    """Let the special tokens in `markers` stand for their text, and for any negated class.

    Once a grammar names a token, llama.cpp no longer matches it to characters. Without this, a
    string could not quote such a marker, and a second call could not open with it.
    """
    rules = {
        literal(part)[1:-1]: f"<[{special[part]}]>"
        for part in _parts(markers, special)
        if part in special
    }

    def widened(found: re.Match[str]) -> str:
        item = found[0]
        if item.startswith("[^"):
            return f"({item} | {' | '.join(rules.values())})"
        if item.startswith("[") or not any(text in item for text in rules):
            return item
        parts = filter(None, _parts(item[1:-1], rules))
        each = (f'("{part}" | {rules[part]})' if part in rules else f'"{part}"' for part in parts)
        return f"({' '.join(each)})"

    return _LITERAL_OR_CLASS.sub(widened, grammar) if rules else grammar


def _parts(text: str, spellings: Mapping[str, object]) -> list[str]:
    inside = sorted((each for each in spellings if each in text), key=len, reverse=True)
    return re.split(f"({'|'.join(map(re.escape, inside))})", text) if inside else [text]
