"""The tables of the config file: for a model, a family, a key and a preset."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from thinkcap.core.sampling import Sampling
from thinkcap.core.textfile import read_text
from thinkcap.core.values import (
    Budget,
    Count,
    Limit,
    Loops,
    Lower,
    Number,
    Seconds,
    Threshold,
    suggest,
)
from thinkcap_backends.errors import SetupError

DEFAULT_WRAP_UP = "My time for thinking is up, so I will now give the final answer directly."
PRIORITIES = {"low": -1, "normal": 0, "high": 1}


def _key(text: str) -> str:
    if not text.strip() or not text.strip().isprintable():
        raise ValueError("a key has to be one line of text")
    return text.strip()


Key = Annotated[str, AfterValidator(_key)]


def setting(default: Any, metavar: str, description: str) -> Any:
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
    """These may also be set for one model, key or preset."""

    budget: Budget = setting(
        None,
        "N|auto",
        "thinking tokens, for requests that name none; auto: until the thought is done",
    )
    confidence: Threshold | None = setting(
        None, "X", "end any thought once the model is this sure: 0 to 1, true or false"
    )
    auto_limit: Annotated[Count, Field(ge=1)] = setting(
        32_768, "N", "the most thinking tokens under auto"
    )
    audit: Annotated[Number, Field(ge=0, le=1)] = setting(
        0, "SHARE", "of auto's turns, from 0 to 1, that think on past their exit, to measure it"
    )
    max_budget: Limit = setting(None, "N", "a ceiling on every request's budget")
    after_tool_budget: Limit = setting(None, "N", "a ceiling for a request after a tool's result")
    wrap_up: str = setting(DEFAULT_WRAP_UP, "TEXT", "ends a cut thought; empty for none")
    grace: Count = setting(0, "N", "tokens allowed past the budget to finish a sentence or line")
    deadline: Seconds | None = setting(None, "SECONDS", "the longest time spent thinking")
    loop: Loops = setting(
        True, "true|false|all", "cut a thought that repeats itself; all: answers and calls too"
    )
    no_loop: bool = setting(False, "", "the same as --loop false")
    family: Annotated[str, Lower] | None = setting(
        None, "NAME", "the model's family, if it is not detected"
    )

    @model_validator(mode="after")
    def _with_one_word_on_loops(self) -> Self:
        if self.no_loop and self.loop and "loop" in self.model_fields_set:
            raise ValueError("loop and no_loop contradict each other: set only one")
        return self

    @property
    def loops(self) -> Loops | None:
        """What this section says of loops, in either spelling."""
        if "loop" in self.model_fields_set:
            return self.loop
        return not self.no_loop if "no_loop" in self.model_fields_set else None


class FamilySettings(Section):
    """The markers of a family that the user defines."""

    start: str = Field(pattern=r"\S")
    end: str = Field(pattern=r"\S")
    header: str = ""
    answer: str = ""
    ignore: tuple[Annotated[str, Field(min_length=1)], ...] = ()


class _ForAnyModel(ThinkingSettings):
    @field_validator("family")
    @classmethod
    def _refuse(cls, _: str | None) -> None:
        raise ValueError("a family belongs to a model, so set it under [models]")


class KeySettings(_ForAnyModel):
    """One named key, and the terms on which its holder is served."""

    key: Key = Field("", repr=False)
    key_file: str | None = None
    max_running: Annotated[Limit, Field(ge=1)] = None
    priority: Annotated[Literal["high", "normal", "low"], Lower] = "normal"
    admin: bool = False
    share_cache: bool = False

    @model_validator(mode="after")
    def _with_its_key(self, info: ValidationInfo) -> Self:
        """The context is the folder of the config file."""
        if bool(self.key) == bool(self.key_file):
            raise ValueError("give it either key or key_file")
        if not self.key_file:
            return self
        named = os.path.expandvars(self.key_file)
        path = Path(named) if named.startswith("~") else Path(info.context or "", named)
        try:
            return self.model_copy(update={"key": _key(read_text(path))})
        except SetupError as error:
            raise ValueError(error) from None


class PresetSettings(_ForAnyModel, Sampling):
    """A name that clients choose as if it were a model."""

    model: str | None = None
    max_tokens: Annotated[Limit, Field(ge=1)] = None

    @property
    def sampling(self) -> dict[str, Any]:
        return self.model_dump(include=set(Sampling.model_fields), exclude_none=True)
