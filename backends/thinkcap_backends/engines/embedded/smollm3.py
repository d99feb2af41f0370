"""Converts SmolLM3-3B from safetensors to a Q4_0 GGUF, for mirrors that carry no GGUF of it."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from tqdm import tqdm

REPO = "HuggingFaceTB/SmolLM3-3B"
_ROWS_AT_ONCE = 2048


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    unfinished = target.with_suffix(".part")
    target.parent.mkdir(parents=True, exist_ok=True)
    out = gguf.GGUFWriter(unfinished, "smollm3")
    _add_settings(out, config, json.loads((source / "generation_config.json").read_bytes()))
    _add_tokenizer(out, source, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    for name, weights in tqdm(list(_tensors(source)), desc="Quantizing", unit="tensor"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = _pair_rotary_rows(weights, _head_size(config))
        renamed = names.get_name(name, try_suffixes=(".weight",))
        assert renamed, name
        if weights.ndim == 1:
            out.add_tensor(renamed, _widen(weights))
            continue
        # The embeddings are also the output layer, which suffers most from rounding.
        kind = gguf.GGMLQuantizationType["Q8_0" if "embed" in name else "Q4_0"]
        parts = np.array_split(weights, -(-len(weights) // _ROWS_AT_ONCE))
        packed = np.concatenate([gguf.quantize(_widen(part), kind) for part in parts])
        out.add_tensor(renamed, packed, raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    unfinished.replace(target)


def _tensors(source: Path) -> Iterator[tuple[str, Any]]:
    """Each tensor as bfloat16 bits, mapped from its file."""
    for path in sorted(source.glob("*.safetensors")):
        data = np.memmap(path, np.uint8, "r")
        body = 8 + int.from_bytes(data[:8].tobytes(), "little")
        for name, entry in json.loads(data[8:body].tobytes()).items():
            if name != "__metadata__":
                assert entry["dtype"] == "BF16", name
                start, end = entry["data_offsets"]
                yield name, data[body + start : body + end].view("<u2").reshape(entry["shape"])


def _widen(bfloat16: Any) -> Any:
    return (np.asarray(bfloat16).astype(np.uint32) << 16).view(np.float32)


def _pair_rotary_rows(weights: Any, head_size: int) -> Any:
    """The original rotates a head's two halves against each other, and llama.cpp neighbours."""
    halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def _head_size(config: dict[str, Any]) -> int:
    return int(config["hidden_size"] // config["num_attention_heads"])


def _add_settings(out: gguf.GGUFWriter, config: dict[str, Any], advice: dict[str, Any]) -> None:
    out.add_name("SmolLM3-3B")
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    out.add_quantization_version(gguf.GGML_QUANT_VERSION)
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_dimension_count(_head_size(config))
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_float32("general.sampling.temp", advice["temperature"])
    out.add_float32("general.sampling.top_p", advice["top_p"])


def _add_tokenizer(out: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    kind = gguf.TokenType
    tokens = {token: (text, kind.NORMAL) for text, token in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = (
            added["content"],
            kind.CONTROL if added["special"] else kind.USER_DEFINED,
        )
    texts, kinds = zip(*(tokens[token] for token in range(config["vocab_size"])), strict=True)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("llama-bpe")
    out.add_token_list(texts)
    out.add_token_types(kinds)
    out.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template((source / "chat_template.jinja").read_text(encoding="utf-8"))


if __name__ == "__main__":
    try:
        folder = snapshot_download(REPO, allow_patterns=["*.json", "*.jinja", "*.safetensors"])
        convert(Path(folder), Path(sys.argv[1]))
    except Exception as error:  # no network or no disk: one line is enough
        sys.exit(f"cannot convert {REPO}: {str(error).strip().splitlines()[0]}")
