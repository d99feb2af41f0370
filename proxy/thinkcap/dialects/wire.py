"""Reads a request's body, and says which field is wrong if one is."""

import asyncio
import codecs
import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import orjson
from aiohttp import web
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from thinkcap.core.jsontext import mended
from thinkcap.core.values import Limit, first_problem
from thinkcap.dialects import limits
from thinkcap.dialects.errors import BodyTooLarge, TooSlow
from thinkcap_backends.errors import Rejected
from thinkcap_backends.leg import Json

MOST_BYTES = 32 << 20
SILENCE_SECONDS = 30
MOST_CHOICES = 32
MOST_STOPS = 64
LONGEST_STOP = 1024


class Wire(BaseModel):
    """Part of a request. A null is the same as leaving a field out."""

    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


def _stop_list(value: Any) -> Any:
    listed = [value] if isinstance(value, str) else value
    return [stop for stop in listed if stop != ""] if isinstance(listed, list) else listed


def _text_parts(value: Any) -> Any:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


Stops = Annotated[
    tuple[Annotated[str, Field(max_length=LONGEST_STOP)], ...],
    Field(max_length=MOST_STOPS, fail_fast=True),
    BeforeValidator(_stop_list),
]
MaxTokens = Annotated[Limit, Field(ge=1)]
TextAsParts = BeforeValidator(_text_parts)
FAIL_FAST = Field(fail_fast=True)
"""For a list that may be long. An error for each of its items would take seconds to collect."""

W = TypeVar("W", bound=Wire)


def validate(model: type[W], body: Any) -> W:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise invalid(*first_problem(error)) from None


def invalid(field: str, problem: str) -> Rejected:
    return Rejected(f"{field}: {problem}" if field else problem, param=field or None)


async def read_bytes(http: web.Request, claim: Callable[[int], None]) -> bytes:
    """`claim` is told how many bytes have come so far, and raises if there is no room for them."""
    refusal = BodyTooLarge(f"the request is larger than {MOST_BYTES >> 20} MiB")
    if (http.content_length or 0) > MOST_BYTES:
        raise refusal
    body = bytearray()
    try:
        while not http.content.at_eof():
            async with asyncio.timeout(SILENCE_SECONDS):
                body += await http.content.readany()
            if len(body) > MOST_BYTES:
                raise refusal
            claim(len(body))
    except TimeoutError:
        raise TooSlow(f"the rest of the body did not come within {SILENCE_SECONDS} s") from None
    except web.RequestPayloadError:
        raise Rejected("the body does not match its Content-Encoding or its length") from None
    return bytes(body)


def parse_json(data: bytes) -> Json:
    data = data.removeprefix(codecs.BOM_UTF8)
    limits.check_bytes(data)
    try:
        body = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        body = _reparse(data, error)
    if not isinstance(body, dict):
        raise Rejected("the body should be a JSON object")
    limits.check_shape(body)
    return body


def _reparse(data: bytes, error: orjson.JSONDecodeError) -> Any:
    """JavaScript clients cut strings in the middle of an emoji, which leaves half a pair."""
    try:
        if "surrogate" in error.msg:
            return orjson.loads(mended(json.dumps(json.loads(data), ensure_ascii=False)))
    except (ValueError, RecursionError):
        pass
    raise Rejected(f"the body is not valid JSON: {error}")
