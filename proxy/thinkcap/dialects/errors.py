"""Failures that arise at the door, and OpenAI's shape for any failure."""

from thinkcap_backends.errors import Failure, Rejected
from thinkcap_backends.leg import Json


class Unauthorized(Rejected):
    status = 401
    code = "invalid_api_key"


class Forbidden(Rejected):
    status = 403
    code = "forbidden"


class WrongMethod(Rejected):
    status = 405
    code = "method_not_allowed"


class TooSlow(Rejected):
    """The client stopped sending half way through its request."""

    status = 408
    code = "request_timeout"


class TooLarge(Rejected):
    status = 413
    code = "request_too_large"


class QueueFull(Failure):
    status = 429
    code = "queue_full"


class ShuttingDown(Failure):
    status = 503
    code = "shutting_down"


_OPENAI_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    408: "invalid_request_error",
    413: "invalid_request_error",
    429: "rate_limit_error",
}


def openai_error(failure: Failure) -> Json:
    kind = _OPENAI_TYPES.get(failure.status, "server_error")
    error = {"message": str(failure), "type": kind, "param": failure.param, "code": failure.code}
    return {"error": error}


def anthropic_error(failure: Failure) -> Json:
    kinds = _OPENAI_TYPES | {413: "request_too_large", 503: "overloaded_error"}
    kind = kinds.get(failure.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": str(failure), "code": failure.code}}
