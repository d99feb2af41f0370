"""Every setting. Flags, variables, file keys and `--help` all come from this one model."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from thinkcap.core.values import Budget, Count, Limit, Lower, Seconds, Threshold, suggest
from thinkcap.model.families.family import FAMILIES, Family
from thinkcap_backends.embedded.options import DEFAULT_CACHE_RAM

DEFAULT_WRAP_UP = "My time for thinking is up, so I will now give the final answer directly."
DEFAULT_CONFIDENCE = 0.993
DEFAULT_EFFORTS = {
    "minimal": 256,
    "low": 1024,
    "medium": 4096,
    "high": 16_384,
    "xhigh": 65_536,
    "max": None,
}


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return re.findall(r"[^,\s]+", value)
    return value if isinstance(value, list | tuple) else [value]


def _base_url(text: str) -> str:
    url = urlsplit(text if "://" in text else f"http://{text}")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError(f"{text!r} is not an http address such as http://127.0.0.1:8080")
    if url.username or url.query:
        raise ValueError("keep keys out of the address, and pass --upstream-api-key")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v1')}"


def _key(text: str) -> str:
    if not text.strip() or not text.strip().isprintable():
        raise ValueError("a key has to be one line of text")
    return text.strip()


Several = BeforeValidator(_listed)
Key = Annotated[str, AfterValidator(_key)]


def _setting(default: Any, metavar: str, description: str) -> Any:
    return Field(default, title=metavar, description=description)


class Section(BaseModel):
    """A table of settings, whose keys may be in any case and have hyphens."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        tidy: dict[str, Any] = {}
        for key, value in given.items():
            name = key.strip().lower().replace("-", "_")
            if name not in cls.model_fields:
                raise ValueError(f"there is no setting {key!r}{suggest(name, cls.model_fields)}")
            if name in tidy:
                raise ValueError(f"{name} is set twice")
            tidy[name] = value
        return tidy


class ThinkingSettings(Section):
    """These may also be set for one model."""

    budget: Budget = _setting(
        None,
        "N|auto",
        "thinking tokens, for requests that name none; auto: until the model is sure",
    )
    confidence: Threshold | None = _setting(
        None, "X", "end any thought once the model is this sure: 0 to 1, true or false"
    )
    max_budget: Limit = _setting(None, "N", "a ceiling on every request's budget")
    wrap_up: str = _setting(DEFAULT_WRAP_UP, "TEXT", "ends a cut thought; empty for none")
    grace: Count = _setting(0, "N", "tokens allowed past the budget to finish a sentence or line")
    deadline: Seconds | None = _setting(None, "SECONDS", "the longest time spent thinking")
    no_loop: bool = _setting(False, "", "leave repeating thoughts, answers and calls alone")
    family: Annotated[str, Lower] | None = _setting(
        None, "NAME", "the model's family, if it is not detected"
    )


class FamilySettings(Section):
    """The markers of a family that the user defines."""

    start: str = Field(pattern=r"\S")
    end: str = Field(pattern=r"\S")
    header: str = ""
    answer: str = ""
    ignore: tuple[Annotated[str, Field(min_length=1)], ...] = ()


class Settings(ThinkingSettings):
    """Everything that the operator can set."""

    host: str = _setting("127.0.0.1", "HOST", "the address to listen on")
    port: Annotated[Count, Field(le=65_535)] = _setting(8090, "PORT", "the port to listen on")
    upstream: Annotated[tuple[Annotated[str, AfterValidator(_base_url)], ...], Several] = _setting(
        (),
        "URL",
        "a llama-server, vLLM, SGLang, Ollama or llama_cpp.server; may be repeated",
    )
    upstream_api_key: Key | None = _setting(None, "KEY", "sent to upstreams")
    model: str | None = _setting(
        None, "PATH|REPO[:QUANT]", "a GGUF for the embedded engine (default: SmolLM3-3B)"
    )
    ctx_size: Count | None = _setting(
        None, "N", "the context of the embedded engine (default: up to 32768; 0: all) or of Ollama"
    )
    threads: Annotated[Count, Field(ge=1, le=512)] | None = _setting(
        None, "N", "the embedded engine's threads"
    )
    gpu_layers: Limit = _setting(None, "N", "layers to put on the GPU (default: all)")
    cache_ram: Limit = _setting(
        DEFAULT_CACHE_RAM,
        "MIB",
        "the embedded engine's memory for checkpoints and other conversations; -1: no limit",
    )
    tokenizer: str | None = _setting(
        None, "PATH|REPO", "the model's tokenizer, for vLLM, SGLang or llama_cpp.server"
    )
    chat_template: Path | None = _setting(
        None, "FILE", "a Jinja template, for those three or the embedded engine"
    )
    mode: Annotated[Literal["auto", "native"], Lower] = _setting(
        "auto", "auto|native", "native sends every request to the upstream's own chat route"
    )
    api_key: Annotated[tuple[Key, ...], Several] = _setting(
        (), "KEY", "a key that clients must send; may be repeated"
    )
    allow_origin: Annotated[tuple[Annotated[str, Lower], ...], Several] = _setting(
        (), "ORIGIN", "a web origin that may use the proxy, or *; may be repeated"
    )
    allow_host: Annotated[tuple[Annotated[str, Lower], ...], Several] = _setting(
        (), "NAME", "a Host name under which browsers may reach the proxy; may be repeated"
    )
    allow_route: Annotated[tuple[str, ...], Several] = _setting(
        (), "PATH", "a further route of the upstream to pass through; may be repeated"
    )
    shared_context: bool = _setting(
        False, "", "the upstream's slots share one context, even if thinkcap cannot see it"
    )
    slots: Annotated[Count, Field(ge=1)] | None = _setting(
        None, "N", "turns at once on each vLLM, SGLang or Ollama (default: 1024, its own, 1)"
    )
    max_queue: Count = _setting(512, "N", "turns that may wait for a slot")
    stall_timeout: Seconds = _setting(120, "SECONDS", "silence after which an upstream is lost")
    load_timeout: Seconds = _setting(120, "SECONDS", "how long to wait for a model that is loading")
    shutdown_grace: Seconds = _setting(60, "SECONDS", "time for running turns after SIGTERM")
    log_format: Annotated[Literal["json", "console"], Lower] | None = _setting(
        None, "json|console", "(default: console on a terminal)"
    )

    # Only the file has these.
    efforts: dict[Annotated[str, Lower], Budget] = {}
    families: dict[Annotated[str, Lower], FamilySettings] = {}
    models: dict[str, ThinkingSettings] = {}

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.upstream and self.model:
            raise ValueError("pass either --upstream or --model, not both")
        if self.mode == "native" and not self.upstream:
            raise ValueError("--mode native needs an --upstream")
        known = [*FAMILIES, *self.families]
        for family in filter(None, [self.family, *(own.family for own in self.models.values())]):
            if family not in known:
                hint = suggest(family, known) or f"; choose from {', '.join(known)}"
                raise ValueError(f"there is no family {family!r}{hint}")
        for effort in self.efforts:
            if effort not in DEFAULT_EFFORTS:
                raise ValueError(f"there is no effort {effort!r}{suggest(effort, DEFAULT_EFFORTS)}")
        return self

    def sections_for(self, *names: str | None) -> list[ThinkingSettings]:
        """The general settings, then those for each of a model's names."""
        return [
            self,
            *(
                section
                for name in filter(None, names)
                for pattern, section in self.models.items()
                if fnmatchcase(name.lower(), pattern.lower())
            ),
        ]

    def family_for(self, model: str) -> Family | None:
        name = next((own.family for own in self.sections_for(model)[::-1] if own.family), None)
        if name and (own := self.families.get(name)):
            answers = (own.answer,) if own.answer else ()
            return Family(name, own.start, own.end, own.header, answers, own.ignore)
        return FAMILIES[name] if name else None
