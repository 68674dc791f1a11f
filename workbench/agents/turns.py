"""A message as something that can be recognised in another request."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from workbench.core.values import Json
from workbench.protocol.changes import REASONING_KEYS, content_text

TurnKey = tuple[int, int]
"""A turn's `gist`, and how many turns before it in its request have the same."""


@dataclass(frozen=True, eq=False)
class KnownTurn:
    """One message. Requests that send the same message share one `KnownTurn`."""

    message: Json

    @property
    def role(self) -> str:
        return str(self.message["role"])

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")

    @cached_property
    def text(self) -> str:
        return content_text(self.message.get("content"))

    @cached_property
    def reasoning(self) -> str:
        return content_text(next(filter(None, map(self.message.get, REASONING_KEYS)), None))

    @cached_property
    def calls(self) -> list[Json]:
        """Each call as its `id`, its `name` and its `arguments`."""
        calls = []
        for call in self.message.get("tool_calls") or ():
            function = call.get("function", call)
            arguments = function.get("arguments")
            calls.append({"id": call.get("id"), "name": function["name"], "arguments": arguments})
        return calls

    @cached_property
    def gist(self) -> int:
        """A hash that survives what clients do to a message: new ids, other JSON, no reasoning."""
        if self.calls:
            return hash(tuple((call["name"], _canonical(call["arguments"])) for call in self.calls))
        content = self.message.get("content")
        parts = content if isinstance(content, list) else []
        media = [_without_marker(part) for part in parts if _is_media(part)]
        return hash((self.role, self.text.strip(), _canonical(media)))


def turn_keys(turns: Iterable[KnownTurn]) -> list[TurnKey]:
    """A key for each turn. Two turns that say the same get different ones."""
    seen: Counter[int] = Counter()
    keys = []
    for turn in turns:
        keys.append((turn.gist, seen[turn.gist]))
        seen[turn.gist] += 1
    return keys


def _is_media(part: object) -> bool:
    return isinstance(part, dict) and "text" not in part


def _without_marker(part: Json) -> Json:
    return {key: value for key, value in part.items() if key != "cache_control"}


def _canonical(arguments: object) -> str:
    try:
        if isinstance(arguments, str):
            arguments = json.loads(arguments or "{}")
        return json.dumps(arguments or {}, sort_keys=True, default=repr)
    except (ValueError, TypeError, RecursionError):
        return str(arguments)
