"""Questions about a tool's schema, as they were asked before a tool had signatures."""

from typing import Any

from thinkcap_backends.constraints.keywords import json_type as json_type
from thinkcap_backends.constraints.limits import Work
from thinkcap_backends.constraints.parameters import objects_in
from thinkcap_backends.constraints.shapes import Shapes
from thinkcap_backends.constraints.shapes import resolve as resolve
from thinkcap_backends.constraints.tools import Toolset as Toolset
from thinkcap_backends.leg import Json


def parameters_of(root: Json) -> Json:
    objects = objects_in(Shapes(root, Work(), lenient=True), root)
    return {name: part for each in objects for name, part in each.get("properties", {}).items()}


def types_of(schema: Any, root: Json, depth: int = 0) -> set[str]:
    shapes = Shapes(root, Work(), lenient=True)
    return {kind for each in shapes.of(schema) for kind in shapes.types(each)}
