"""A sandboxed Jinja that behaves like llama.cpp's own, where chat templates can tell them apart."""

import json
import re
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import SandboxedEnvironment

# This pair only marks text for training. Another block keeps its effect on white space.
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


class _Environment(SandboxedEnvironment):
    intercepted_binops = frozenset("+")


def compile_template(source: str, bos: str, eos: str) -> jinja2.Template:
    environment = _Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.loopcontrols", "jinja2.ext.do"],
        undefined=jinja2.ChainableUndefined,
        finalize=_printed,
    )
    environment.binop_table["+"] = _add
    # Jinja's `safe` would escape, as HTML, whatever is added to its result.
    environment.filters |= {"tojson": _to_json, "string": _spelt, "safe": lambda value: value}
    environment.globals |= {
        "raise_exception": _refuse,
        "strftime_now": lambda pattern: datetime.now().strftime(pattern),
        "bos_token": bos,
        "eos_token": eos,
    }
    return environment.from_string(_GENERATION_TAG.sub(_plain_block, source))


def _printed(value: Any) -> Any:
    """What `{{ value }}` gives: the items of a list, and nothing for an object or for none."""
    if isinstance(value, list | tuple):
        return "".join(str(_printed(item)) for item in value)
    if isinstance(value, float):  # six decimals at most, and one at least
        return re.sub(r"(?<=\d)0+$", "", f"{value:f}")
    return "" if value is None or isinstance(value, dict) else value


def _add(left: Any, right: Any) -> Any:
    """Numbers and lists can be added to a text, and a missing value adds nothing.

    An object stays an error, which is how a template shows that it wants arguments as text.
    """
    has_object = isinstance(left, dict) or isinstance(right, dict)
    if has_object or isinstance(left, str) == isinstance(right, str):
        return left + right
    return "".join("" if side is None else _spelt(side) for side in (left, right))


def _spelt(value: Any) -> str:
    """Like Python's `str`, but for the quoting of texts inside lists and objects."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_quoted(k)}: {_quoted(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_quoted, value)) + "]"
    return str(value)


def _quoted(value: Any) -> str:
    if not isinstance(value, str):
        return _spelt(value)
    return _to_json(value) if "'" in value else f"'{value}'"


def _plain_block(tag: re.Match[str]) -> str:
    return f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}"


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
