"""What is stored of a response, and how a later request draws on it.

Items are kept as JSON, which takes a fraction of the memory of objects and joins without parsing.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field

from thinkcap.core.values import Count, Lower
from thinkcap.dialects.wire import Wire, invalid
from thinkcap.store.responses import Stored
from thinkcap_backends.leg import Json


class Storage(Wire):
    """The fields of a request that concern the store."""

    store: bool = True
    background: bool = False
    previous_response_id: str | None = None


def as_stored(response: Json, given: Sequence[bytes]) -> Stored:
    return Stored(encoded(response | {"output": []}), given, list(map(encoded, response["output"])))


def as_sent(stored: Stored) -> Json:
    response: Json = orjson.loads(stored.envelope)
    if stored.runs_elsewhere:
        response |= {"status": "in_progress", "error": None}
    return response | {"output": list(map(orjson.Fragment, stored.made))}


def output_by_id(stored: Stored) -> dict[str, bytes]:
    return {orjson.loads(item)["id"]: item for item in stored.made}


class Page(Wire):
    """The query of a list of input items."""

    after: str | None = None
    limit: Annotated[Count, Field(ge=1, le=100)] = 20
    order: Annotated[Literal["asc", "desc"], Lower] = "desc"


def page_of(given: Sequence[bytes], response_id: str, page: Page) -> Json:
    stem = response_id.removeprefix("resp_")
    items = [_listed(orjson.loads(item), f"in_{stem}_{n}") for n, item in enumerate(given)]
    if page.order == "desc":
        items.reverse()
    if page.after:
        if page.after not in (ids := [item["id"] for item in items]):
            raise invalid("after", "the list has no such item")
        del items[: len(ids) - ids[::-1].index(page.after)]
    data = items[: page.limit]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    more = len(items) > page.limit
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": more}


def encoded(value: Any) -> bytes:
    """orjson's own result holds on to a buffer that may be many times its length."""
    return bytes(memoryview(orjson.dumps(value)))


def reference_in(item: Any) -> str | None:
    """The id of the item that this one stands for. A reference may leave its type out."""
    if not isinstance(item, dict) or not isinstance(item.get("id"), str):
        return None
    bare = not item.get("type") and item.keys() <= {"id", "type"}
    return item["id"] if bare or item.get("type") == "item_reference" else None


def response_with(item_id: str) -> str:
    """An output item's id is its kind, the digits of its response's id, and its index."""
    return "resp_" + item_id.partition("_")[2].partition("_")[0]


def _listed(item: Json, spare_id: str) -> Json:
    """A list has every item in its long form."""
    item = item | {"id": item.get("id") or spare_id, "type": item.get("type") or "message"}
    if item["type"] != "message":
        return item
    item = {"role": "user", "status": "completed"} | item
    if isinstance(text := item.get("content"), str):
        own = {"type": "output_text", "annotations": []}
        part = own if item["role"] == "assistant" else {"type": "input_text"}
        item["content"] = [{**part, "text": text}]
    return item
