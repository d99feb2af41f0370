"""The tools on offer in one request."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from thinkcap_backends.constraints.syntax import Syntax
from thinkcap_backends.leg import Json

_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_DEEPEST_UNION = 4


@dataclass(frozen=True)
class Toolset:
    syntax: Syntax
    schemas: Mapping[str, Json]
    """The parameters of each tool that may be called."""
    parallel: bool = True

    @property
    def several(self) -> bool:
        """Whether one call may follow another."""
        return self.parallel and self.syntax.between is not None

    def types(self, tool: str, parameter: str) -> set[str]:
        """The JSON types that a parameter may have; none if the schema does not say."""
        root = self.schemas.get(tool, {})
        return types_of(parameters_of(root).get(parameter), root)


def json_type(value: Any) -> str:
    return _JSON_TYPES[type(value)]


def parameters_of(root: Json) -> Json:
    schema = resolve(root["$ref"], root) if "$ref" in root else root
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def types_of(schema: Any, root: Json, depth: int = 0) -> set[str]:
    if not isinstance(schema, dict) or depth > _DEEPEST_UNION:
        return set()
    if "type" in schema:
        return {str(kind).lower() for kind in _listed(schema["type"])}
    if "enum" in schema or "const" in schema:
        return set(map(json_type, _listed(schema.get("enum", [schema.get("const")]))))
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in _listed(schema.get(key))]
    if "$ref" in schema:
        parts.append(resolve(schema["$ref"], root))
    return {kind for part in parts for kind in types_of(part, root, depth + 1)}


def resolve(reference: Any, root: Any) -> Any:
    """What a `$ref` inside the schema points to, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    for step in reference.split("/")[1:]:
        steps = dict(enumerate(root)) if isinstance(root, list) else root
        key = int(step) if isinstance(root, list) and step.isdecimal() else _unescape(step)
        root = steps.get(key) if isinstance(steps, dict) else None
    return root


def _unescape(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list) else [value]
