"""Formats from TOML: the shipped ones by name, and users' own from a file or from text."""

import os
import re
import tomllib
from functools import cache, lru_cache
from importlib import resources
from pathlib import Path
from typing import Protocol, runtime_checkable

from pydantic import ValidationError

from workbench.core.errors import FormatError
from workbench.core.files import PathLike, read_text, require_whole_characters
from workbench.core.record import Migration
from workbench.core.text import quote, suggestion
from workbench.core.validation import first_problem
from workbench.core.values import Json
from workbench.parsing.formats.compiler.machine import AmbiguousSyntax
from workbench.parsing.formats.compiler.tables import SYNTAX_KEYS, expanded
from workbench.parsing.formats.faults import first_fault
from workbench.parsing.formats.spec import Format


@runtime_checkable
class HasToml(Protocol):
    """What `find_format` gives."""

    def to_toml(self) -> str: ...


FormatLike = Format | HasToml | PathLike

MIGRATIONS: dict[int, Migration] = {}
"""For each outdated `version` of format files, the function that turns its data into the next's.

Version 1 (states) and version 2 (a syntax) are both current. A new key with a default needs no new
version. For any other change, add one to `Format.version`, add the migration, and keep a sample of
the old version in `tests/cases`.
"""

_TOO_LARGE = "has a value or a pattern that is too large or too deeply nested."
_TABLE = re.compile(rf"states|^\s*\[?({'|'.join(SYNTAX_KEYS)})\b", re.MULTILINE)


def load_format(format: FormatLike) -> Format:
    """A format by its name or a server's name for it, or the one in a TOML file or in TOML text."""
    if isinstance(format, Format):
        return format
    if not isinstance(format, str) and isinstance(format, HasToml):
        return _from_text(format.to_toml())
    if not isinstance(format, str | os.PathLike):
        raise FormatError(
            f"A format is a name, a TOML file or TOML text, not {type(format).__name__}."
        )
    name = os.fspath(format)
    if name in shipped():
        return shipped()[name]
    if "\n" in name and _TABLE.search(name):
        return _from_text(name)

    from workbench.parsing.formats.names import format_names, named_format

    if not name.endswith(".toml") and (named := named_format(name)) is not None:
        return named
    if name.endswith(".toml") or os.path.isfile(name):  # noqa: PTH113 (never raises)
        return parse_format(read_text(format), name)
    hint = suggestion(name[:100], format_names())
    if "+" in name:
        hint = f"Two parsers follow their server's name, as in {quote('vllm:' + name)}."
    raise FormatError(f"There is no format {quote(name)}. {hint} A .toml file works too.")


@lru_cache(maxsize=64)
def _from_text(text: str) -> Format:
    """The format in TOML text. A server that makes a parser for each request compiles it once."""
    for spec in shipped().values():
        if spec.source == text:
            return spec
    return parse_format(text, "custom")


def parse_format(text: str, source: str) -> Format:
    """The format in TOML text, checked. `source` is what errors call it, and its default name."""
    require_whole_characters(text, source)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise FormatError(f"{source} is not valid TOML: {error}.") from error
    except (RecursionError, ValueError) as error:
        raise FormatError(f"{source} {_TOO_LARGE}") from error
    return build_format({**data, "source": text}, source)


def write_format(data: Json) -> Format:
    """The format with this data, which is written out as its TOML."""
    from workbench.parsing.formats.toml_text import toml_of

    return build_format({**data, "source": toml_of(data)}, data["name"])


def amended_format(spec: Format, **tables: Json) -> Format:
    """A format with some tables of its file replaced."""
    from workbench.parsing.formats.toml_text import with_tables

    return parse_format(with_tables(spec.source, tables), spec.name)


def build_format(data: Json, source: str) -> Format:
    """The format that a file's data describes, checked."""
    try:
        data = _migrated(data)
        if data.get("version", 2) == 2 and not data.keys().isdisjoint(SYNTAX_KEYS):
            data = {**expanded(data), "version": 2}
        spec = Format.model_validate({"name": Path(source).stem, **data})
    except AmbiguousSyntax as error:
        raise FormatError(f"{source}, calls: {error}.") from error
    except ValidationError as error:
        path, reason = first_problem(error)
        raise FormatError(f"{source}, {path}: {reason}.") from error
    except (RecursionError, OverflowError, ValueError) as error:
        raise FormatError(f"{source} {_TOO_LARGE}") from error
    fault = first_fault(spec)
    if fault is not None:
        raise FormatError(f"{source}: {fault}")
    return spec


@cache
def shipped() -> dict[str, Format]:
    """The formats that come with the package, by name."""
    formats = {}
    for file in sorted(resources.files(__package__).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".toml"):
            spec = parse_format(file.read_text("utf-8"), file.name)
            formats[spec.name] = spec
    return formats


def as_argument(spec: Format) -> str:
    """The text from which `load_format` gives this format again."""
    if shipped().get(spec.name) is spec:
        return spec.name

    from workbench.parsing.formats.names import is_named

    return spec.name if is_named(spec) else spec.source


def _migrated(data: Json) -> Json:
    """A file's data in the current version. A file that states none is of version 1."""
    for version, migrate in sorted(MIGRATIONS.items()):
        if data.get("version", 1) == version:
            data = {**migrate(data), "version": version + 1}
    return data
