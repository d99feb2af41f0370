"""The tools on offer in one request."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from thinkcap_backends.constraints.limits import Work
from thinkcap_backends.constraints.parameters import Signature, signatures_of
from thinkcap_backends.constraints.syntax import Syntax
from thinkcap_backends.leg import Json


@dataclass(frozen=True)
class Toolset:
    """The tools that a model may call, and the syntax in which it calls them."""

    syntax: Syntax
    schemas: Mapping[str, Json]
    """The parameters of each tool that may be called."""
    parallel: bool = True

    @property
    def several(self) -> bool:
        """Whether one call may follow another."""
        return self.parallel and self.syntax.between is not None

    @cached_property
    def signatures(self) -> Mapping[str, list[Signature]]:
        """The ways to call each tool."""
        work = Work()
        return {name: signatures_of(schema, work) for name, schema in self.schemas.items()}

    @cached_property
    def compiled(self) -> dict[str, Any]:
        """Where a compiler keeps what it has made of these tools, so that it does so once."""
        return {}

    def types(self, tool: str, parameter: str) -> set[str]:
        """The JSON types that a parameter may have; none if the schema does not say."""
        found = (signature.parameter(parameter) for signature in self.signatures.get(tool, ()))
        return {kind for each in found if each for kind in each.types}
