"""Every setting. Flags, variables, file keys and `--help` all come from this one model."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from thinkcap.config.sections import (
    FamilySettings,
    Key,
    KeySettings,
    PresetSettings,
    ThinkingSettings,
    setting,
)
from thinkcap.core.values import Budget, Count, Limit, Lower, Number, Seconds, suggest
from thinkcap.model.families.family import FAMILIES, Family
from thinkcap_backends.engines.embedded.options import DEFAULT_CACHE_RAM, MOST_SLOTS

_ROUTE = re.compile(r"(/v1(/chat/completions)?)?/*$")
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


def base_url(text: str) -> str:
    url = urlsplit(text if "://" in text else f"http://{text}")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError(f"{text!r} is not an http address such as http://127.0.0.1:8080")
    if url.username or url.query:
        raise ValueError("keep keys out of the address, and pass --upstream-api-key")
    return f"{url.scheme}://{url.netloc}{_ROUTE.sub('', url.path)}"


def _name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("a name has to be one line of text")
    return text.strip()


Several = BeforeValidator(_listed)
_Name = Annotated[str, AfterValidator(_name)]


class Settings(ThinkingSettings):
    """Everything that the operator can set."""

    host: str = setting("127.0.0.1", "HOST", "the address to listen on")
    port: Annotated[Count, Field(le=65_535)] = setting(8090, "PORT", "the port to listen on")
    upstream: Annotated[tuple[Annotated[str, AfterValidator(base_url)], ...], Several] = setting(
        (),
        "URL",
        "a llama-server, vLLM, SGLang, Ollama or llama_cpp.server; may be repeated",
    )
    upstream_api_key: Key | None = setting(None, "KEY", "sent to upstreams")
    model: str | None = setting(
        None, "PATH|REPO[:QUANT]", "a GGUF for the embedded engine (default: SmolLM3-3B)"
    )
    mmproj: str | None = setting(
        None, "FILE|none", "its projector, for images and sounds (default: its repository's own)"
    )
    ctx_size: Count | None = setting(
        None, "N", "the context of the embedded engine (default: up to 32768; 0: all) or of Ollama"
    )
    threads: Annotated[Count, Field(ge=1, le=512)] | None = setting(
        None, "N", "the embedded engine's threads"
    )
    gpu_layers: Limit = setting(None, "N", "layers to put on the GPU (default: all)")
    cache_ram: Limit = setting(
        DEFAULT_CACHE_RAM,
        "MIB",
        "the embedded engine's memory for checkpoints and other conversations; -1: no limit",
    )
    tokenizer: str | None = setting(
        None, "PATH|REPO", "the model's tokenizer, for vLLM, SGLang or llama_cpp.server"
    )
    chat_template: Path | None = setting(
        None, "FILE", "a Jinja template, for those three or the embedded engine"
    )
    mode: Annotated[Literal["auto", "native"], Lower] = setting(
        "auto", "auto|native", "native sends every request to the upstream's own chat route"
    )
    api_key: Annotated[tuple[Key, ...], Several] = setting(
        (), "KEY", "a key that clients must send; may be repeated"
    )
    allow_origin: Annotated[tuple[Annotated[str, Lower], ...], Several] = setting(
        (), "ORIGIN", "a web origin that may use the proxy, or *; may be repeated"
    )
    allow_host: Annotated[tuple[Annotated[str, Lower], ...], Several] = setting(
        (), "NAME", "a Host name under which browsers may reach the proxy; may be repeated"
    )
    allow_route: Annotated[tuple[str, ...], Several] = setting(
        (), "PATH", "a further route of the upstream to pass through; may be repeated"
    )
    shared_context: bool = setting(
        False, "", "the upstream's slots share one context, even if thinkcap cannot see it"
    )
    slots: Annotated[Count, Field(ge=1)] | None = setting(
        None, "N", "turns at once (default: embedded 4, vLLM 1024, SGLang its own, Ollama 1)"
    )
    max_queue: Count = setting(512, "N", "turns of each key that may wait for a slot")
    max_wait: Seconds | None = setting(
        None, "SECONDS", "once a turn has waited this long, the longest thought is made to answer"
    )
    keep_seconds: Annotated[Number, Field(ge=0)] = setting(
        3600,
        "SECONDS",
        "how long streams and abandoned thoughts are kept, and stored Responses if this is given, "
        "which otherwise last 30 days; 0: never",
    )
    keep_mb: Annotated[Number, Field(ge=0)] = setting(
        64, "MB", "the room for the same; stored Responses otherwise have 1 GiB"
    )
    state: str | None = setting(
        None,
        "DIR|none",
        "for stored Responses and the record of turns (default: ~/.local/state/thinkcap)",
    )
    stall_timeout: Seconds = setting(120, "SECONDS", "silence after which an upstream is lost")
    load_timeout: Seconds = setting(120, "SECONDS", "how long to wait for a model that is loading")
    shutdown_grace: Seconds = setting(60, "SECONDS", "time for running turns after SIGTERM")
    log_format: Annotated[Literal["json", "console"], Lower] | None = setting(
        None, "json|console", "(default: console on a terminal)"
    )

    # Only the file has these.
    efforts: dict[Annotated[str, Lower], Budget] = Field(default_factory=dict)
    families: dict[Annotated[str, Lower], FamilySettings] = Field(default_factory=dict)
    models: dict[str, ThinkingSettings] = Field(default_factory=dict)
    keys: dict[_Name, KeySettings] = Field(default_factory=dict)
    presets: dict[_Name, PresetSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.upstream and self.model:
            raise ValueError("pass either --upstream or --model, not both")
        if self.mode == "native" and not self.upstream:
            raise ValueError("--mode native needs an --upstream")
        if not self.upstream and (self.slots or 0) > MOST_SLOTS:
            raise ValueError(f"the embedded engine has at most {MOST_SLOTS} --slots")
        known = [*FAMILIES, *self.families]
        for family in filter(None, [self.family, *(own.family for own in self.models.values())]):
            if family not in known:
                hint = suggest(family, known) or f"; choose from {', '.join(known)}"
                raise ValueError(f"there is no family {family!r}{hint}")
        for effort in self.efforts:
            if effort not in DEFAULT_EFFORTS:
                raise ValueError(f"there is no effort {effort!r}{suggest(effort, DEFAULT_EFFORTS)}")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        holders = dict.fromkeys(self.api_key, "--api-key")
        for name, own in self.keys.items():
            if re.fullmatch(r"key \d+", name):
                raise ValueError(f"a name such as {name!r} stands for an --api-key: choose another")
            if own.key in holders:
                raise ValueError(f"keys.{name} has the same key as {holders[own.key]}")
            holders[own.key] = f"keys.{name}"
        if len(set(map(str.lower, self.presets))) < len(self.presets):
            raise ValueError("two presets differ only in letter case")
        return self

    @property
    def needs_a_key(self) -> bool:
        return bool(self.api_key or self.keys)

    def preset_named(self, model: str | None) -> str | None:
        """Its name as the file spells it."""
        asked = (model or "").strip().lower()
        return next((name for name in self.presets if name.lower() == asked), None)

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
