"""Ollama's `options`, `think`, `format` and `keep_alive`, in the terms of OpenAI's chat."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from thinkcap.core.values import Count, Integer, Lower, Number
from thinkcap.dialects import thinking
from thinkcap.dialects.sampling import SAMPLING_FIELDS
from thinkcap.dialects.wire import Wire
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import LoadOptions

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = rf"(\d*\.?\d+)({'|'.join(_SECONDS)})"
_PASSED_ON = SAMPLING_FIELDS | thinking.FIELDS | {"stop"}


def _seconds(given: Any) -> Any:
    """Go writes a duration as in `1h30m`."""
    text = str(given).strip().lower()
    if len(text) > 100 or not re.fullmatch(f"[-+]?({_SPAN})+", text):
        return given
    total = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_SPAN, text))
    return -total if text.startswith("-") else total


class _Runner(Wire):
    num_ctx: Count | None = None
    num_batch: Count | None = None
    num_gpu: Integer | None = None
    main_gpu: Count | None = None
    num_thread: Count | None = None
    use_mmap: bool | None = None


class _Options(_Runner):
    model_config = ConfigDict(extra="allow")

    num_predict: Integer = -1


class Body(Wire):
    """The fields that chat and generate share."""

    model: str | None = None
    stream: bool = True
    format: Json | Annotated[Literal["", "json"], Lower] = ""
    options: _Options = _Options()
    keep_alive: Annotated[Number, BeforeValidator(_seconds)] | None = None
    truncate: bool = True
    logprobs: bool = False
    top_logprobs: Annotated[Count, Field(le=20)] = 0

    @property
    def load(self) -> LoadOptions | None:
        runner = self.options.model_dump(include=set(_Runner.model_fields), exclude_none=True)
        if not runner.get("num_ctx"):
            runner.pop("num_ctx", None)
        wanted = LoadOptions(tuple(runner.items()), self.keep_alive)
        return None if wanted == LoadOptions() else wanted

    def translated(self, raw: Json) -> Json:
        """Ollama's own clients send no field that they do not know, so `options` takes ours too."""
        options = self.options.model_extra or {}
        fields = {name: its for name, its in options.items() if name in _PASSED_ON}
        fields |= {
            name: its for name, its in raw.items() if name in thinking.FIELDS and its is not None
        }
        if (think := fields.get("think")) is not None:
            fields["enable_thinking"] = True  # A `think` that says otherwise still wins.
            if re.fullmatch(r"auto|[\d.,]+", str(think).strip().lower()):
                fields["reasoning_budget_tokens"] = fields.pop("think")
        if self.format != "":
            schema = {} if self.format == "json" else self.format
            fields["response_format"] = {"type": "json_schema", "schema": schema, "strict": False}
        if self.options.num_predict > 0:
            fields["max_tokens"] = self.options.num_predict
        return fields | {"model": self.model}
