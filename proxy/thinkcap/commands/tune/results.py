"""The raw results: a file of JSON lines that grows as a sweep goes, so that it can resume."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from thinkcap_backends.errors import SetupError
from thinkcap_backends.leg import Json

FORMAT = 1


@dataclass(frozen=True, order=True)
class Arm:
    """One setting that a sweep tries on every question."""

    budget: int
    wrap_up: str


@dataclass(frozen=True)
class Thought:
    """A question's one thought, which every arm cuts."""

    question: str
    prompt_ids: list[int]
    ids: list[int]
    seconds: list[float]
    """When each token arrived, counted from the first."""


@dataclass(frozen=True)
class Result:
    """How one question went in one arm."""

    question: str
    budget: int
    wrap_up: str
    reply: str
    thinking_tokens: int
    total_tokens: int
    seconds: float
    ended_by: str | None
    finish: str

    @property
    def arm(self) -> Arm:
        return Arm(self.budget, self.wrap_up)


class Results:
    """All that a sweep has recorded, in memory and in its file."""

    def __init__(self, path: Path, conditions: Json) -> None:
        """`conditions` are those under which earlier results can be mixed with new ones."""
        self.path = path
        self.thoughts: dict[str, Thought] = {}
        self.results: dict[tuple[str, Arm], Result] = {}
        header = {"kind": "sweep", "format": FORMAT, **conditions}
        data = path.read_bytes() if path.exists() else b""
        whole = data[: data.rfind(b"\n") + 1]  # a crash may have left half a line
        try:
            records = [json.loads(line) for line in whole.splitlines() if line.strip()]
            stored = records[0] if records else header
            for record in records[1:]:
                self._keep({"thought": Thought, "result": Result}[record.pop("kind")](**record))
            differing = [name for name, value in header.items() if stored.get(name) != value]
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise SetupError(f"{path} holds no results of tune: choose another --out") from error
        if differing:
            raise SetupError(f"{path} was made with another {differing[0]}: choose another --out")
        with path.open("ab") as file:
            file.truncate(len(whole))
        if not records:
            self._write(header)

    def spelling(self, question: str) -> str:
        """The question as it is stored. Version 0.1.0 stored half an emoji as a question mark."""
        older = question.replace("\ufffd", "?")
        if older == question:
            return question
        known = {*self.thoughts, *(stored for stored, _ in self.results)}
        return older if older in known and question not in known else question

    def add(self, record: Thought | Result) -> None:
        self._keep(record)
        self._write({"kind": type(record).__name__.lower(), **asdict(record)})

    def _keep(self, record: Thought | Result) -> None:
        if isinstance(record, Thought):
            self.thoughts[record.question] = record
        else:
            self.results[record.question, record.arm] = record

    def _write(self, record: Json) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
