"""What the embedded engine makes of its device, and of what a model's file asks for."""

import json

import pytest

from tests.support import engines
from tests.support.puppet import SLIDING
from tests.support.scripts import REPLY, gpt_oss, long_thought
from thinkcap_backends.engines.embedded.device import Device, find_device

CPU = "CPU : SSE3 = 1 | AVX = 1 | "
CUDA = "CUDA : ARCHS = 890 | USE_GRAPHS = 1 | " + CPU
METAL = "MTL : EMBED_LIBRARY = 1 | " + CPU
COMPLAINT = "ggml_cuda_init: failed to initialize CUDA: unknown error"


@pytest.mark.parametrize(
    ("build", "has_gpu", "layers", "name"),
    [
        (CPU, False, None, "CPU"),
        (CUDA, False, 0, "CPU"),
        (CUDA, True, 20, "CUDA (20 layers)"),
        (METAL, True, None, "Metal (all layers)"),
    ],
)
def test_no_warning_where_the_device_is_the_one_that_was_meant(build, has_gpu, layers, name):
    assert find_device(build, has_gpu, layers, []) == Device(name)


@pytest.mark.parametrize(
    ("build", "errors", "words"),
    [(CUDA, [COMPLAINT], f"CUDA build runs on the CPU: {COMPLAINT}"), (METAL, [], "Metal build")],
)
def test_a_gpu_build_on_the_cpu_warns_with_the_drivers_error(build, errors, words):
    device = find_device(build, False, None, errors)
    assert (device.name, words in device.warning) == ("CPU", True)


def test_the_warning_reaches_the_log(model):
    with engines.thinkcap("--model", model(long_thought(3)), "--gpu-layers", 9) as proxy:
        lines = list(map(json.loads, proxy.log.splitlines()))
    on_cpu = any(line.get("device") == "CPU" for line in lines)
    warned = any("--gpu-layers" in line["event"] and line["level"] == "warning" for line in lines)
    assert warned == on_cpu


@pytest.mark.parametrize("fields", [{}, {"temperature": 1, "seed": 1}, {"mirostat": 2, "seed": 1}])
def test_suppressed_tokens_are_never_sampled(serve_on, fields):
    thought = serve_on("embedded", long_thought(9, suppress=[" w3"])).ask(8, **fields).thought
    assert " w2" in thought
    assert " w3" not in thought


def test_the_sliding_window_puppet_follows_a_script_with_a_trigger(serve_on, templates):
    script = gpt_oss(templates["openai-gpt-oss-120b"]) | {"arch": SLIDING}
    assert serve_on("embedded", script).ask().answer == REPLY
