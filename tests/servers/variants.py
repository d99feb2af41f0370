"""Gives a puppet's folder another architecture, for a worker that only reads its script."""

import json

SIDE, PATCH = 32, 8
IMAGE = "<image>"
IMAGE_TOKENS = (SIDE // PATCH) ** 2
_PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content or [] %}"
    "{% if part.type == 'image' %}<image>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}"
)


def _edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def as_a_hybrid(folder):
    linear = {f"linear_{name}_head_dim": 32 for name in ("key", "value")}
    linear |= {f"linear_num_{name}_heads": 2 for name in ("key", "value")}
    hybrid = {
        "architectures": ["Qwen3_5ForCausalLM"],
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention", "full_attention"],
        "linear_conv_kernel_dim": 4,
    }
    _edit(folder / "config.json", lambda config: config | hybrid | linear)
    return folder


def as_llava(folder):
    """The script has to have `IMAGE` among its control tokens."""
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    vision = {"model_type": "clip_vision_model", "image_size": SIDE, "patch_size": PATCH}
    vision |= {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
    llava = {
        "architectures": ["LlavaForConditionalGeneration"],
        "model_type": "llava",
        "image_token_index": next(each["id"] for each in added if each["content"] == IMAGE),
        "vision_config": vision | {"num_hidden_layers": 2, "hidden_act": "relu"},
    }
    _edit(folder / "config.json", lambda config: llava | {"text_config": config})
    _edit(
        folder / "tokenizer_config.json",
        lambda own: (
            own | {"chat_template": own["chat_template"].replace("{{ m.content or '' }}", _PARTS)}
        ),
    )
    size = {"size": {"shortest_edge": SIDE}, "crop_size": {"height": SIDE, "width": SIDE}}
    processor = {"processor_class": "LlavaProcessor", "patch_size": PATCH, "image_token": IMAGE}
    processor |= {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    (folder / "processor_config.json").write_text(json.dumps(processor))
    images = {"image_processor_type": "CLIPImageProcessor", **size}
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    return folder
