"""Recognizes vLLM, and reads from its metrics how its cache is laid out."""

from collections.abc import Iterator

from prometheus_client.parser import text_string_to_metric_families

from thinkcap_backends.engines.paged.engine import (
    MOST_SEQUENCES,
    USUAL_LARGEST_BLOCK,
    Layout,
    PagedEngine,
)
from thinkcap_backends.engines.paged.model import ModelFacts
from thinkcap_backends.engines.paged.server import PagedServer
from thinkcap_backends.engines.vllm.engine import VllmEngine

_CACHE_METRIC = "vllm:cache_config_info"
_NO_CACHE = (
    "vLLM keeps no cache, so every cut reads the whole turn again: "
    "start it with --enable-prefix-caching"
)
_NO_CHECKPOINTS = (
    "vLLM has not kept this model's state for the generated tokens. On vLLM 0.32, "
    "--prefix-cache-retention-interval {} cures that; 0.36 needs no flag, and refuses that one"
)


class Vllm(PagedServer):
    """The vLLM server at one address, or a router in front of several."""

    kind = "vLLM"
    owner = "vllm"

    async def location(self) -> str:
        return str(self.models[0]["root"])

    async def connect(self, name: str, model: ModelFacts) -> PagedEngine:
        metrics, context = await self.http.text("/metrics"), self.models[0]["max_model_len"]
        layout = layout_from(metrics, model, context, self.options.slots)
        engine = VllmEngine(self.http, name, model, layout)
        await engine.learn_habits()
        return engine


def layout_from(metrics: str, model: ModelFacts, context: int, slots: int | None) -> Layout:
    caches = list(_cache_settings(metrics))
    cache, ranks = next(iter(caches), {}), len({c.get("engine") for c in caches}) or 1
    block = _block_size(cache)
    return Layout(
        context=context,
        slots=slots or ranks * MOST_SEQUENCES,
        ranks=ranks,
        block=block,
        forgetfulness=_NO_CACHE if cache.get("enable_prefix_caching") == "False" else None,
        suspicion=_NO_CHECKPOINTS.format(block) if _may_forget(cache, model, block) else None,
    )


def _cache_settings(metrics: str) -> Iterator[dict[str, str]]:
    """Those of each rank. A router, or a server that keeps no statistics, shows none."""
    for line in metrics.splitlines():
        if line.startswith(_CACHE_METRIC):
            yield next(iter(text_string_to_metric_families(line))).samples[0].labels


def _block_size(cache: dict[str, str]) -> int:
    sizes = (cache.get(key, "") for key in ("cache_hit_alignment_tokens", "block_size"))
    return next((int(size) for size in sizes if size.isdecimal()), USUAL_LARGEST_BLOCK)


def _may_forget(cache: dict[str, str], model: ModelFacts, block: int) -> bool:
    needs_checkpoints = model.is_recurrent or model.has_a_window
    interval = cache.get("prefix_cache_retention_interval", "")
    return needs_checkpoints and interval.isdecimal() and not 0 < int(interval) <= block
