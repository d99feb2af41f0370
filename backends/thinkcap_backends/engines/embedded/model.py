"""A GGUF model and its context, loaded through llama.cpp's C interface."""

import ctypes
import os
from contextlib import suppress
from typing import Any

import llama_cpp

from thinkcap_backends.engines.embedded.device import find_device
from thinkcap_backends.engines.embedded.options import BATCH, DEFAULT_CONTEXT, EmbeddedOptions
from thinkcap_backends.engines.embedded.projector import Projector
from thinkcap_backends.errors import SetupError
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat
from thinkcap_backends.text.template import ChatTemplate
from thinkcap_backends.text.vocabulary import fingerprint

llama: Any = llama_cpp  # its annotations do not match what ctypes accepts

_ALL_LAYERS = 0x7FFFFFFF
_LOG_LEVEL_ERROR = 4
_CONTROL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
_SPECIAL = _CONTROL | llama.LLAMA_TOKEN_ATTR_USER_DEFINED

_errors: list[str] = []


def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _LOG_LEVEL_ERROR and len(_errors) < 8:
        _errors.append(text.decode(errors="replace").strip())


_log_callback = llama.llama_log_callback(_keep_errors)
llama.llama_log_set(_log_callback, None)


class LoadedModel:
    """The weights, their vocabulary and template, and the one context that runs them."""

    def __init__(self, options: EmbeddedOptions) -> None:
        llama.llama_backend_init()
        has_gpu, build = llama.llama_supports_gpu_offload(), llama.llama_print_system_info()
        self._device = find_device(build.decode(), has_gpu, options.gpu_layers, _errors)
        self.is_on_a_gpu = bool(has_gpu) and options.gpu_layers != 0
        _errors.clear()  # the driver's complaints must not hide those about the model
        loading = llama.llama_model_default_params()
        loading.n_gpu_layers = _ALL_LAYERS if options.gpu_layers is None else options.gpu_layers
        self.handle = llama.llama_model_load_from_file(os.fsencode(options.path), loading)
        if not self.handle:
            raise SetupError(next(iter(_errors), "llama.cpp cannot read it"))
        self.vocab = llama.llama_model_get_vocab(self.handle)
        self.pieces = self._read_pieces()
        self.ends = frozenset(self._tokens(lambda t: llama.llama_vocab_is_eog(self.vocab, t)))
        self.suppressed = self._read_suppressed()
        self._threads = options.threads or _default_threads()
        self.context = self._new_context(options)
        self.projector = None
        if path := options.projector:
            self.projector = Projector(
                path, self.handle, self._threads, self.is_on_a_gpu, _log_callback
            )

        source = options.template or self.metadata("tokenizer.chat_template")
        if not source:
            raise SetupError("it has no chat template, so pass one with --chat-template")
        self._source = source
        bos, eos = llama.llama_vocab_bos(self.vocab), llama.llama_vocab_eos(self.vocab)
        self._prefix = [bos] if llama.llama_vocab_get_add_bos(self.vocab) and bos >= 0 else []
        self._template = ChatTemplate(source, self._spell(bos), self._spell(eos))
        # Some models carry a second template, for conversations with tools.
        for_tools = None if options.template else self.metadata("tokenizer.chat_template.tool_use")
        self._tool_template = self._template
        if for_tools:
            with suppress(SetupError):  # llama-server also does without a broken one
                self._tool_template = ChatTemplate(for_tools, self._spell(bos), self._spell(eos))

    def describe(self) -> Json:
        def having(attributes: int) -> list[int]:
            return self._tokens(lambda t: llama.llama_vocab_get_attr(self.vocab, t) & attributes)

        size = llama.llama_model_size(self.handle)
        return {
            "fingerprint": fingerprint(self.pieces, self._source, size),
            "pieces": [piece.decode("latin-1") for piece in self.pieces],
            "special": having(_SPECIAL),
            "control": having(_CONTROL),
            "ends": list(self.ends),
            "prefix": self._prefix,
            "pads": self.pieces[self.tokenize("a")[0]].startswith(b" "),
            "template": self._source,
            "context": llama.llama_n_ctx(self.context),
            "device": self._device.name,
            "senses": self.projector.senses if self.projector else [],
            "warning": self._device.warning,
        }

    def metadata(self, key: str) -> str | None:
        length = llama.llama_model_meta_val_str(self.handle, key.encode(), None, 0)
        if length < 0:
            return None
        value = ctypes.create_string_buffer(length + 1)
        llama.llama_model_meta_val_str(self.handle, key.encode(), value, len(value))
        return value.value.decode()

    def render(self, chat: Chat) -> str:
        template = self._tool_template if chat.tools else self._template
        return template.render(chat).removeprefix("".join(map(self._spell, self._prefix)))

    def tokenize(self, text: str, *, special: bool = True) -> list[int]:
        data = text.encode()
        tokens = (llama.llama_token * (2 * len(data) + 1))()  # each fragment may get a space
        count = llama.llama_tokenize(
            self.vocab, data, len(data), tokens, len(tokens), False, special
        )
        return list(tokens[:count])

    def _tokens(self, test: Any) -> list[int]:
        return [token for token, piece in enumerate(self.pieces) if piece and test(token)]

    def _spell(self, token: int) -> str:
        return self.pieces[token].decode(errors="replace") if token >= 0 else ""

    def _read_pieces(self) -> list[bytes]:
        buffer = ctypes.create_string_buffer(4096)
        lengths = (
            llama.llama_token_to_piece(self.vocab, token, buffer, len(buffer), 0, True)
            for token in range(llama.llama_vocab_n_tokens(self.vocab))
        )
        return [ctypes.string_at(buffer, max(length, 0)) for length in lengths]

    def _read_suppressed(self) -> list[int]:
        """The tokens that the model's makers say must never be sampled."""
        count = ctypes.c_int32()
        tokens = llama.llama_vocab_get_suppress_tokens(self.vocab, ctypes.byref(count))
        return [tokens[index] for index in range(count.value)]

    def _new_context(self, options: EmbeddedOptions) -> Any:
        trained = llama.llama_model_n_ctx_train(self.handle)
        settings = llama.llama_context_default_params()
        default = min(trained, DEFAULT_CONTEXT)
        settings.n_ctx = default if options.context is None else options.context
        settings.n_batch = settings.n_ubatch = BATCH
        # Each turn has a sequence and a fork of it, and any one of them may take all the cells.
        settings.n_seq_max = settings.n_outputs_max = 2 * options.slots
        settings.kv_unified = True
        settings.n_threads = settings.n_threads_batch = self._threads
        # With checkpoints to go back to, sliding-window layers need to keep only their window.
        settings.swa_full = options.cache_ram == 0
        _errors.clear()
        context = llama.llama_init_from_model(self.handle, settings)
        if not context:
            cause = f" ({_errors[0]})" if _errors else ""
            raise SetupError(
                f"its context does not fit in memory or its GPU does not start{cause}, so lower "
                "--ctx-size, --slots or --gpu-layers"
            )
        return context


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # On a larger machine half of them are usually second threads or efficiency cores.
    return cores // 2 if cores and cores > 4 else cores or 1
