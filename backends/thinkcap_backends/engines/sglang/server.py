"""Recognizes SGLang, and reads how it has been set up."""

from thinkcap_backends.engines.paged.engine import Layout, PagedEngine
from thinkcap_backends.engines.paged.model import ModelFacts
from thinkcap_backends.engines.paged.server import PagedServer
from thinkcap_backends.engines.sglang.engine import SglangEngine

_NO_CACHE = (
    "SGLang keeps no cache, so every cut reads the whole turn again: "
    "start it without --disable-radix-cache"
)


class Sglang(PagedServer):
    """The SGLang server at one address."""

    kind = "SGLang"
    owner = "sglang"

    async def location(self) -> str:
        return str((await self.http.json("/model_info"))["tokenizer_path"])

    async def connect(self, name: str, model: ModelFacts) -> PagedEngine:
        info = await self.http.json("/server_info")
        ranks = max(info.get(name) or 1 for name in ("dp_size", "attn_dp_size"))
        running = info["internal_states"][0]["effective_max_running_requests_per_dp"]
        layout = Layout(
            context=info["max_req_input_len"],
            slots=self.options.slots or ranks * running,
            ranks=ranks,
            block=info["mamba_track_interval"] if model.is_recurrent else info["page_size"],
            forgetfulness=_NO_CACHE if info["disable_radix_cache"] else None,
        )
        return SglangEngine(self.http, name, model, layout, info)
