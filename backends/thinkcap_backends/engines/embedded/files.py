"""Turns `--model` into the path of a GGUF file, downloading it if need be."""

import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from thinkcap_backends.engines.embedded.options import FOR_SEVERAL_MODELS
from thinkcap_backends.errors import SetupError

DEFAULT_REPO = "ggml-org/SmolLM3-3B-GGUF"
DEFAULT_QUANT = "Q4_K_M"
_SECOND_QUANT = "Q8_0"
_REPO = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<quant>[\w.-]+))?")
_SHARD = re.compile(r"-\d{5}-of-(?P<count>\d{5})(?=\.gguf$)")
# Projectors, drafts for speculative decoding and importance matrices are GGUF files too.
_NOT_A_MODEL = re.compile(r"(?i:mmproj)|imatrix|(mtp|dflash|eagle3|dspark)-")
_HALF_PRECISION = re.compile(r"(?<![a-z])f16", re.IGNORECASE)


class _Refused(SetupError):
    """The hub does not give this model, and asking again would not help."""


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
    if on_hub := _on_the_hub(name):
        path = _download(on_hub["repo"], on_hub["quant"])
    if path.is_dir():
        raise SetupError(
            f"{path} is a folder, and --model takes one GGUF file: {FOR_SEVERAL_MODELS}"
        )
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


def find_projector(given: str | None, model: str | None) -> Path | None:
    """`given` is `--mmproj`. Without that, a model from the hub gets its repository's own."""
    if given and given.strip().lower() == "none":
        return None
    if given:
        if not (path := Path(given).expanduser()).is_file():
            raise SetupError(f"there is no file {path}: pass --mmproj a projector's GGUF, or none")
        return path
    on_hub = _on_the_hub(model) if model else None
    return _projector_of(on_hub["repo"]) if on_hub else None


def choose_projector(names: Iterable[str]) -> str | None:
    """Projectors are small, and suffer more from quantization than models do."""
    own = (name for name in names if name.endswith(".gguf") and "mmproj" in name.lower())
    return min(own, key=lambda name: (not _HALF_PRECISION.search(name), name), default=None)


def _on_the_hub(name: str) -> re.Match[str] | None:
    path = Path(name).expanduser()
    return None if path.exists() or path.suffix.lower() == ".gguf" else _REPO.fullmatch(name)


def _projector_of(repo: str) -> Path | None:
    import huggingface_hub as hub

    for snapshot, names in _snapshots(repo):
        if name := choose_projector(names):
            return snapshot / name
    try:
        name = choose_projector(hub.list_repo_files(repo))
        return Path(hub.hf_hub_download(repo, name)) if name else None
    except Exception as error:  # The model is there, so it can start offline all the same.
        print(
            f"No projector could be fetched, if it has one. {_explain(repo, error)}",
            file=sys.stderr,
        )
        return None


def choose_files(names: list[str], quant: str | None) -> list[str]:
    """The shards of the model that `llama-server -hf` would choose, in order."""
    models = sorted(
        name
        for name in names
        if name.endswith(".gguf") and not _NOT_A_MODEL.search(name.rpartition("/")[2])
    )
    tags = [re.escape(quant)] if quant else [DEFAULT_QUANT, _SECOND_QUANT]
    patterns = [rf"(^|[-./]){tag}[-.]" for tag in tags]
    # Where llama-server finds none, a tag may also follow an underscore or name a folder.
    patterns += [rf"(^|[-._/]){tag}[-./]" for tag in tags]
    tagged = (name for p in patterns for name in models if re.search(p, name, re.IGNORECASE))
    chosen = next(tagged, None) or next(iter([] if quant else models), "")
    return [name for name in models if _whole(name) == _whole(chosen)]


def _whole(name: str) -> str:
    """The same for all the shards of one model."""
    return _SHARD.sub(r"-of-\g<count>", name)


def _default_model() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    converted = cache / "thinkcap" / "SmolLM3-3B-Q4_0.gguf"
    if converted.exists():
        return converted
    try:
        return _download(DEFAULT_REPO, None)
    except _Refused as error:
        print(f"{error}\nConverting the original weights instead, once (6 GB).", file=sys.stderr)
    # Its own process, so that the proxy does not keep the memory.
    converter = [
        sys.executable,
        "-P",
        "-m",
        "thinkcap_backends.engines.embedded.smollm3",
        str(converted),
    ]
    if subprocess.run(converter, check=False).returncode:
        raise SetupError("cannot get the default model: pass --model or --upstream")
    return converted


def _download(repo: str, quant: str | None) -> Path:
    import huggingface_hub as hub

    if cached := _cached(repo, quant or DEFAULT_QUANT):
        return cached
    try:
        names = hub.list_repo_files(repo)
        paths = [hub.hf_hub_download(repo, name) for name in choose_files(names, quant)]
    except Exception as error:  # its HTTP client, and so its errors, differ between versions
        if cached := _cached(repo, quant):
            return cached
        raise _explain(repo, error) from error
    if not paths:
        offered = ", ".join(name for name in names if name.endswith(".gguf")) or "no GGUF file"
        raise _Refused(f"{repo} has no {quant or 'model'}; it has {offered}")
    return Path(paths[0])


def _explain(repo: str, error: Exception) -> SetupError:
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    status = next((r.status_code for r in responses if r is not None), None)
    if status in (401, 403, 404):
        return _Refused(
            f"{repo} is not a file, and the hub refuses it ({status}): check the name. If it is "
            "gated or private, ask for access on its page and put your token in HF_TOKEN"
        )
    reason = str(error).strip().partition("\n")[0]
    return SetupError(f"{repo} is not a file, and it cannot be downloaded just now: {reason}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _cached(repo: str, quant: str | None) -> Path | None:
    """A model that was downloaded with all its shards, from the latest revision that has one."""
    for snapshot, names in _snapshots(repo):
        shards = Counter(map(_whole, names))
        complete = [name for name in names if shards[_whole(name)] == _shard_count(name)]
        if chosen := choose_files(complete, quant):
            return snapshot / chosen[0]
    return None


def _snapshots(repo: str) -> Iterator[tuple[Path, list[str]]]:
    """The downloaded revisions, the latest first, with the names of their GGUF files."""
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots").glob("*")
    for snapshot in sorted(snapshots, key=lambda folder: -folder.stat().st_mtime):
        paths = (path for path in snapshot.rglob("*.gguf") if path.exists())
        yield snapshot, [path.relative_to(snapshot).as_posix() for path in paths]


def _shard_count(name: str) -> int:
    shard = _SHARD.search(name)
    return int(shard["count"]) if shard else 1
