"""The views' script and stylesheet, as text that any host can embed."""

import re
from functools import cache
from importlib import resources

_STYLESHEETS = ("palette.css", "views.css", "editors.css", "filling.css", "log.css")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+?)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=const|function)", re.MULTILINE)


@cache
def script() -> str:
    """The ES modules joined into one, since a widget or a single file can't import by path.

    Each comes after those that it imports. Top-level names must be unique across the modules.
    """
    modules: dict[str, str] = {}
    _add_module("main.js", modules)
    return "\n".join(modules.values())


@cache
def stylesheet() -> str:
    """The CSS of all the views."""
    return "\n".join(map(_read, _STYLESHEETS))


def _add_module(name: str, modules: dict[str, str]) -> None:
    """Add a module's source, without its imports and exports, after the modules that it needs."""
    source = _read(name)
    for imported in _IMPORT.findall(source):
        if imported not in modules:
            _add_module(imported, modules)
    without_imports = _IMPORT.sub("", source)
    modules[name] = _EXPORT.sub("", without_imports)


def _read(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")
