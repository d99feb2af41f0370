"""Starts vLLM, SGLang, their routers and Ollama on a CPU. The benchmarks use this too."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.engines import CACHE, Process, fetch, free_port

VLLM = CACHE / "vllm-0.32.0/bin/vllm"
NEWEST_VLLM = CACHE / "vllm-0.36.0/bin/python"
SGLANG = CACHE / "sglang-1.0.1/bin/python"
OLLAMA = CACHE / "ollama-0.24.0/bin/ollama"
NAME = "puppet"
CONTEXT = 8192
BLOCK = 32
_KERNELS = Path(__file__).parent / "kernels"
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # or every start would compile all of their Python again
}


class Family(Process):
    """A server with children of its own, none of which may outlive it."""

    def __init__(self, command, ready="/health", env=None):
        super().__init__(command, ready, env=env, seconds=900)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        super().kill()

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    def metrics(self, name):
        """One figure for each set of labels."""
        lines = fetch(self.url + "/metrics").text.splitlines()
        return [int(float(line.split()[-1])) for line in lines if line.startswith(name + "{")]


class Vllm(Family):
    block = BLOCK
    modules = (_KERNELS,)
    program = VLLM, "serve", "--worker-cls", "vllm_plain.Worker", "--use-fp64-gumbel"

    def __init__(self, model, *flags):
        program = [*self.program]
        program.insert(program.index("serve") + 1, model)
        command = [*program, "--served-model-name", NAME, "--host", "127.0.0.1", "--enforce-eager"]
        command += ['-cc.custom_ops=["none"]', "--dtype", "float32", "--block-size", BLOCK]
        command += ["--kv-cache-memory-bytes", "200M", "--max-model-len", CONTEXT]
        env = {
            "PYTHONPATH": os.pathsep.join(map(str, self.modules)),
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        }
        super().__init__([*command, "--enable-prompt-tokens-details", *flags], env=_OFFLINE | env)

    @property
    def running(self):
        return sum(self.metrics("vllm:num_requests_running"))


class NewestVllm(Vllm):
    """It is always greedy, and gives no probabilities."""

    modules = _KERNELS, _KERNELS / "absent"
    program = (
        *(NEWEST_VLLM, _KERNELS / "vllm_scripted.py", "serve"),
        *("--worker-cls", "vllm_scripted.Worker", "--no-async-scheduling"),
    )


class Sglang(Family):
    block = 1

    def __init__(self, model, *flags):
        command = [SGLANG, "-m", "sglang.launch_server", "--model-path", model, "--device", "cpu"]
        command += ["--served-model-name", NAME, "--host", "127.0.0.1"]
        command += ["--attention-backend", "torch_native", "--sampling-backend", "pytorch"]
        command += [
            "--disable-overlap-schedule",
            "--sleep-on-idle",
            "--max-total-tokens",
            8 * CONTEXT,
        ]
        env = {
            "PYTHONPATH": str(_KERNELS / "absent"),
            "SGLANG_USE_CPU_ENGINE": "1",
            "SGLANG_HOST_IP": "127.0.0.1",
        }
        super().__init__([*command, "--context-length", CONTEXT, *flags], env=_OFFLINE | env)

    @property
    def running(self):
        return sum(rank["num_running_reqs"] for rank in fetch(self.url + "/v1/loads").json["loads"])


class Router(Family):
    def __init__(self, *workers):
        command = [VLLM.with_name("vllm-router"), "--host", "127.0.0.1"]
        command += ["--policy", "consistent_hash", "--worker-urls", *(w.url for w in workers)]
        command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
        super().__init__(command, "/v1/models")


class SglangRouter(Family):
    def __init__(self, *workers):
        command = [SGLANG, "-m", "sglang_router.launch_router", "--host", "127.0.0.1"]
        command += ["--policy", "manual", "--worker-urls", *(w.url for w in workers)]
        command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
        super().__init__(command, "/v1/models", _OFFLINE)
        self._workers = len(workers)

    def _is_up(self):
        return super()._is_up() and fetch(self.url + "/workers").json["total"] == self._workers


class Ollama(Family):
    block = 1

    def __init__(self, folder, **settings):
        env = {"HOME": str(folder), "OLLAMA_NO_CLOUD": "1", "OLLAMA_DEBUG": "1", **settings}
        super().__init__([], "/api/version", env)
        self._folder, self.command = folder, [OLLAMA, "serve"]
        self._env["OLLAMA_HOST"] = self.url

    def create(self, name, gguf, template, *more, context=CONTEXT):
        lines = [f"FROM {gguf}", *more, f'TEMPLATE """{template}"""', "PARAMETER num_thread 1"]
        recipe = self._folder / "Modelfile"
        recipe.write_text("\n".join([*lines, f"PARAMETER num_ctx {context}"]))
        command = [OLLAMA, "create", name, "--file", recipe]
        subprocess.run(command, env=self._env, check=True, capture_output=True)
