"""Failures that arise before a turn begins, and each dialect's shape for any failure."""

from thinkcap.model.prompt.build import PromptTooLong
from thinkcap_backends.errors import Failure, Rejected
from thinkcap_backends.leg import Json


class Unauthorized(Rejected):
    """The request has no valid key."""

    status = 401
    code = "invalid_api_key"


class Forbidden(Rejected):
    """The route, the web origin or the Host name is not open."""

    status = 403
    code = "forbidden"


class WrongMethod(Rejected):
    """One of our routes was asked for with another method than POST."""

    status = 405
    code = "method_not_allowed"


class TooSlow(Rejected):
    """The client stopped sending half way through its request."""

    status = 408
    code = "request_timeout"


class BodyTooLarge(Rejected):
    """The body has more bytes than any request may have."""

    status = 413
    code = "request_too_large"


class NoPreviousResponse(Rejected):
    """The response that a request continues is not in the store."""

    code = "previous_response_not_found"


class Cancelled(Rejected):
    """A response was stopped on purpose, while somebody may have been reading it."""

    code = "cancelled"


class QueueFull(Failure):
    """As many turns are waiting as `--max-queue` allows."""

    status = 429
    code = "queue_full"


class ShuttingDown(Failure):
    """The proxy is stopping, and takes no more work."""

    status = 503
    code = "shutting_down"


class Interrupted(Failure):
    """What a background response says if its end was never stored."""

    code = "interrupted"

    def __init__(self) -> None:
        super().__init__("thinkcap stopped before this response had ended, or could not store it")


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
    error: Json = {
        "message": str(failure),
        "type": kind,
        "param": failure.param,
        "code": failure.code,
    }
    if isinstance(failure, PromptTooLong):  # llama-server's clients look for these.
        error["type"] = "exceed_context_size_error"
        error |= {"n_prompt_tokens": failure.tokens, "n_ctx": failure.context}
    return {"error": error}


def anthropic_error(failure: Failure) -> Json:
    kinds = _OPENAI_TYPES | {413: "request_too_large", 503: "overloaded_error"}
    kind = kinds.get(failure.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": str(failure), "code": failure.code}}


def ollama_error(failure: Failure) -> Json:
    return {"error": str(failure)}
