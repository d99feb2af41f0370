"""llama.cpp's sampler chain for one leg, with llama-server's fields, order and defaults."""

import ctypes
import math
from typing import Any

import numpy as np

from thinkcap_backends.engines.embedded.model import LoadedModel, llama
from thinkcap_backends.errors import Rejected
from thinkcap_backends.leg import Json, Leg

_DEFAULTS: Json = {
    "seed": llama.LLAMA_DEFAULT_SEED,
    "temperature": 0.8,
    "dynatemp_range": 0.0,
    "dynatemp_exponent": 1.0,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "typical_p": 1.0,
    "top_n_sigma": -1.0,
    "xtc_probability": 0.0,
    "xtc_threshold": 0.1,
    "min_keep": 0,
    "repeat_last_n": 64,
    "repeat_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "dry_multiplier": 0.0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": -1,
    "dry_sequence_breakers": ["\n", ":", '"', "*"],
    "mirostat": 0,
    "mirostat_tau": 5.0,
    "mirostat_eta": 0.1,
    "adaptive_target": -1.0,
    "adaptive_decay": 0.9,
    "samplers": "edskypmxt",
}
_LETTERS = {
    "e": "penalties",
    "d": "dry",
    "s": "top_n_sigma",
    "k": "top_k",
    "y": "typ_p",
    "p": "top_p",
    "m": "min_p",
    "x": "xtc",
    "t": "temperature",
    "a": "adaptive_p",
}
_ADVISED = {"temperature": "temp", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class Sampler:
    """Chooses the tokens of one leg."""

    def __init__(self, model: LoadedModel, leg: Leg) -> None:
        self._model = model
        self._size = len(model.pieces)
        self._history = leg.ids
        self._fields = _DEFAULTS | _advised_by(model) | dict(leg.sampling)
        self.alternatives: int = self._fields.get("n_probs", 0)
        self._grammar = None
        if leg.grammar is not None:
            self._grammar = llama.llama_sampler_init_grammar(
                model.vocab, leg.grammar.encode(), b"root"
            )
            if not self._grammar:
                raise Rejected("the engine cannot compile this grammar", param="grammar")
        self._chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        for stage in self._stages():
            llama.llama_sampler_chain_add(self._chain, stage)

    def close(self) -> None:
        llama.llama_sampler_free(self._chain)
        if self._grammar:
            llama.llama_sampler_free(self._grammar)

    def sample(self, row: int) -> int:
        """`row` is the place of the last id in the batch that has just been decoded."""
        if self._grammar is None:
            return int(llama.llama_sampler_sample(self._chain, self._model.context, row))
        # Checking a whole vocabulary against a grammar is slow, so try the free choice first.
        token = self._choose(row, self._chain)
        trial = np.array([(token, 1, 0)], _CANDIDATE)
        _apply(trial, self._grammar)
        if trial["logit"][0] == -math.inf:
            token = self._choose(row, self._grammar, self._chain)
        llama.llama_sampler_accept(self._grammar, token)
        llama.llama_sampler_accept(self._chain, token)
        return token

    def describe(self, token: int, row: int) -> Json:
        """The log probabilities of the token just sampled and of its best alternatives."""
        logits = self._logits(row)
        logprobs = logits - np.logaddexp.reduce(logits, dtype=np.float64)
        count = min(self.alternatives, self._size)
        best = sorted(np.argpartition(logits, -count)[-count:], key=lambda t: -logits[t])

        def entry(token: int) -> Json:
            piece = self._model.pieces[token]
            text = piece.decode(errors="ignore")
            logprob = float(logprobs[token])
            return {"id": token, "token": text, "bytes": list(piece), "logprob": logprob}

        return entry(token) | {"top_logprobs": [entry(int(other)) for other in best]}

    def _logits(self, row: int) -> Any:
        pointer = llama.llama_get_logits_ith(self._model.context, row)
        return np.ctypeslib.as_array(pointer, (self._size,))

    def _choose(self, row: int, *samplers: Any) -> int:
        candidates = np.zeros(self._size, _CANDIDATE)
        candidates["id"], candidates["logit"] = np.arange(self._size), self._logits(row)
        array = _apply(candidates, *samplers)
        return int(array.data[array.selected].id)

    def _stages(self) -> list[Any]:
        fields, stages = self._fields, self._biases()
        seed = fields["seed"]
        if fields["mirostat"]:
            targets = seed, fields["mirostat_tau"], fields["mirostat_eta"]
            stages.append(llama.llama_sampler_init_temp(fields["temperature"]))
            if fields["mirostat"] == 1:
                return [*stages, llama.llama_sampler_init_mirostat(self._size, *targets, 100)]
            return [*stages, llama.llama_sampler_init_mirostat_v2(*targets)]
        order = fields["samplers"]
        names = [_LETTERS.get(letter, letter) for letter in order]
        if self._is_greedy(names):  # the filters would sort the vocabulary only to keep its best
            memories = (self._stage(name) for name in names if name in ("penalties", "dry"))
            return [*stages, *filter(None, memories), llama.llama_sampler_init_greedy()]
        stages += [stage for name in names if name != "adaptive_p" and (stage := self._stage(name))]
        if "adaptive_p" in names:
            targets = fields["adaptive_target"], fields["adaptive_decay"], seed
            return [*stages, llama.llama_sampler_init_adaptive_p(*targets)]
        return [*stages, llama.llama_sampler_init_dist(seed)]

    def _is_greedy(self, names: list[str]) -> bool:
        fields = self._fields
        may_drop_the_best = fields["xtc_probability"] or fields["typical_p"] < 1
        cold = fields["temperature"] <= 0 and not fields["dynatemp_range"]
        return cold and not may_drop_the_best and names[-1:] == ["temperature"]

    def _stage(self, name: str) -> Any:
        fields, keep = self._fields, self._fields["min_keep"]
        match name:
            case "penalties":
                return self._penalties()
            case "dry":
                return self._dry()
            case "top_k" | "top_n_sigma":
                return getattr(llama, f"llama_sampler_init_{name}")(fields[name])
            case "top_p" | "min_p":
                return getattr(llama, f"llama_sampler_init_{name}")(fields[name], keep)
            case "typ_p":
                return llama.llama_sampler_init_typical(fields["typical_p"], keep)
            case "xtc":
                odds = fields["xtc_probability"], fields["xtc_threshold"]
                return llama.llama_sampler_init_xtc(*odds, keep, fields["seed"])
            case "temperature":
                spread = fields["dynatemp_range"], fields["dynatemp_exponent"]
                return llama.llama_sampler_init_temp_ext(fields["temperature"], *spread)
        known = ", ".join(_LETTERS.values())
        raise Rejected(f"samplers: there is no {name!r}; choose from {known}", param="samplers")

    def _penalties(self) -> Any:
        weights = [self._fields[f"{kind}_penalty"] for kind in ("repeat", "frequency", "presence")]
        if weights == [1, 0, 0]:
            return None
        window = self._window("repeat_last_n")
        return self._reminded(
            llama.llama_sampler_init_penalties(self._size, window, *weights), window
        )

    def _dry(self) -> Any:
        fields = self._fields
        if not fields["dry_multiplier"]:
            return None
        window = self._window("dry_penalty_last_n")
        breakers = [breaker.encode() for breaker in fields["dry_sequence_breakers"]]
        stage = llama.llama_sampler_init_dry(
            self._model.vocab,
            *(fields["dry_multiplier"], fields["dry_base"], fields["dry_allowed_length"], window),
            *((ctypes.c_char_p * len(breakers))(*breakers), len(breakers)),
        )
        return self._reminded(stage, window)

    def _window(self, field: str) -> int:
        context: int = llama.llama_n_ctx(self._model.context)
        return context if self._fields[field] < 0 else min(self._fields[field], context)

    def _reminded(self, stage: Any, window: int) -> Any:
        """A new sampler knows nothing of earlier legs, so show it their tokens."""
        for token in self._history[max(len(self._history) - window, 0) :]:
            if token >= 0:  # A medium's ids are no tokens.
                llama.llama_sampler_accept(stage, token)
        return stage

    def _biases(self) -> list[Any]:
        model, pairs = self._model, list(self._fields.get("logit_bias", ()))
        pairs += [(token, False) for token in model.suppressed]
        if self._fields.get("ignore_eos") and self._grammar is None:
            pairs += [(token, False) for token in model.ends]
        biases = [
            llama.llama_logit_bias(token, -math.inf if bias is False else bias)
            for key, bias in pairs
            for token in (model.tokenize(key, special=False) if isinstance(key, str) else [key])
            if 0 <= token < self._size
        ]
        if not biases:
            return []
        array = (llama.llama_logit_bias * len(biases))(*biases)
        return [llama.llama_sampler_init_logit_bias(self._size, len(biases), array)]


def _advised_by(model: LoadedModel) -> Json:
    """The settings that the model's makers stored in the file."""
    stored = {name: model.metadata(f"general.sampling.{key}") for name, key in _ADVISED.items()}
    return {name: type(_DEFAULTS[name])(float(value)) for name, value in stored.items() if value}


def _apply(candidates: Any, *samplers: Any) -> Any:
    data = candidates.ctypes.data_as(llama.llama_token_data_p)
    array = llama.llama_token_data_array(data, len(candidates), -1, False)
    for sampler in samplers:
        llama.llama_sampler_apply(sampler, ctypes.byref(array))
    return array
