"""A user's parser, loaded from a file or a module.

In a worker process, importing an installed package does not count against the time limit. The
user's own code does, since it may never end.
"""

import builtins
import importlib
import runpy
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from importlib.machinery import PathFinder
from types import ModuleType

from workbench.core.worker import loading


def load_attribute(module: str, attribute: str) -> object:
    """What a name stands for in a `.py` file, or in a module that can be imported."""
    if module.endswith(".py"):
        own_builtins = {**vars(builtins), "__import__": _importer()}
        return runpy.run_path(module, {"__builtins__": own_builtins})[attribute]
    with loading() if _is_installed(module) else nullcontext():
        return getattr(importlib.import_module(module), attribute)


def _importer() -> Callable[..., ModuleType]:
    """An `__import__` for one file."""
    # Loading starts the budget afresh, so an import in an endless loop must do so only once.
    seen: set[tuple[str, ...]] = set()

    def import_module(
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        statement = (name, *(fromlist or ()))
        is_loading = statement not in seen and level == 0 and _is_installed(name)
        seen.add(statement)
        with loading() if is_loading else nullcontext():
            return builtins.__import__(name, globals, locals, fromlist or (), level)

    return import_module


def _is_installed(module: str) -> bool:
    """Whether a module would be imported from the standard library or from site-packages."""
    package, _, _ = module.partition(".")
    spec = PathFinder.find_spec(package, sys.path)
    if spec is None:
        return False
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    folders = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return place.startswith(folders)
