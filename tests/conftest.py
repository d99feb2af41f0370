import hashlib
import os
from contextlib import ExitStack
from importlib.util import find_spec
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

from tests.support import engines, projector, puppet
from tests.support.needs import BUILDS, need
from tests.support.rig import Proxy

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "fuzz", settings.get_profile("quick"), derandomize=False, max_examples=20_000
)
settings.load_profile("quick")

# These modules load the native library on import, and the pure tests have to run without it.
collect_ignore = (
    []
    if find_spec("llama_cpp") or os.environ.get("CI")
    else [f"backends/engines/embedded/test_embedded_{name}.py" for name in ("cache", "batches")]
)


@pytest.fixture(autouse=True)
def keep_logging_as_it_is():
    """A command would leave the log on a stream that pytest closes after the test."""
    with patch("thinkcap.observe.logs.configure", autospec=True):
        yield


@pytest.fixture(autouse=True)
def keep_out_of_the_users_state(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Writes a script's puppet, once."""
    folder = tmp_path_factory.mktemp("puppets")

    def write(script):
        path = folder / f"{hashlib.sha256(repr(script).encode()).hexdigest()[:12]}.gguf"
        if not path.exists():
            puppet.write(path, **script)
        return path

    return write


@pytest.fixture(scope="session")
def with_projector(tmp_path_factory):
    """The flags that let llama-server or the embedded engine see."""
    return "--mmproj", projector.write(tmp_path_factory.mktemp("projector") / "mmproj.gguf")


@pytest.fixture(scope="session")
def templates():
    folder = need(engines.SOURCE, "llama.cpp's source") / "models/templates"
    return {path.stem: path.read_text(encoding="utf-8") for path in folder.glob("*.jinja")}


@pytest.fixture
def enter():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "thinkcap.toml").write_bytes(text.encode(encoding))
        return "--config", path

    return write


@pytest.fixture
def llama_server(enter, model):
    def start(script, *flags, build="current", **options):
        binary = need(engines.server_binary(build), f"llama-server ({build})")
        return enter(engines.LlamaServer(binary, script and model(script), *flags, **options))

    return start


@pytest.fixture
def serve_on(enter, model, llama_server):
    def start(backend, script, *flags, server_flags=(), context=8192, slots=1):
        if backend == "embedded":
            need(find_spec("llama_cpp"), "llama-cpp-python")
            return enter(
                Proxy("--model", model(script), "--threads", 1, "--ctx-size", context, *flags)
            )
        server = llama_server(script, *server_flags, build=backend, context=context, slots=slots)
        proxy = enter(Proxy("--upstream", server.url, *flags, upstream=server))
        engines.wait_for(lambda: proxy.pool.ready)
        return proxy

    return start


def _bound_to(*backends):
    @pytest.fixture(params=backends)
    def fixture(request, serve_on):
        return lambda *arguments, **options: serve_on(request.param, *arguments, **options)

    return fixture


serve = _bound_to("embedded", *BUILDS)
serve_upstream = _bound_to(*BUILDS)
serve_one = _bound_to("current")


@pytest.fixture(scope="session")
def judge(model):
    need(find_spec("llama_cpp"), "llama-cpp-python")
    from tests.support.judge import Judge

    return Judge(model({"chains": []}))
