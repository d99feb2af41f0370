"""Keeps the Python names of version 0.1.0 importable. The rest of thinkcap never uses it.

`moved.py` says where each old module's names live now, and the other modules here adapt what has
no place in today's design. Nothing is loaded until a program imports an old name.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from thinkcap.compat.moved import MOVED, PACKAGES


class _OldNames(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        known = name in MOVED or name in PACKAGES
        return ModuleSpec(name, self, is_package=name in PACKAGES) if known else None

    def exec_module(self, module: ModuleType) -> None:
        homes = [import_module(home) for home in MOVED.get(module.__name__, "").split()]
        if len(homes) == 1:  # the very same module, so that patching either name has an effect
            sys.modules[module.__name__] = homes[0]
            return
        for home in homes:
            vars(module).update({k: v for k, v in vars(home).items() if not k.startswith("_")})


def install() -> None:
    """Last in line, so it is asked only for modules that do not exist."""
    sys.meta_path.append(_OldNames())
