"""A tiny real vision projector for any puppet. Whatever an image shows, it becomes a few tokens."""

import base64

import gguf
import numpy as np

from tests.support import puppet

SIDE, PATCH, WIDTH = 32, 4, 16
_WHITE_PIXEL = base64.b64encode(b"P6 1 1 255 \xff\xff\xff").decode()
PICTURE = {
    "type": "image_url",
    "image_url": {"url": f"data:image/x-portable-pixmap;base64,{_WHITE_PIXEL}"},
}


def write(path):
    """Gemma 3's kind, with no layers between its patches and its projection."""
    out = gguf.GGUFWriter(path, "clip")
    out.add_clip_has_vision_encoder(True)
    out.add_clip_projector_type("gemma3")
    out.add_vision_image_size(SIDE)
    out.add_vision_patch_size(PATCH)
    out.add_vision_image_mean([0.5] * 3)
    out.add_vision_image_std([0.5] * 3)
    out.add_vision_embedding_length(WIDTH)
    out.add_vision_feed_forward_length(WIDTH)
    out.add_vision_projection_dim(puppet.WIDTH)
    out.add_vision_block_count(0)
    out.add_vision_head_count(1)
    out.add_vision_attention_layernorm_eps(1e-6)
    shapes = {
        "v.patch_embd.weight": (WIDTH, 3, PATCH, PATCH),
        "v.position_embd.weight": ((SIDE // PATCH) ** 2, WIDTH),
        "mm.soft_emb_norm.weight": (WIDTH,),
        "mm.input_projection.weight": (WIDTH, puppet.WIDTH),
    }
    for name, shape in shapes.items():
        out.add_tensor(name, np.zeros(shape, np.float32))
    puppet.save(out)
    return path
