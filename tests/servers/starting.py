"""Starts each kind of server on its puppet."""

from contextlib import contextmanager

from tests.servers import launch, puppet, scripts
from tests.support import puppet as gguf_puppet
from tests.support.needs import need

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
