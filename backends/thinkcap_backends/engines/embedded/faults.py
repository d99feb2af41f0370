"""How an exception crosses the pipe from the worker to the proxy."""

from thinkcap_backends.errors import EngineError, Failure, Rejected
from thinkcap_backends.leg import Json


def told(error: Exception) -> Json:
    text = str(error) if isinstance(error, Failure) else f"the embedded engine failed: {error!r}"
    blame = {"param": error.param} if isinstance(error, Rejected) else {}
    return {"error": text.encode(errors="replace").decode(), **blame}


def heard(message: Json) -> Failure:
    if "param" in message:
        return Rejected(message["error"], param=message["param"])
    return EngineError(message["error"])
