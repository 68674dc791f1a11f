"""The base of every stage's result."""

import json
import os
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, PlainSerializer, TypeAdapter, ValidationError

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name, read_json
from workbench.core.validation import first_problem
from workbench.core.write import write_atomically

AS_OBJECT = PlainSerializer(
    lambda row: row._asdict()
)  # For a NamedTuple, which would be written as a list.
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Record:
    """A frozen dataclass that serialises to JSON and displays itself in a notebook."""

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(ser_json_inf_nan="null")
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def deferred(cls, known: dict[str, Any], later: Callable[[str], Any]) -> Self:
        """Make a record whose other fields are computed by `later(name)` when they are first read."""
        record = object.__new__(cls)
        record.__dict__.update(known, _later=later)
        return record

    def _compute(self, name: str) -> Any:
        if name not in self.__dataclass_fields__ or "_later" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        value = self.__dict__[name] = self.__dict__["_later"](name)
        return value

    # Not spelled as a method, so that type checkers still catch misspelt fields.
    locals()["__getattr__"] = _compute

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = _adapter(type(self)).dump_python(self, mode="json", by_alias=True)
        return data

    def to_json(self, *, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False, indent=indent)

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        record: Self = _adapter(cls).validate_python(data)
        return record

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The interactive view as one self-contained page, also written to `path` if given."""
        from workbench.views.pages import export

        return export(self, path)

    def _repr_html_(self) -> str | None:
        from workbench.views.pages import embed

        return embed(self)


SCHEMA_VERSION = 1


class Stored(Record):
    kind: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, "kind": self.kind, **super().to_dict()}

    def save(self, path: PathLike) -> None:
        """Atomically: a crash leaves the old file or the new one."""
        write_atomically(path, self.to_json() + "\n")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.from_saved(read_json(path), display_name(path))

    @classmethod
    def from_saved(cls, data: Any, name: str) -> Self:
        if (
            not isinstance(data, dict)
            or data.get("kind") != cls.kind
            or "schema_version" not in data
        ):
            raise WorkbenchError(
                f"{name} is not a saved {cls.kind}. Give a file that `--save` or `.save()` wrote."
            )
        if data["schema_version"] != SCHEMA_VERSION:
            versions = f"schema_version {data['schema_version']!r}, and this release reads {SCHEMA_VERSION}"
            raise WorkbenchError(f"{name} has {versions}. Upgrade chat-workbench.")
        try:
            return cls.from_dict(data)
        except ValidationError as error:
            place, reason = first_problem(error)
            raise WorkbenchError(
                f"{name} is damaged at {place}: {reason}. Save it again."
            ) from error
