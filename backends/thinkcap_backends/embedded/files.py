"""Turns `--model` into the path of a GGUF file, downloading it if need be."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from thinkcap_backends.errors import SetupError

DEFAULT_REPO = "ggml-org/SmolLM3-3B-GGUF"
DEFAULT_QUANT = "Q4_K_M"
_REPO = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<quant>[\w.-]+))?")
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def find_model(name: str | None) -> Path:
    """`name` is a path, `REPO[:QUANT]` on the hub, or None for the default model."""
    if not find_spec("llama_cpp"):
        raise SetupError(
            "the embedded engine needs the extra [local]: run pip install '.[local]' in "
            "thinkcap's source folder, or use --upstream"
        )
    if name is None:
        return _default_model()
    path = Path(name).expanduser()
    on_hub = _REPO.fullmatch(name)
    if on_hub and not path.exists() and path.suffix.lower() != ".gguf":
        path = _download(on_hub["repo"], on_hub["quant"])
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise SetupError(
            f"cannot open {path} ({error.strerror}): pass --model a GGUF file or REPO[:QUANT]"
        ) from error
    if magic != b"GGUF":
        raise SetupError(f"{path} is not a GGUF file: pass --model a GGUF file or REPO[:QUANT]")
    return path


def choose_files(names: list[str], quant: str | None) -> list[str]:
    """The shards of the wanted quantization, in order."""
    models = sorted(n for n in names if n.endswith(".gguf") and "mmproj" not in n.lower())
    wanted = re.compile(rf"(?:^|[-._/]){re.escape(quant or DEFAULT_QUANT)}[-./]", re.IGNORECASE)
    matching = [name for name in models if wanted.search(name)] or ([] if quant else models)
    return [name for name in matching if _SHARD.sub("", name) == _SHARD.sub("", matching[0])]


def _default_model() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    converted = cache / "thinkcap" / "SmolLM3-3B-Q4_0.gguf"
    if converted.exists():
        return converted
    try:
        return _download(DEFAULT_REPO, None)
    except SetupError as error:
        print(f"{error}\nConverting the original weights instead, once (6 GB).", file=sys.stderr)
    # Its own process, so that the proxy does not keep the memory.
    converter = [sys.executable, "-P", "-m", "thinkcap_backends.embedded.smollm3", str(converted)]
    if subprocess.run(converter, check=False).returncode:
        raise SetupError("cannot get the default model: pass --model or --upstream")
    return converted


def _download(repo: str, quant: str | None) -> Path:
    import huggingface_hub as hub

    if cached := _cached(repo, quant):
        return cached
    try:
        names = hub.list_repo_files(repo)
        paths = [hub.hf_hub_download(repo, name) for name in choose_files(names, quant)]
    except Exception as error:  # its HTTP client, and so its errors, differ between versions
        reason = str(error).strip().partition("\n")[0]
        raise SetupError(f"{repo} is not a file, and the hub does not give it: {reason}") from error
    if not paths:
        offered = ", ".join(name for name in names if name.endswith(".gguf")) or "no GGUF file"
        raise SetupError(f"{repo} has no {quant or DEFAULT_QUANT}; it has {offered}")
    return Path(paths[0])


def _cached(repo: str, quant: str | None) -> Path | None:
    """A model in one file needs no network the second time."""
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}" / "snapshots"
    files = choose_files(list(map(str, snapshots.rglob("*.gguf"))), quant or DEFAULT_QUANT)
    return Path(files[0]) if files and not _SHARD.search(files[0]) else None
