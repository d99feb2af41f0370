"""Describes another engine's model as Ollama's tags, ps and show would."""

import hashlib
import time

from thinkcap.dialects.ollama.writer import timestamp
from thinkcap.model.profile import Profile
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import ModelCard

VERSION = "0.24.0"
"""The Ollama whose replies ours have been compared with. Apps switch features on by this."""
_ARCHITECTURE = "unknown"  # Apps look the context up under this name.
_DETAILS = {
    **dict.fromkeys(("parent_model", "format", "parameter_size", "quantization_level"), ""),
    "family": _ARCHITECTURE,
    "families": [_ARCHITECTURE],
}
_STAYS_SECONDS = 365 * 86_400


def tag(model: Json) -> Json:
    """`model` is an entry of `/v1/models`."""
    return _entry(model) | {"modified_at": timestamp(model.get("created") or 0)}


def running(model: Json, context: int) -> Json:
    expires = timestamp(time.time() + _STAYS_SECONDS)
    return _entry(model) | {"expires_at": expires, "size_vram": 0, "context_length": context}


def shown(card: ModelCard, profile: Profile) -> Json:
    able = {"tools": profile.traits.syntax, "thinking": profile.family}
    senses = sorted(card.senses - {"video"})
    return {
        "modelfile": "",
        "parameters": f"num_ctx {card.context}",
        "template": card.template,
        "details": _DETAILS,
        "model_info": {
            "general.architecture": _ARCHITECTURE,
            f"{_ARCHITECTURE}.context_length": card.context,
        },
        "capabilities": ["completion", *senses, *(name for name, has in able.items() if has)],
        "modified_at": timestamp(0),
    }


def _entry(model: Json) -> Json:
    name, size = model["id"], (model.get("meta") or {}).get("size", 0)
    digest = hashlib.sha256(name.encode()).hexdigest()
    return {"name": name, "model": name, "size": size, "digest": digest, "details": _DETAILS}
