"""Asks llama.cpp itself what a grammar allows."""

import ctypes
import random

import llama_cpp as llama


class Judge:
    """`path` is a puppet, whose first 256 tokens are the bytes."""

    def __init__(self, path):
        self._model = llama.Llama(str(path), vocab_only=True, verbose=False)
        self._vocab = llama.llama_model_get_vocab(self._model.model)
        self._end = self._model.token_eos()

    def compiles(self, grammar):
        sampler = llama.llama_sampler_init_grammar(self._vocab, grammar.encode(), b"root")
        if sampler:
            llama.llama_sampler_free(sampler)
        return bool(sampler)

    def accepts(self, grammar, text):
        tokens = self._model.tokenize(text.encode(), add_bos=False, special=True)
        sampler = self._sampler(grammar)
        try:
            for token in tokens:
                if not self._allowed(sampler, [token]):
                    return False
                llama.llama_sampler_accept(sampler, token)
            return bool(self._allowed(sampler, [self._end]))
        finally:
            llama.llama_sampler_free(sampler)

    def invent(self, grammar, seed):
        """A random text of the grammar, with a taste for closing what it has opened."""
        choose, sampler, made = random.Random(seed), self._sampler(grammar), []
        try:
            while True:
                allowed = self._allowed(sampler, [*range(9, 127), self._end])
                closers = [token for token in allowed if token == self._end or token in b'"]}']
                token = choose.choice(closers if closers and choose.random() < 0.3 else allowed)
                if token == self._end:
                    return bytes(made).decode()
                made.append(token)
                llama.llama_sampler_accept(sampler, token)
        finally:
            llama.llama_sampler_free(sampler)

    def _sampler(self, grammar):
        sampler = llama.llama_sampler_init_grammar(self._vocab, grammar.encode(), b"root")
        assert sampler, f"llama.cpp cannot compile:\n{grammar}"
        return sampler

    def _allowed(self, sampler, tokens):
        data = (llama.llama_token_data * len(tokens))(*((token, 0, 0) for token in tokens))
        array = llama.llama_token_data_array(data, len(tokens), -1, False)
        llama.llama_sampler_apply(sampler, ctypes.byref(array))
        return [candidate.id for candidate in data if candidate.logit == 0]
