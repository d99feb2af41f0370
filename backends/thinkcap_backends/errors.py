"""Every failure that a client can be told about."""


class Failure(Exception):
    """Carries the HTTP status and the machine-readable code that go with its message."""

    status = 500
    code = "server_error"

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class Bug(Failure):
    """Stands for an exception that nothing expected, whose text is not for clients."""

    def __init__(self) -> None:
        super().__init__("thinkcap failed; its log has the details")


class Rejected(Failure):
    """The request is at fault, so trying it elsewhere would not help."""

    status = 400
    code = "invalid_request"


class ContextExceeded(Rejected):
    """The prompt does not fit in the context."""

    code = "context_length_exceeded"


class NotFound(Rejected):
    """There is no such route."""

    status = 404
    code = "not_found"


class UnknownModel(NotFound):
    """No engine serves a model of that name."""

    code = "model_not_found"


class EngineError(Failure):
    """The engine answered, but with an error of its own or with nonsense."""

    status = 502
    code = "upstream_error"


class InvalidReply(EngineError):
    """What the model wrote breaks a promise to the client, such as a strict schema."""

    code = "invalid_reply"


class EngineLost(Failure):
    """The engine cannot be reached, died or stalled. Another may take over."""

    status = 502
    code = "upstream_unavailable"


class BrokenStream(EngineLost):
    """A stream stopped before its last event, or the server aborted it."""

    def __init__(self, upstream: str) -> None:
        super().__init__(f"upstream {upstream} ended a stream half way")


class Stalled(EngineLost):
    """A request has been silent for too long."""


class ContextFull(EngineLost):
    """Requests that share one context have outgrown it, and this one has been dropped."""


class Overloaded(Failure):
    """The proxy itself has run out of something."""

    status = 429
    code = "overloaded"


class Unreachable(EngineLost):
    """It was gone before the request reached it."""


class Loading(Unreachable):
    """The engine is there, but its model is not ready yet."""

    status = 503
    code = "model_loading"


class SetupError(Failure):
    """Something that the operator has to put right. The message says what to do."""

    status = 503
    code = "misconfigured"
