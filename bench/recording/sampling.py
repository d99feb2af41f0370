"""Chooses tokens as llama.cpp does with SmolLM3's own settings, under thinkcap's grammars."""

import zlib

import llama_cpp
import numpy as np

from thinkcap_backends.engines.embedded import sampler

TEMPERATURE, TOP_P, MIN_P = 0.6, 0.95, 0.05


def choose(logprobs, candidates, seed):
    """`candidates` are in descending order. The same seed always makes the same draw."""
    chances = np.exp(logprobs[candidates] - logprobs[candidates[0]], dtype=float)
    kept = (chances.cumsum() - chances < TOP_P * chances.sum()) & (chances >= MIN_P)
    chances = kept * chances ** (1 / TEMPERATURE)
    draws = np.random.default_rng(zlib.crc32(repr(seed).encode()))
    return int(draws.choice(candidates, p=chances / chances.sum()))


def vocabulary_of(gguf):
    loading = llama_cpp.llama_model_default_params()
    loading.vocab_only = True
    return llama_cpp.llama_model_get_vocab(
        llama_cpp.llama_model_load_from_file(bytes(gguf), loading)
    )


class Grammar:
    def __init__(self, vocabulary, text):
        self._state = llama_cpp.llama_sampler_init_grammar(vocabulary, text.encode(), b"root")

    def allowed(self, following):
        """The likeliest tokens that it allows."""
        return (
            self._filter(following.likeliest) or self._filter(np.argsort(-following.logprobs))[:40]
        )

    def accept(self, token):
        llama_cpp.llama_sampler_accept(self._state, token)

    def _filter(self, tokens):
        candidates = np.zeros(len(tokens), sampler._CANDIDATE)
        candidates["id"] = tokens
        sampler._apply(candidates, self._state)
        return candidates["id"][candidates["logit"] == 0].tolist()
