"""SmolLM3-3B with 8-bit weights and activations, in one large batch whose branches share a cache.

A recording is hundreds of thoughts with thousands of side branches. On a CPU with AVX-512 VNNI,
this makes it several times as fast as llama.cpp does.
"""

import asyncio
import ctypes
import mmap
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn.functional import rms_norm

LAYERS, WIDTH, INNER, HEADS, KV_HEADS, HEAD, BLOCK = 36, 2048, 11008, 16, 4, 128, 16
FREQUENCIES = 5e6 ** -(torch.arange(0, HEAD, 2) / HEAD)
CANDIDATES = 40


def compile_kernels():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-ffast-math", "-march=native", "-mprefer-vector-width=512", "-fopenmp"]
        source, library = Path(__file__).with_name("kernels.c"), f"{folder}/kernels.so"
        subprocess.run(["cc", *flags, "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(library)


KERNELS = compile_kernels()


def call(kernel, *arguments):
    kernel(*(ctypes.c_long(a.data_ptr() if torch.is_tensor(a) else a) for a in arguments))


def quantize(values):
    quantized, scales = torch.empty(values.shape, dtype=torch.uint8), torch.empty(len(values), 1)
    call(KERNELS.quantize, *values.shape, values.stride(0), values, quantized, scales)
    return quantized, scales


class Linear:
    """Returns its result and, apart, the scale of each row."""

    def __init__(self, *weights, norm=1):
        quantized, scales = quantize(torch.cat(weights).float().mul_(norm))
        signed = (quantized ^ 128).view(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(signed, None)
        self._scales, self._zeros = scales[:, 0], torch.zeros(len(scales), dtype=torch.long)
        self._bias = -128 * signed.sum(1, dtype=torch.int32) * self._scales

    def __call__(self, values):
        quantized, scales = quantize(values)
        weights = self._packed, self._scales, self._zeros, self._bias
        plain_floats = 1.0, 0, torch.float32, "none", [], ""
        return torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, 0, *weights, *plain_floats
        ), scales


class Branch:
    """Up to `room` tokens that follow the first `at` of a parent's own. Three can be in a line."""

    def __init__(self, room, parent=None, at=0):
        self.ids, self.room = [], room
        self.line = [*parent.line, (parent, at)] if parent else []
        shape = LAYERS * KV_HEADS, -(-room // BLOCK), 2 * BLOCK * HEAD
        pages = mmap.mmap(-1, 2 * int(np.prod(shape)), flags=mmap.MAP_PRIVATE)
        self.cache = np.frombuffer(pages, np.float16).reshape(shape)

    @property
    def used(self):
        return self.cache[:, : -(-len(self.ids) // BLOCK)]

    def append(self, token):
        """Return what the kernel needs to know of the token's row."""
        assert len(self.ids) < self.room
        self.ids.append(token)
        line = [*self.line, (self, len(self.ids))]
        runs = [
            (branch.cache.ctypes.data, branch.cache.shape[1], length) for branch, length in line
        ]
        return [(0, 0, 0)] * (3 - len(runs)) + runs


@dataclass
class Next:
    """What the model would write next."""

    logprobs: np.ndarray
    likeliest: list[int]


class Model:
    def __init__(self, folder):
        weights = {}
        for path in folder.glob("*.safetensors"):
            weights |= load_file(path)

        def layer(number):
            def of(*names):
                return [weights[f"model.layers.{number}.{name}.weight"] for name in names]

            first, second = of("input_layernorm", "post_attention_layernorm")
            return (
                Linear(*of(*(f"self_attn.{part}_proj" for part in "qkv")), norm=first),
                Linear(*of("self_attn.o_proj")),
                Linear(*of("mlp.gate_proj", "mlp.up_proj"), norm=second),
                Linear(*of("mlp.down_proj")),
            )

        self._embeddings = weights["model.embed_tokens.weight"].clone()
        self._head = Linear(self._embeddings, norm=weights["model.norm.weight"])
        self._layers = [layer(number) for number in range(LAYERS)]
        self._waiting = []
        self.tokens = 0

    async def read(self, branch, ids):
        """Add ids to a branch, in the next step."""
        self._waiting.append((branch, ids, future := asyncio.Future()))
        return await future

    @property
    def rows(self):
        return sum(len(ids) for _, ids, _ in self._waiting)

    def step(self):
        # Neighbours with one parent find its cache in the processor's own.
        batch = sorted(self._waiting, key=lambda w: [id(b) for b, _ in [*w[0].line, w[:2]]])
        self._waiting = []
        tokens = [token for _, ids, _ in batch for token in ids]
        runs = torch.tensor([branch.append(token) for branch, ids, _ in batch for token in ids])
        last = torch.tensor([len(ids) for _, ids, _ in batch]).cumsum(0) - 1
        logits, scales = self._head(normal(self._forward(tokens, runs)[last]))
        logprobs = logits.mul_(scales).log_softmax(1)
        likeliest = logprobs.topk(CANDIDATES).indices.tolist()
        for (_, _, future), *row in zip(batch, logprobs.numpy(), likeliest, strict=True):
            future.set_result(Next(*row))
        self.tokens += len(tokens)

    def _forward(self, tokens, runs):
        rows, x = len(tokens), self._embeddings[tokens].float()
        angles = (runs[:, :, 2].sum(1) - 1)[:, None, None] * FREQUENCIES
        cos, sin = angles.cos(), angles.sin()
        for number, (project, merge, widen, narrow) in enumerate(self._layers):
            qkv = torch.Tensor.mul_(*project(normal(x)))
            if number % 4 != 3:  # Every fourth layer has no position encoding.
                low, high = qkv.view(rows, -1, 2, HEAD // 2)[:, : HEADS + KV_HEADS].unbind(2)
                low[:], high[:] = low * cos - high * sin, high * cos + low * sin
            attended = torch.empty(rows, WIDTH)
            call(KERNELS.attend, rows, number, runs, qkv, attended)
            x.addcmul_(*merge(attended))
            wide, scales = widen(normal(x))
            call(KERNELS.gate, rows, INNER, wide, scales)
            x.addcmul_(*narrow(wide[:, :INNER]))
        return x


def normal(x):
    return rms_norm(x, (WIDTH,), eps=1e-6)
