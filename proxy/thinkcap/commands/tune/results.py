"""The raw results: a file of JSON lines that grows as a sweep goes, so that it can resume."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from thinkcap_backends.errors import SetupError
from thinkcap_backends.leg import Json

FORMAT = 3
"""Format 1 had no `probe` and no `auto` lines, and format 2 lacked their fields with defaults."""


@dataclass(frozen=True, order=True)
class Arm:
    """One setting that a sweep tries on every question."""

    budget: int
    wrap_up: str
    confidence: float = 0
    """Above 0, the thought ends early at this threshold."""


@dataclass(frozen=True)
class RecordedThought:
    """A question's one thought, which every arm cuts."""

    question: str
    prompt_ids: list[int]
    ids: list[int]
    seconds: list[float]
    """When each token arrived, counted from the first."""


@dataclass(frozen=True)
class RecordedProbe:
    """What the model wrote after the first `at` ids of a thought, for every threshold to use."""

    question: str
    at: int
    ids: list[int]
    logprobs: list[float]
    asked: str = "box"
    """The kind of probe."""
    limit: int = 0
    """The most tokens of a trial."""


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


@dataclass(frozen=True)
class Auto(Result):
    """The same in an arm that ends early. Its total has the tokens of rejected probes too."""

    confidence: float
    all_exits: bool = False
    """Otherwise only boxed answers were tried, and the sweep makes it again."""

    @property
    def arm(self) -> Arm:
        return Arm(self.budget, self.wrap_up, self.confidence)


Record = RecordedThought | RecordedProbe | Result
_KINDS: dict[str, type[Record]] = {
    "thought": RecordedThought,
    "probe": RecordedProbe,
    "result": Result,
    "auto": Auto,
}


class Results:
    """All that a sweep has recorded, in memory and in its file."""

    def __init__(self, path: Path, conditions: Json) -> None:
        """`conditions` are those under which earlier results can be mixed with new ones."""
        self.path = path
        self.thoughts: dict[str, RecordedThought] = {}
        self.probes: dict[tuple[str, int, str, int], RecordedProbe] = {}
        self.results: dict[tuple[str, Arm], Result] = {}
        header = {"kind": "sweep", "format": FORMAT, **conditions}
        data = path.read_bytes() if path.exists() else b""
        whole = data[: data.rfind(b"\n") + 1]  # a crash may have left half a line
        try:
            records = [json.loads(line) for line in whole.splitlines() if line.strip()]
            stored = records[0] if records else header
            for record in records[1:]:
                self._keep(_KINDS[record.pop("kind")](**record))
            self._outdated = stored | {"format": FORMAT} if stored.get("format") in (1, 2) else None
            stored = self._outdated or stored
            differing = [name for name, value in header.items() if stored.get(name) != value]
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise SetupError(f"{path} holds no results of tune: choose another --out") from error
        if differing:
            raise SetupError(f"{path} was made with another {differing[0]}: choose another --out")
        with path.open("ab") as file:
            file.truncate(len(whole))
        if not records:
            self._write(header)

    def is_done(self, question: str, arm: Arm) -> bool:
        known = self.results.get((question, arm))
        return known.all_exits if isinstance(known, Auto) else known is not None

    def spelling(self, question: str) -> str:
        """The question as it is stored. Version 0.1.0 stored half an emoji as a question mark."""
        older = question.replace("\ufffd", "?")
        if older == question:
            return question
        known = {*self.thoughts, *(stored for stored, _ in self.results)}
        return older if older in known and question not in known else question

    def add(self, record: Record) -> None:
        if self._outdated:
            self._raise_format(self._outdated)
        self._keep(record)
        kind = next(name for name, its_type in _KINDS.items() if type(record) is its_type)
        self._write({"kind": kind, **asdict(record)})

    def _raise_format(self, header: Json) -> None:
        """Through a copy, so that a crash leaves either the old file or the new one."""
        rest = self.path.read_bytes().lstrip().partition(b"\n")[2]
        copy = self.path.with_suffix(".new")
        copy.write_bytes(json.dumps(header).encode() + b"\n" + rest)
        copy.replace(self.path)
        self._outdated = None

    def _keep(self, record: Record) -> None:
        if isinstance(record, RecordedThought):
            self.thoughts[record.question] = record
        elif isinstance(record, RecordedProbe):
            self.probes[record.question, record.at, record.asked, record.limit] = record
        else:
            self.results[record.question, record.arm] = record

    def _write(self, record: Json) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
