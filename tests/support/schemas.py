"""Schemas for the tests and the bench: random ones, and families that grow with a number."""

from hypothesis import strategies as st

names = st.sampled_from(["a", "ab", "b"])
scalars = st.sampled_from([None, True, 0, 1, -3, 7, 0.25, 2.5, -1.5, "", "a", "ab", "1", "abc"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner), max_leaves=4
)
_types = st.sampled_from(["object", "array", "string", "integer", "number", "boolean", "null"])
_bounds = st.sampled_from([-3, -1.5, 0, 0.25, 1, 2.5, 7])
_counts = st.integers(0, 3)
_patterns = st.sampled_from(["^a", "b$", "^a*$", r"^\d|^ab$"])


def _keywords(inner):
    lists = st.lists(inner, min_size=1, max_size=3)
    choices = {
        "type": _types | st.lists(_types, min_size=1, max_size=3, unique=True),
        "enum": st.lists(values, min_size=1, max_size=3),
        "const": values,
        "required": st.lists(names, unique=True),
        "properties": st.dictionaries(names, inner),
        "patternProperties": st.dictionaries(_patterns, inner, max_size=2),
        "pattern": _patterns,
        "multipleOf": st.sampled_from([1, 2]),
        "$ref": st.just("#/$defs/shared"),
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], lists),
        **dict.fromkeys(["items", "additionalProperties", "propertyNames"], inner),
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], _bounds),
        **{
            f"{end}{of}": _counts
            for end in ("min", "max")
            for of in ("Length", "Items", "Properties")
        },
    }
    pairs = st.one_of([st.tuples(st.just(key), value) for key, value in choices.items()])
    return st.lists(pairs, max_size=4).map(dict)


_parts = st.recursive(st.booleans() | _keywords(st.just({})), _keywords, max_leaves=6)
well_formed = st.builds(
    lambda root, shared: root | {"$defs": {"shared": shared}}, _keywords(_parts), _parts
)


def _ref(name):
    return {"$ref": f"#/$defs/{name}"}


def _members(count, make):
    return {"type": "object", "properties": {f"m{n}": make(n) for n in range(count)}}


def _sharing(size, beside):
    listed = {"enum": [f"v{n}" for n in range(size * 17)]}
    return _members(size, lambda n: _ref("e") | beside(n)) | {"$defs": {"e": listed}}


def _chain(size, link):
    return _ref(0) | {"$defs": {str(n): link(_ref(n + 1)) for n in range(size)} | {str(size): {}}}


def _tagged(n):
    return {"properties": {"tag": {"const": n}, "next": {"$ref": "#"}}, "required": ["tag"]}


GROWING = {
    "members that share an enum": lambda size: _sharing(size, lambda n: {}),
    "the same, each with a bound": lambda size: _sharing(size, lambda n: {"maxLength": n + 1}),
    "optional members": lambda size: _members(size, lambda n: {"type": "integer"}),
    "required members": lambda size: (
        _members(size, lambda n: {"minimum": n + 0.5, "type": "number"})
        | {"required": [f"m{n}" for n in range(size)], "additionalProperties": True}
    ),
    "patterns": lambda size: _members(size, lambda n: {"pattern": rf"^[a-z]+-{n}\d{{2,9}}$"}),
    "a recursive oneOf": lambda size: {"type": "object", "oneOf": list(map(_tagged, range(size)))},
    "an anyOf of itself": lambda size: (
        _members(1, lambda n: _ref("a"))
        | {"$defs": {"a": {"anyOf": [_ref("a") for _ in range(size)]}}}
    ),
    "a chain of definitions": lambda size: _chain(size, lambda to: _members(2, lambda n: dict(to))),
    "definitions that double": lambda size: _chain(size, lambda to: {"anyOf": [to, dict(to)]}),
    "unions that multiply": lambda size: {
        "allOf": [
            {"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(size)
        ]
    },
}
"""Each takes a size. At 700, the first is 700 members that refer to one enum of 11,900."""
