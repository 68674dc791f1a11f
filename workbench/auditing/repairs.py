"""The repairs that change how a row is stored, and not what it says. Each is opt-in."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from workbench.auditing.padding import padded_paths, without_padding
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.core.values import Json, private_copy

NULL_PADDING = "null-padding"
DOUBLE_ENCODING = "double-encoded-arguments"
REPAIRS = (NULL_PADDING, DOUBLE_ENCODING)

_CHAT_COLUMNS = ("messages", "conversations", "prompt", "completion", "chosen", "rejected")
_DONE = {NULL_PADDING: "Removed the null at", DOUBLE_ENCODING: "Decoded"}


def chosen_repairs(repair: bool | str | Iterable[str] | None) -> frozenset[str]:
    """The repairs that an option names. True and "all" name each."""
    if isinstance(repair, bool) or repair is None:
        return frozenset(REPAIRS if repair else ())
    names = (
        list(repair) if isinstance(repair, Iterable) and not isinstance(repair, str) else [repair]
    )
    for name in names:
        if name not in (*REPAIRS, "all"):
            raise WorkbenchError(f"The repair {name!r} is unknown. There are {listing(REPAIRS)}.")
    return frozenset(REPAIRS if "all" in names else names)


def repairable_columns(columns: Mapping[str, str]) -> list[str]:
    """The dataset's names of the columns that a repair may change, with that of the tools last."""
    return list(dict.fromkeys(columns.get(name, name) for name in (*_CHAT_COLUMNS, "tools")))


@dataclass(frozen=True)
class Repairer:
    """Some repairs. `wants_objects` says that the template would quote arguments that are text."""

    codes: frozenset[str]
    columns: Mapping[str, str]
    wants_objects: bool

    def repair(self, row: object) -> tuple[object, list[Finding]]:
        """A repaired copy of a row, and what was done to it. A sound row is returned as it is."""
        done: dict[str, list[str]] = {code: [] for code in REPAIRS}
        repaired = row
        with suppress(RecursionError):  # The row's checks will say that it is too deep.
            if isinstance(row, list):
                repaired = self._repair_chat(row, None, "messages", done)
            elif isinstance(row, Mapping):
                repaired = self._repair_columns(row, done)
        findings = [
            Finding(code, "info", f"{_DONE[code]} {listing(paths)}.", "request", path=paths[0])
            for code, paths in done.items()
            if paths and repaired is not row
        ]
        return (repaired if findings else row), findings

    def _repair_columns(self, row: Mapping[str, object], done: dict[str, list[str]]) -> Json:
        repaired = dict(row)
        *chat_names, tools_name = repairable_columns(self.columns)
        tools = _as_list(row.get(tools_name))
        if tools and NULL_PADDING in self.codes and (paths := padded_paths([], tools)):
            _, tools = without_padding([], tools)
            repaired[tools_name] = _stored_like(row[tools_name], tools)
            done[NULL_PADDING] += [tools_name + path.removeprefix("tools") for path in paths]
        for name in chat_names:
            messages = _as_list(row.get(name))
            if messages is not None:
                mended = self._repair_chat(messages, tools, name, done)
                if mended is not messages:
                    repaired[name] = _stored_like(row[name], mended)
        return repaired

    def _repair_chat(
        self, messages: list[Json], tools: list[Json] | None, name: str, done: dict[str, list[str]]
    ) -> list[Json]:
        # Arguments that are text were never padded, so their nulls are meant: this comes first.
        if NULL_PADDING in self.codes and (paths := padded_paths(messages, tools)):
            messages, _ = without_padding(messages, tools)
            done[NULL_PADDING] += [name + path.removeprefix("messages") for path in paths]
        if DOUBLE_ENCODING in self.codes and any(self._decodings(messages)):
            messages = private_copy(messages)
            for path, function, arguments in self._decodings(messages):
                function["arguments"] = arguments
                done[DOUBLE_ENCODING].append(name + path)
        return messages

    def _decodings(self, messages: list[Json]) -> Iterator[tuple[str, Json, object]]:
        """Each call whose arguments are encoded too often: their path, it, and what they mean."""
        for index, message in enumerate(messages):
            calls = message.get("tool_calls") if isinstance(message, dict) else None
            for position, call in enumerate(calls if isinstance(calls, list) else ()):
                path = f"[{index}].tool_calls[{position}]"
                function = call
                if isinstance(call, dict) and "function" in call:
                    function = call["function"]
                    path += ".function"
                if isinstance(function, dict) and isinstance(function.get("arguments"), str):
                    arguments = self._decoded(function["arguments"])
                    if arguments != function["arguments"]:
                        yield f"{path}.arguments", function, arguments

    def _decoded(self, arguments: str) -> object:
        """The object that is encoded, or its JSON text. Text without an object is unchanged."""
        text = arguments
        with suppress(ValueError):
            while isinstance(value := json.loads(text, object_pairs_hook=_unique_keys), str):
                text = value
            if isinstance(value, dict):
                return value if self.wants_objects else text
        return arguments


def _unique_keys(pairs: list[tuple[str, object]]) -> Json:
    """An object. One with a repeated key is refused, since decoding it would lose a value."""
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError("a key is repeated")
    return value


def _as_list(value: object) -> list[Json] | None:
    """A column's list, which may be stored as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError):
            value = json.loads(value)
    return value if isinstance(value, list) else None


def _stored_like(original: object, value: object) -> object:
    if isinstance(original, str):
        return json.dumps(value, ensure_ascii=False)
    return value
