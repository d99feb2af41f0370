"""Numbers and names as people write them, in a request or in the settings."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError

_LARGEST = 2**31 - 1
_GROUPED = re.compile(r"\d{1,3}(,\d{3})+")


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number, not true or false")
    if isinstance(value, str) and _GROUPED.fullmatch(value.strip()):
        return value.replace(",", "")
    return value


def _none_for_no_limit(value: Any) -> Any:
    word = str(value).strip().lower()
    return None if word in ("-1", "-1.0", "none", "null", "unlimited", "all") else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _number_or_word(number: Any, words: dict[str, Any]) -> PlainValidator:
    """Unlike a union, it leaves a wrong value with the number's own message."""
    adapter = TypeAdapter(number)

    def validate(value: Any) -> Any:
        word = str(value).strip().lower()
        return words[word] if word in words else adapter.validate_python(value)

    return PlainValidator(validate)


def _loops(value: Any) -> Any:
    word = str(value).strip().lower()
    try:
        return word if word == "all" else TypeAdapter(bool).validate_python(word)
    except ValidationError:
        raise ValueError("it should be true, false or all") from None


Numeric = BeforeValidator(_no_boolean)
Lower = BeforeValidator(_lower)
Integer = Annotated[int, Field(ge=-_LARGEST, le=_LARGEST), Numeric]
Number = Annotated[float, Field(allow_inf_nan=False), Numeric]
Count = Annotated[int, Field(ge=0, le=_LARGEST), Numeric]
Limit = Annotated[Count | None, BeforeValidator(_none_for_no_limit)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), Numeric]
Budget = Annotated[int | Literal["auto"] | None, _number_or_word(Limit, {"auto": "auto"})]
_SWITCH = {"true": True, "on": True, "false": False, "off": False}
Loops = Annotated[bool | Literal["all"], PlainValidator(_loops)]
Threshold = Annotated[float | bool, _number_or_word(Annotated[Number, Field(ge=0, le=1)], _SWITCH)]


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f"; did you mean {close[0]!r}?" if close else ""


def first_problem(error: ValidationError) -> tuple[str, str]:
    """Where the first mistake is, such as `messages[0].role`, and what it is."""
    # Of the branches of a union, the one that got furthest is the one that was meant.
    problems = error.errors(include_url=False)
    same_field = (p for p in problems if p["loc"][:1] == problems[0]["loc"][:1])
    problem = max(same_field, key=lambda p: len(p["loc"]))
    steps = [
        f"[{step}]" if isinstance(step, int) else f".{step}"
        for step in problem["loc"]
        if not re.fullmatch(
            r"str|int|bool|float|constrained-\w+|.*\[.*\]|[A-Z][a-z]+\w*", str(step)
        )
    ]
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    message = re.sub(r"a valid dictionary( or instance of \w+)?", "an object", message)
    return "".join(steps).lstrip("."), message[0].lower() + message[1:]
