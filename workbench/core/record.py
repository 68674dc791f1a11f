"""The base of every stage's result, and of the results that are saved to files."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import ConfigDict, Field, PlainSerializer, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name, parse_json_values, read_text
from workbench.core.validation import first_problem
from workbench.core.values import Json
from workbench.core.write import write_atomically

# Annotates a newer field, which is left out while it is empty: an old file is written as it was.
UNLESS_EMPTY = Field(exclude_if=lambda value: not value)

# Annotates a NamedTuple field, which would otherwise be written as a list.
AS_OBJECT = PlainSerializer(lambda row: row._asdict())

Migration = Callable[[Json], Json]

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_SUMMARY_LINE = re.compile(r'\A\{"summary": \{.*\},\r?\n')


class Damage(WorkbenchError):
    """A saved record's values contradict one another at `path`."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(reason, path=path)


def encodable_json(
    value: object, *, indent: int | None = None, separators: tuple[str, str] | None = None
) -> str:
    """JSON text that can be written as UTF-8: half of a character becomes U+FFFD."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, separators=separators)
    if text.isascii():
        return text
    return _LONE_SURROGATE.sub("\ufffd", text)


def with_whole_keys(value: object) -> object:
    """A copy with U+FFFD for half of a character in any key, which pydantic can't serialise."""
    if isinstance(value, list | tuple):
        return [with_whole_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {}
    for key, item in value.items():
        if isinstance(key, str):
            key = _LONE_SURROGATE.sub("\ufffd", key)
        copy[key] = with_whole_keys(item)
    return copy


class Record:
    """A frozen dataclass that serialises to JSON and displays itself in a notebook.

    A record is a value: changing what it was made from does not change it.
    """

    view: ClassVar[str]
    """Its key in `VIEWS`, in `views/static/views.js`. A key that is not there shows as JSON."""

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(ser_json_inf_nan="null")
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def deferred(cls, known: Mapping[str, object], later: Callable[[str], object]) -> Self:
        """A record whose other fields are computed by `later(name)` when they are first read."""
        record = object.__new__(cls)
        record.__dict__.update(known, _later=later)
        return record

    if not TYPE_CHECKING:  # Type checkers would take any misspelt field for a deferred one.

        def __getattr__(self, name: str) -> object:
            if name not in self.__dataclass_fields__ or "_later" not in self.__dict__:
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
            value = self.__dict__["_later"](name)
            self.__dict__[name] = value
            return value

    def __getstate__(self) -> dict[str, object]:
        """The fields, with the deferred ones computed, for pickling and copying."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_dict(self) -> Json:
        """The record as plain JSON values."""
        adapter = _adapter(type(self))
        try:
            data: Json = adapter.dump_python(self, mode="json", by_alias=True)
        except (UnicodeEncodeError, PydanticSerializationError):
            values = with_whole_keys(adapter.dump_python(self, by_alias=True))
            data = to_jsonable_python(values, inf_nan_mode="null")
        return data

    def to_json(self, *, indent: int | None = None) -> str:
        """The record as JSON text."""
        data = self.to_dict()
        if indent is not None:
            return encodable_json(data, indent=indent)
        # One field at a time, since no other thread runs while one call encodes.
        pieces: list[str] = []
        for name, value in data.items():
            pieces += [", " if pieces else "", json.dumps(name), ": ", encodable_json(value)]
        return "".join(["{", *pieces, "}"])

    @classmethod
    def from_dict(cls, data: object) -> Self:
        """The record that gave this `to_dict()`."""
        record: Self = _adapter(cls).validate_python(data)
        return record

    def to_html(self, path: PathLike | None = None) -> str:
        """The interactive view as one self-contained page, also written to `path` if given."""
        from workbench.views.pages import export

        return export(self, path)

    def _repr_html_(self) -> str | None:
        from workbench.views.pages import embed

        return embed(self)


class Stored(Record):
    """A record that is saved to files, which must keep opening in every later release.

    A new field with a default needs no new version. For any other change, raise `version`, add
    the migration from the old one, and keep a sample of the old one in `tests/cases`.
    """

    kind: ClassVar[str]
    version: ClassVar[int]
    """The version of `to_dict()`."""
    migrations: ClassVar[Mapping[int, Migration]] = {}
    """For each older version, the function that turns its data into the next version's."""

    def to_dict(self) -> Json:
        return {"schema_version": self.version, "kind": self.kind, **super().to_dict()}

    def saved_json(self) -> str:
        """The text that `save` writes."""
        return self.to_json()

    def save(self, path: PathLike) -> None:
        """Write the record as JSON. A crash leaves the old file or the new one."""
        write_atomically(path, self.saved_json() + "\n")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a file that `save` wrote, in this release or an earlier one."""
        name = display_name(path)
        # The history's summary is no part of the record, and may hold half of a character.
        text = _SUMMARY_LINE.sub("{\n", read_text(path))
        values = parse_json_values(text, name)
        data = values[0] if len(values) == 1 else values
        return cls.from_saved(data, name)

    @classmethod
    def saved_version(cls, data: Json) -> object:
        """The version that a file's data claims, or None if it is not of this kind."""
        if data.get("kind") != cls.kind:
            return None
        return data.get("schema_version")

    @classmethod
    def from_saved(cls, data: object, name: str) -> Self:
        """The record in a file's decoded JSON. `name` is what errors call the file."""
        if not isinstance(data, dict) or cls.saved_version(data) is None:
            raise WorkbenchError(
                f"{name} is not a saved {cls.kind}. Give a file that `--save` or `.save()` wrote."
            )
        try:
            record = cls.from_dict(cls._migrated(data, name))
            record.check()
        except Damage as error:
            message = f"{name} is damaged at {error.path}: {error}. Save it again."
            raise WorkbenchError(message) from error
        except ValidationError as error:
            place, reason = first_problem(error)
            message = f"{name} is damaged at {place}: {reason}. Save it again."
            raise WorkbenchError(message) from error
        return record

    def check(self) -> None:
        """Raise `Damage` if the fields, though of the right types, don't fit together."""

    @classmethod
    def _migrated(cls, data: Json, name: str) -> Json:
        saved = cls.saved_version(data)
        if not isinstance(saved, int) or saved not in (*cls.migrations, cls.version):
            raise WorkbenchError(
                f"{name} has schema_version {saved!r}, which this release can't read. "
                "Upgrade chat-workbench."
            )
        try:
            for version in range(saved, cls.version):
                data = cls.migrations[version](data)
        except (LookupError, TypeError, AttributeError) as error:
            message = f"{name} is damaged: it is no whole {cls.kind} of version {saved}."
            raise WorkbenchError(message) from error
        return data
