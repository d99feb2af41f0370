"""The same puppet in Hugging Face's format, for vLLM and SGLang. It has the same ids."""

import json

import numpy as np
from safetensors.numpy import save_file

from tests.support import puppet
from tests.support.puppet import HEAD, HIDDEN, WIDTH

_NAMES = {
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    **{f"attn_{part}": f"self_attn.{part[0]}_proj" for part in ("q", "k", "v", "output")},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
}
_CONFIG = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "dtype": "float32",
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "hidden_act": "silu",
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": HEAD,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e9},
    "tie_word_embeddings": False,
}


def write(
    folder,
    chains,
    *,
    template=puppet.TEMPLATE,
    control=puppet.CONTROL,
    markers=puppet.MARKERS,
    answer=puppet.ANSWER,
    later=(),
    trigger=None,
    sampling=None,
):
    """The arguments are those of `puppet.write`. `sampling` is the model's default."""
    rng = np.random.default_rng(0)
    vocab, embeddings, codes = puppet.compose(rng, chains, control, markers, answer, later, trigger)
    weights = {"model.embed_tokens": embeddings, "model.norm": np.ones(WIDTH), "lm_head": codes}
    for n, layer in enumerate(puppet.layers(rng, puppet.ATTENTION)):
        for name, values in layer.items():
            weights[f"model.layers.{n}.{_NAMES[name.removesuffix('.weight')]}"] = values
    end = {"eos_token_id": vocab.index(control[-1].encode())}
    files = {
        "config.json": _CONFIG | end | {"vocab_size": len(vocab)},
        "generation_config.json": end | ({"do_sample": True, **sampling} if sampling else {}),
        "tokenizer.json": _tokenizer(vocab, control, markers),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": control[-1],
            "clean_up_tokenization_spaces": False,
            "chat_template": template,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    tensors = {f"{name}.weight": values.astype(np.float32) for name, values in weights.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def _tokenizer(vocab, control, markers):
    added = {text.encode(): text in control for text in (*markers, *control)}
    names = [piece.decode() if piece in added else puppet.spelt(piece) for piece in vocab]
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = dict.fromkeys(["add_prefix_space", "trim_offsets", "use_regex"], False)
    byte_level["type"] = "ByteLevel"
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": names[token], "special": added[piece], **plain}
            for token, piece in enumerate(vocab)
            if piece in added
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {name: token for token, name in enumerate(names)},
            "merges": [puppet.MERGE],
        },
    }
