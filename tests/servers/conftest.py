from contextlib import ExitStack, contextmanager

import pytest

from tests import puppet as gguf_puppet
from tests.conftest import need
from tests.engines import wait_for
from tests.rig import Proxy
from tests.servers import launch, puppet, scripts

SAMPLING = {"top_k": 1}
"""The model's default, which a server without it would not choose."""


@contextmanager
def started(kind, folder, *flags):
    if kind == "ollama":
        need(launch.OLLAMA.exists(), "Ollama")
        gguf_puppet.write(folder / "puppet.gguf", **scripts.FOR_OLLAMA)
        with launch.Ollama(folder, **dict(flags)) as server:
            server.create(launch.NAME, folder / "puppet.gguf", scripts.GO_TEMPLATE)
            yield server
        return
    need((launch.VLLM if kind == "vllm" else launch.SGLANG).exists(), kind)
    model = puppet.write(folder / "puppet", **scripts.PUPPET, sampling=SAMPLING)
    with (launch.Vllm if kind == "vllm" else launch.Sglang)(model, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Each kind of server is started once, when a test first needs it."""
    running = {}

    def server(kind):
        if kind not in running:
            flags = () if kind == "ollama" else ("--reasoning-parser", "qwen3")
            running[kind] = stack.enter_context(
                started(kind, tmp_path_factory.mktemp(kind), *flags)
            )
        return running[kind]

    with ExitStack() as stack:
        yield server


@pytest.fixture
def before(enter):
    """Starts a proxy in front of a server."""

    def start(server, *flags):
        proxy = enter(Proxy("--upstream", server.url, *flags, upstream=server))
        wait_for(lambda: proxy.pool.ready)
        return proxy

    return start


def _proxy_before(*kinds):
    @pytest.fixture(params=kinds)
    def fixture(request, servers, before):
        return before(servers(request.param))

    return fixture


proxy = _proxy_before("vllm", "sglang", "ollama")
over_ids = _proxy_before("vllm", "sglang")
