"""Opens the engines that the settings name."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from thinkcap.config.settings import Settings
from thinkcap.runtime.service import Service
from thinkcap_backends.engines.embedded.files import find_model, find_projector
from thinkcap_backends.engines.embedded.options import DEFAULT_SLOTS, EmbeddedOptions
from thinkcap_backends.engines.embedded.source import Embedded
from thinkcap_backends.engines.server import UpstreamOptions
from thinkcap_backends.engines.upstream import Upstream
from thinkcap_backends.pool.pool import Pool
from thinkcap_backends.protocol import Source
from thinkcap_backends.text.tokenizer_files import TokenizerFiles, read_template

Engines = EmbeddedOptions | UpstreamOptions


def prepare(settings: Settings) -> Engines:
    """Find or download every file. It may take minutes, so it runs before the event loop does."""
    if settings.upstream:
        return UpstreamOptions(
            TokenizerFiles(settings.tokenizer, settings.chat_template),
            settings.upstream_api_key,
            settings.stall_timeout,
            settings.load_timeout,
            settings.ctx_size,
            settings.shared_context,
            settings.slots,
        )
    template = read_template(settings.chat_template) if settings.chat_template else None
    model, projector = find_model(settings.model), find_projector(settings.mmproj, settings.model)
    return EmbeddedOptions(
        str(model),
        settings.ctx_size,
        settings.threads,
        settings.gpu_layers,
        template,
        settings.cache_ram,
        settings.stall_timeout,
        settings.slots or DEFAULT_SLOTS,
        str(projector) if projector else None,
    )


@asynccontextmanager
async def open_service(settings: Settings, engines: Engines) -> AsyncIterator[Service]:
    sources: list[Source]
    if isinstance(engines, UpstreamOptions):
        sources = [Upstream(url, engines) for url in dict.fromkeys(settings.upstream)]
    else:
        sources = [Embedded(engines)]
    service = Service(settings, Pool(sources, settings.load_timeout))
    try:
        if isinstance(engines, EmbeddedOptions):  # a model that cannot load never will
            await service.profile(await service.pool.members[0].open(None))
        yield service
    finally:
        await service.pool.close()
