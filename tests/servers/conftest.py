from contextlib import ExitStack

import pytest

from tests.servers.starting import started
from tests.support.engines import wait_for
from tests.support.rig import Proxy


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
