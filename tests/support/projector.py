"""Tiny real vision projectors for any puppet, and pictures for them."""

import base64
import io

import gguf
import numpy as np
from PIL import Image

from tests.support import puppet

SIDE, PATCH, WIDTH = 32, 4, 16
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
TOKENS = 4 + len("<start_of_image><end_of_image>")
"""What Gemma 3's kind makes of any image, on a puppet."""


def part_of(file):
    url = f"data:image/png;base64,{base64.b64encode(file).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def picture(colour, size=(8, 8), mode="RGB", kind="PNG"):
    Image.new(mode, size, colour).save(file := io.BytesIO(), kind)
    return part_of(file.getvalue())


PICTURE = picture("white")


def write(path, kind="gemma3"):
    """No layer does anything between its patches and its projection.

    Gemma 3's kind is read in one batch. Qwen's, `qwen2vl_merger`, makes more tokens of a larger
    image, and gives them fewer positions.
    """
    out, rng = gguf.GGUFWriter(path, "clip"), np.random.default_rng(0)
    out.add_type("projector")
    out.add_clip_has_vision_encoder(True)
    out.add_clip_projector_type(kind)
    out.add_vision_image_size(SIDE)
    out.add_vision_patch_size(PATCH)
    out.add_vision_image_mean([0.5] * 3)
    out.add_vision_image_std([0.5] * 3)
    out.add_vision_embedding_length(WIDTH)
    out.add_vision_feed_forward_length(WIDTH)
    out.add_vision_projection_dim(puppet.WIDTH)
    out.add_vision_block_count(int(kind != "gemma3"))
    out.add_vision_head_count(1)
    out.add_vision_attention_layernorm_eps(1e-6)
    patches = rng.normal(0, 1, (WIDTH, 3, PATCH, PATCH))
    # Only the successor's code is set, so that no image looks like the puppet's trigger.
    projection = rng.normal(0, 1, (WIDTH, puppet.WIDTH)) * (np.arange(puppet.WIDTH) < puppet.CODE)
    tensors = {
        "gemma3": {
            "v.position_embd.weight": np.zeros(((SIDE // PATCH) ** 2, WIDTH)),
            "mm.soft_emb_norm.weight": np.ones(WIDTH),
            "mm.input_projection.weight": projection,
        },
        "qwen2vl_merger": {
            "v.patch_embd.weight.1": patches,
            **{f"v.blk.0.{name}.weight": np.zeros((WIDTH, WIDTH)) for name in _MATRICES},
            **{f"v.blk.0.{name}.weight": np.ones(WIDTH) for name in ("ln1", "ln2")},
            **{f"v.blk.0.{name}.bias": np.zeros(WIDTH) for name in _MATRICES},
            "mm.0.weight": rng.normal(0, 0.1, (WIDTH, 4 * WIDTH)),
            "mm.0.bias": np.zeros(WIDTH),
            "mm.2.weight": projection.T,
            "mm.2.bias": np.zeros(puppet.WIDTH),
        },
    }
    for name, values in {"v.patch_embd.weight": patches, **tensors[kind]}.items():
        out.add_tensor(name, np.ascontiguousarray(values, np.float32))
    puppet.save(out)
    return path
