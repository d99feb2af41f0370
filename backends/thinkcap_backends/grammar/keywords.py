"""The keywords of JSON Schema that are understood, and how several schemas' keywords add up."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from thinkcap_backends.grammar.limits import Unsupported, Work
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
BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_SUBSCHEMAS = ("additionalProperties", "propertyNames", "items")
_FORMS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*BOUNDS, *_COUNTS, "multipleOf"), (int, float)),
    **dict.fromkeys(_SUBSCHEMAS, (dict, bool)),
    **dict.fromkeys(("pattern", "format"), (str,)),
    **dict.fromkeys(("properties", "patternProperties"), (dict,)),
    **dict.fromkeys(("enum", "required", "prefixItems"), (list,)),
}
"""With `type`, `const` and the combining ones, these are all that a grammar looks at."""


def json_type(value: Any) -> str:
    return _JSON_TYPES[type(value)]


def has_type(value: Any, types: Iterable[str]) -> bool:
    kind = json_type(value)
    whole = kind == "integer" or (kind == "number" and value.is_integer())
    return not {kind, *(("integer", "number") if whole else ())}.isdisjoint(types)


def identity(value: Any, work: Work | None = None) -> Hashable:
    """Equal for equal JSON values. Python alone takes `True` for 1."""
    if not isinstance(value, list | dict):
        return (bool, value) if isinstance(value, bool) else value
    if work:
        work.spend(1 + len(value) // 4)
    if isinstance(value, list):
        return tuple(identity(item, work) for item in value)
    return frozenset((key, identity(member, work)) for key, member in value.items())


def demands(schema: Json, *, lenient: bool) -> Json:
    """What a schema itself asks of a value, in one spelling for all drafts."""
    found: Json = {}
    for key, value in _modern(schema).items():
        if key == "type" and (types := _types(value)):
            found[key] = types
        elif _well_formed(key, value):
            found[key] = int(value) if key in _COUNTS else value
        elif key == "type" and not lenient:
            raise Unsupported(f"there is no type {value!r:.200}")
        elif key == "properties" and not lenient:
            raise Unsupported(f"this part is malformed: properties is {value!r:.200}")
    if "required" in found:
        found["required"] = list(dict.fromkeys(found["required"]))
    return found


def _modern(schema: Json) -> Json:
    schema = dict(schema)
    if "const" in schema:
        value, listed = schema.pop("const"), schema.get("enum")
        fits = not isinstance(listed, list) or identity(value) in map(identity, listed)
        schema["enum"] = [value] if fits else []
    rest = schema.pop("additionalItems", True)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], rest
    for bound, strict in (BOUNDS[:2], BOUNDS[2:]):
        if isinstance(schema.get(strict), bool) and schema.pop(strict) and bound in schema:
            schema[strict] = schema.pop(bound)
    return schema


def _types(value: Any) -> tuple[str, ...]:
    types = tuple(dict.fromkeys(str(kind).lower() for kind in _listed(value)))
    return types if set(types) <= set(_JSON_TYPES.values()) else ()


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _well_formed(key: str, value: Any) -> bool:
    if type(value) not in _FORMS.get(key, ()):
        return False
    if isinstance(value, float) and not math.isfinite(value):
        return False
    if key == "required":
        return all(isinstance(name, str) for name in value)
    return key not in _COUNTS or value >= 0


def merged(parts: Sequence[Json], work: Work) -> Json:
    """The demands of a value that has to meet all of `parts`."""
    if len(parts) == 1:
        return parts[0]
    values: dict[str, list[Any]] = {}
    for part in parts:
        work.spend(len(part))
        for key, value in part.items():
            values.setdefault(key, []).append(value)
    whole = {key: _combined(key, each, work) for key, each in values.items()}
    if "properties" in whole:
        names = dict.fromkeys(name for listed in values["properties"] for name in listed)
        whole["properties"] = {name: _each(parts, _member, name, work) for name in names}
    if "prefixItems" in whole:
        places = range(max(map(len, values["prefixItems"])))
        whole["prefixItems"] = [_each(parts, _item, place, work) for place in places]
    return whole


def _combined(key: str, values: list[Any], work: Work) -> Any:
    first, *others = values
    if not others or key in ("properties", "prefixItems"):
        return first
    work.spend(sum(len(value) for value in values if isinstance(value, list)))
    if key in BOUNDS or key in _COUNTS:
        return max(values) if "min" in key.lower() else min(values)
    if key in _SUBSCHEMAS:
        return _all_of(values)
    if key == "required":
        return [name for names in values for name in names]
    if key == "type":
        kinds = dict.fromkeys(kind for types in values for kind in types)
        return tuple(kind for kind in kinds if all(_within(kind, types) for types in values))
    if key == "enum":
        shared = set.intersection(*({identity(v, work) for v in listed} for listed in others))
        return [value for value in first if identity(value, work) in shared]
    return first  # The validator sees to the others.


def _within(kind: str, types: Sequence[str]) -> bool:
    return kind in types or (kind == "integer" and "number" in types)


def _each(parts: Sequence[Json], pick: Callable[[Json, Any], Any], where: Any, work: Work) -> Any:
    work.spend(len(parts))
    return _all_of([pick(part, where) for part in parts])


def _member(part: Json, name: str) -> Any:
    other = "patternProperties" in part or part.get("additionalProperties", True)
    return part.get("properties", {}).get(name, other)


def _item(part: Json, place: int) -> Any:
    fixed = part.get("prefixItems", ())
    return fixed[place] if place < len(fixed) else part.get("items", True)


def _all_of(schemas: list[Any]) -> Any:
    if any(schema is False for schema in schemas):
        return False
    schemas = [schema for schema in schemas if schema is not True] or [True]
    return schemas[0] if len(schemas) == 1 else {"allOf": schemas}


def members_of(schema: Json) -> Json:
    """The schema of each member that an object's demands name."""
    named = {name: _member(schema, name) for name in schema.get("required", ())}
    return dict(schema.get("properties", {})) | named
