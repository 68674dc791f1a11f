"""The views' ES modules as one module, since a widget or a single file can't import by path."""

import re
from functools import cache
from importlib import resources

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+?)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=const|function)", re.MULTILINE)


def _read(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")


@cache
def script() -> str:
    """Each module after those that it imports. Top-level names must be unique across the modules."""
    modules: dict[str, str] = {}

    def add(name: str) -> None:
        source = _read(name)
        for imported in _IMPORT.findall(source):
            if imported not in modules:
                add(imported)
        modules[name] = _EXPORT.sub("", _IMPORT.sub("", source))

    add("main.js")
    return "\n".join(modules.values())


@cache
def stylesheet() -> str:
    return _read("views.css")
