"""Records that are saved to files, and must keep opening."""

from typing import Any, ClassVar, Self

from pydantic import ValidationError

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name, read_json
from workbench.core.record import Record
from workbench.core.validation import first_problem
from workbench.core.writing import write_atomically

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
        if not isinstance(data, dict) or data.get("kind") != cls.kind or "schema_version" not in data:
            raise WorkbenchError(f"{name} is not a saved {cls.kind}. Give a file that `--save` or `.save()` wrote.")
        if data["schema_version"] != SCHEMA_VERSION:
            versions = f"schema_version {data['schema_version']!r}, and this release reads {SCHEMA_VERSION}"
            raise WorkbenchError(f"{name} has {versions}. Upgrade chat-workbench.")
        try:
            return cls.from_dict(data)
        except ValidationError as error:
            place, reason = first_problem(error)
            raise WorkbenchError(f"{name} is damaged at {place}: {reason}. Save it again.") from error
