"""The sampling fields that a request or a preset may set, under llama.cpp's names."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from thinkcap.core.values import Count, Integer, Number

Bias = Annotated[Number | Literal[False], Field(union_mode="left_to_right")]
_FAIL_FAST = Field(fail_fast=True)
_Texts = Annotated[list[str], _FAIL_FAST]


class Sampling(BaseModel):
    """They are checked here, so that every engine takes and refuses the same."""

    model_config = ConfigDict(defer_build=True)

    temperature: Number | None = None
    dynatemp_range: Number | None = None
    dynatemp_exponent: Number | None = None
    top_k: Integer | None = None
    top_p: Number | None = None
    min_p: Number | None = None
    typical_p: Number | None = None
    top_n_sigma: Number | None = None
    xtc_probability: Number | None = None
    xtc_threshold: Number | None = None
    min_keep: Count | None = None
    repeat_last_n: Integer | None = None
    repeat_penalty: Annotated[Number, Field(gt=0)] | None = None
    presence_penalty: Number | None = None
    frequency_penalty: Number | None = None
    dry_multiplier: Number | None = None
    dry_base: Number | None = None
    dry_allowed_length: Count | None = None
    dry_penalty_last_n: Integer | None = None
    dry_sequence_breakers: _Texts | None = None
    mirostat: Annotated[Count, Field(le=2)] | None = None
    mirostat_tau: Number | None = None
    mirostat_eta: Number | None = None
    adaptive_target: Number | None = None
    adaptive_decay: Number | None = None
    samplers: _Texts | str | None = None
    ignore_eos: bool | None = None
    logit_bias: dict[str, Bias] | Annotated[list[tuple[int | str, Bias]], _FAIL_FAST] | None = None
