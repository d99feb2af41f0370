"""The tools on offer in one request."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from thinkcap_backends.grammar.limits import Work
from thinkcap_backends.grammar.parameters import Signature, signatures_of
from thinkcap_backends.grammar.syntax import Syntax
from thinkcap_backends.leg import Json

T = TypeVar("T")


@dataclass(frozen=True)
class Toolset:
    """The tools that a model may call, and the syntax in which it calls them."""

    syntax: Syntax
    schemas: Mapping[str, Json]
    """The parameters of each tool that may be called."""
    parallel: bool = True
    special: Mapping[str, int] = field(default_factory=dict)
    """The model's special tokens. A marker that is spelt out of other tokens is only text."""
    plain_numbers: bool = False
    """As for a `Schema`."""
    _made: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def several(self) -> bool:
        """Whether one call may follow another."""
        return self.parallel and self.syntax.between is not None

    @property
    def signatures(self) -> Mapping[str, list[Signature]]:
        """The ways to call each tool."""

        def make() -> dict[str, list[Signature]]:
            work = Work()
            return {name: signatures_of(schema, work) for name, schema in self.schemas.items()}

        return self.once("signatures", make)

    def once(self, key: str, make: Callable[[], T]) -> T:
        """What `make` works out from these tools, which is kept for the calls that follow."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made
