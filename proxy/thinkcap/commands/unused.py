"""Names the settings that do nothing on the kind of engine that has been found."""

import structlog

from thinkcap.config.settings import Settings
from thinkcap_backends.pool.member import Member

_EMBEDDED, _LLAMA_SERVER, _PYTHON = "llama.cpp", "llama-server", "llama_cpp.server"
_PAGED = ("vLLM", "SGLang")
_UPSTREAMS = (_LLAMA_SERVER, *_PAGED, "Ollama", _PYTHON)
USED_BY = {
    **dict.fromkeys(("mmproj", "threads", "gpu_layers", "cache_ram"), (_EMBEDDED,)),
    **dict.fromkeys(("upstream_api_key", "allow_route", "load_timeout"), _UPSTREAMS),
    "ctx_size": (_EMBEDDED, "Ollama", _PYTHON),
    "slots": (_EMBEDDED, *_PAGED, "Ollama"),
    "tokenizer": (*_PAGED, _PYTHON),
    "chat_template": (_EMBEDDED, *_PAGED, _PYTHON),
    "shared_context": (_LLAMA_SERVER,),
}
"""For each setting that only some kinds of engine heed, those kinds."""

log = structlog.get_logger()


def name_unused(settings: Settings, member: Member) -> None:
    unused = [
        "--" + name.replace("_", "-")
        for name, kinds in USED_BY.items()
        if member.kind not in kinds and getattr(settings, name) != _default(name)
    ]
    if unused:
        where = {"backend": member.source.name, "kind": member.kind}
        log.warning("these settings have no effect on this engine", settings=unused, **where)


def _default(name: str) -> object:
    return Settings.model_fields[name].default
