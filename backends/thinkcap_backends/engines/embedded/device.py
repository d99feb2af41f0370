"""Names the device that runs the model, and notices a GPU build that has no GPU."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_NOT_GPUS = ("CPU", "BLAS")


@dataclass(frozen=True)
class Device:
    """Where the model runs, and what to tell the operator if that is not where it should."""

    name: str
    warning: str | None = None


def find_device(build: str, has_gpu: bool, layers: int | None, errors: Sequence[str]) -> Device:
    """`build` is llama.cpp's system info, and `errors` is what it logged as its backends started.

    The system info lists a backend that was built in, even if its driver found no device.
    """
    backends = (name for name in re.findall(r"(\w+) : ", build) if name not in _NOT_GPUS)
    backend = next(("Metal" if name == "MTL" else name for name in backends), None)
    if layers == 0:
        return Device("CPU")
    if has_gpu:
        return Device(f"{backend or 'GPU'} ({'all' if layers is None else layers} layers)")
    if backend or errors:
        cause = "; ".join(errors) or "the driver lists no device"
        return Device(
            "CPU",
            f"this {backend or 'GPU'} build runs on the CPU: {cause}. Check the driver and this "
            "process's access to the GPU, or pass --gpu-layers 0 if the CPU is what you want",
        )
    if layers:
        return Device(
            "CPU",
            "--gpu-layers has no effect, because llama-cpp-python has no GPU to use: install it "
            "again with CMAKE_ARGS=-DGGML_CUDA=ON or -DGGML_METAL=ON",
        )
    return Device("CPU")
