"""A `tokenizer.json` and the chat template beside it, on disk or on the hub."""

import json
from pathlib import Path
from typing import Any

from thinkcap_backends.errors import SetupError


def read_template(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SetupError(f"cannot read the chat template {path}: {error}") from error


class TokenizerFiles:
    """The tokenizer and template that the user names, for a server that reveals neither."""

    def __init__(self, location: str | None, template_file: Path | None) -> None:
        self.tokenizer: Any = None
        self.template = read_template(template_file) if template_file else None
        self.eos = ""
        if location is None:
            return
        from tokenizers import Tokenizer  # large, and only this kind of upstream needs it

        try:
            path = _locate(location)
            loaded = Tokenizer.from_file(str(path))
            # From version 1 on, only a compiled tokenizer can encode.
            self.tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # the library raises nothing more specific
            reason = str(error).partition("\n")[0]
            raise SetupError(f"cannot load --tokenizer {location}: {reason}") from error
        config_file = path.with_name("tokenizer_config.json")
        config = json.loads(config_file.read_bytes()) if config_file.exists() else {}
        eos = config.get("eos_token") or ""
        self.eos = eos["content"] if isinstance(eos, dict) else eos
        if self.template is None:
            beside = path.with_name("chat_template.jinja")
            self.template = read_template(beside) if beside.exists() else _embedded(config)

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False))


def _locate(location: str) -> Path:
    path = Path(location).expanduser()
    if not path.exists() and path.suffix != ".json":
        from huggingface_hub import snapshot_download

        names = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
        path = Path(snapshot_download(location, allow_patterns=names))
    return path / "tokenizer.json" if path.is_dir() else path


def _embedded(config: dict[str, Any]) -> str | None:
    template = config.get("chat_template")
    if isinstance(template, list):
        template = next((t["template"] for t in template if t["name"] == "default"), None)
    return template if isinstance(template, str) else None
