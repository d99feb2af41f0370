"""What OpenAI's chat and text completions have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from thinkcap.core.events import Event, Outcome, Pace, Progress
from thinkcap.core.values import Count, Lower
from thinkcap.dialects.conversation import ANY_OBJECT
from thinkcap.dialects.dialect import Writer, data
from thinkcap.dialects.errors import openai_error
from thinkcap.dialects.reply import openai_usage, report
from thinkcap.dialects.telemetry import Watchable
from thinkcap.dialects.wire import MOST_CHOICES, MaxTokens, Stops, Wire, invalid
from thinkcap_backends.errors import Failure
from thinkcap_backends.leg import Json


class _NamedSchema(Wire):
    schema_: Json | bool = Field(default_factory=dict, alias="schema")
    strict: bool = True


class Format(_NamedSchema):
    """The form that the answer is to have: free text, any JSON object, or a schema."""

    type: Annotated[Literal["text", "json_object", "json_schema"], Lower] = "text"
    json_schema: _NamedSchema | None = None

    @property
    def wanted(self) -> Any:
        return None if self.type == "text" else (self.json_schema or self).schema_ or ANY_OBJECT

    @property
    def is_strict(self) -> bool:
        return self.strict and (self.json_schema or self).strict


class _StreamOptions(Wire):
    include_usage: bool = False


class ChoicesBody(Watchable):
    """The fields that a chat and a text completion share."""

    model: str | None = None
    stream_options: _StreamOptions = _StreamOptions()
    n: Annotated[Count, Field(ge=1, le=MOST_CHOICES)] = 1
    max_completion_tokens: MaxTokens = None
    max_tokens: MaxTokens = None
    n_predict: MaxTokens = None
    stop: Stops = ()
    response_format: Format = Format()
    json_schema: Json | None = None
    grammar: Annotated[str, AfterValidator(lambda text: text.removeprefix("\ufeff"))] = ""

    @property
    def most_tokens(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens or self.n_predict

    @property
    def answer_schema(self) -> Any:
        own = None if self.json_schema is None else self.json_schema or ANY_OBJECT
        schema = own or self.response_format.wanted
        if schema is not None and self.grammar:
            raise invalid("grammar", "it cannot be combined with a schema")
        return schema


class ChoicesWriter(Writer):
    """Writes a response with a list of choices, or a stream of chunks for them."""

    whole_object: str
    chunk_object: str

    def __init__(self, body: ChoicesBody, prompts: int = 1) -> None:
        super().__init__()
        self.count = body.n * prompts
        self._prompts = prompts
        self._include_usage = body.stream_options.include_usage
        self._outcomes: dict[int, Outcome] = {}
        self.watched: dict[int, Json] = {}
        """What each choice's next chunk is to say of its progress and its timings."""

    @abstractmethod
    def choice(self, index: int, events: list[Event]) -> Json:
        """What a whole choice has beside its index and its finish."""

    def whole(self, choices: Sequence[list[Event]]) -> Json:
        outcomes = [event for events in choices for event in events if isinstance(event, Outcome)]
        written = [
            {"index": index, **self.choice(index, events), "finish_reason": outcome.finish}
            | ({"thinkcap": report(outcome)} if self.count > 1 else {})
            for index, (events, outcome) in enumerate(zip(choices, outcomes, strict=True))
        ]
        usage = openai_usage(outcomes, self._prompts)
        totals = {"choices": written, "usage": usage, **_figures(outcomes[0])}
        return self._envelope(self.whole_object) | totals

    def chunk(self, index: int, fields: Json, outcome: Outcome | None = None) -> bytes:
        choice = {"index": index, **fields, "finish_reason": outcome and outcome.finish}
        message = self._envelope(self.chunk_object) | {"choices": [choice]}
        if watched := self.watched.get(index):
            message |= watched
            watched.pop("prompt_progress", None)
        if outcome:
            self._outcomes[index] = outcome
            message |= _figures(outcome)
        return data(message)

    def watch(self, index: int, event: Progress | Pace) -> None:
        watched = self.watched.setdefault(index, {})
        if isinstance(event, Progress):
            watched["prompt_progress"] = asdict(event)
        else:
            watched["timings"] = event.timings

    def end(self) -> bytes:
        done = b"data: [DONE]\n\n"
        if not self._include_usage:
            return done
        outcomes = [self._outcomes[index] for index in range(self.count)]
        totals = {"usage": openai_usage(outcomes, self._prompts), "timings": outcomes[0].timings}
        return data(self._envelope(self.chunk_object) | {"choices": []} | totals) + done

    def fail(self, failure: Failure) -> bytes:
        return data(openai_error(failure))

    def _envelope(self, kind: str) -> Json:
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self.run.name,
            "system_fingerprint": self.run.build,
        }


def _figures(outcome: Outcome) -> Json:
    verbose = {} if outcome.prompt is None else {"__verbose": {"prompt": outcome.prompt}}
    return {"timings": outcome.timings, "thinkcap": report(outcome), **verbose}
