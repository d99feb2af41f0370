"""A model's `tokenizer.json` and the small files beside it, on disk or on the hub."""

import json
from pathlib import Path
from typing import Any

import orjson

from thinkcap_backends.errors import SetupError
from thinkcap_backends.leg import Json
from thinkcap_backends.text import spelling, tiktoken
from thinkcap_backends.text.vocabulary import Vocabulary

_FILES = [
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "chat_template.json"),
    *("config.json", "generation_config.json", tiktoken.FILE),
]
_UNUSED_ROWS = 4096  # Models round their vocabulary up, and can sample an id that has no text.


def read_template(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SetupError(f"cannot read the chat template {path}: {error}") from error


class TokenizerFiles:
    """A model's tokenizer, template and settings, for a server that does not reveal them."""

    def __init__(self, location: str | None, template_file: Path | None) -> None:
        self.location, self.template_file = location, template_file
        self.tokenizer: Any = None
        self.template = read_template(template_file) if template_file else None
        self.bos = self.eos = ""
        self.config: Json = {}
        self.generation: Json = {}
        self._added: list[Json] = []
        if location is not None:
            try:
                self._load(_locate(location))
            except SetupError:
                raise
            except Exception as error:  # The libraries raise nothing more specific.
                reason = str(error).partition("\n")[0]
                raise SetupError(f"cannot load --tokenizer {location}: {reason}") from error

    def _load(self, path: Path) -> None:
        def beside(name: str) -> Json:
            return _read(path.with_name(name)) if path.with_name(name).exists() else {}

        own, ranks = beside("tokenizer_config.json"), path.with_name(tiktoken.FILE)
        has_only_ranks = ranks.exists() and not path.exists()
        description = tiktoken.description(ranks, own) if has_only_ranks else _read(path)
        self.tokenizer, self._added = tokenizer_from(description), description["added_tokens"]
        self.config, self.generation = beside("config.json"), beside("generation_config.json")
        self.bos, self.eos = (_spelling(own.get(name)) for name in ("bos_token", "eos_token"))
        if self.template is None and (jinja := path.with_name("chat_template.jinja")).exists():
            self.template = read_template(jinja)
        self.template = self.template or _embedded(beside("chat_template.json") | own)

    @property
    def text_config(self) -> Json:
        """A model that also sees has the settings of its language part in a table of their own."""
        return self.config | (self.config.get("text_config") or {})

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def count(self, text: str) -> int:
        return len(self.encode(text))

    def vocabulary(self) -> tuple[list[bytes], Vocabulary]:
        names: dict[str, int] = self.tokenizer.get_vocab()
        space = names.get(spelling.BYTE_LEVEL_SPACE)
        byte_level = space is not None and self.tokenizer.decode([space]) == " "
        read = spelling.from_byte_level if byte_level else spelling.from_sentencepiece
        pieces = [b""] * (max(names.values()) + 1)
        for name, token in names.items():
            pieces[token] = read(name)
        for added in self._added:
            pieces[added["id"]] = added["content"].encode()
        special = [a for a in self._added if a["special"] or spelling.TAG.fullmatch(a["content"])]
        ends = (source.get("eos_token_id") for source in (self.generation, self.text_config))
        listed: int | list[int] = next((end for end in ends if end is not None), [])
        return pieces, Vocabulary(
            [*pieces, *[b""] * _UNUSED_ROWS],
            special={added["id"]: added["content"] for added in special},
            control=frozenset(added["id"] for added in special if added["special"]),
            ends=frozenset(listed if isinstance(listed, list) else [listed]).union(
                [names[self.eos]] if self.eos in names else []
            ),
            pads=pieces[self.encode("a")[0]].startswith(b" "),
        )


def tokenizer_from(description: Json) -> Any:
    """`description` is what a `tokenizer.json` holds."""
    from tokenizers import Tokenizer  # It is large, and llama-server does not need it.

    # Some files still have the length at which their model was trained, and would cut a prompt.
    whole = description | {"truncation": None, "padding": None}
    loaded: Any = Tokenizer.from_str(orjson.dumps(whole).decode())
    # From version 1 on, only a compiled tokenizer can encode.
    return loaded.compile() if hasattr(loaded, "compile") else loaded


def _read(path: Path) -> Json:
    # Unlike orjson, this takes the NaN and Infinity that some models' settings hold.
    content: Json = json.loads(path.read_bytes())
    return content


def _locate(location: str) -> Path:
    path = Path(location).expanduser()
    if not path.exists() and path.suffix != ".json":
        from huggingface_hub import snapshot_download

        path = Path(snapshot_download(location, allow_patterns=_FILES))
    return path / "tokenizer.json" if path.is_dir() else path


def _spelling(token: Json | str | None) -> str:
    return token["content"] if isinstance(token, dict) else token or ""


def _embedded(config: Json) -> str | None:
    template = config.get("chat_template")
    if isinstance(template, list):
        template = next((t["template"] for t in template if t["name"] == "default"), None)
    return template if isinstance(template, str) else None
