"""Where a run's context goes: each prompt by its parts, and what in them is wasted."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from workbench.agents.logged import AgentRequest
from workbench.agents.meter import MeasuredPrompt
from workbench.agents.report import ContextPart, PartKind, ToolUse
from workbench.agents.turns import KnownTurn, TurnKey, turn_keys
from workbench.core.excerpts import excerpt
from workbench.core.finding import Finding
from workbench.core.text import count, listing
from workbench.protocol.changes import tool_name
from workbench.tokens.base64_text import Base64Run, base64_finding, base64_runs

_LABEL_CHARS = 50
_SHORTEST_REPEAT_CHARS = 50  # Many results are just "ok".
_COSTLY_REPEAT_CHARS = 1000
_KINDS: dict[str, PartKind] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "results",
    "function": "results",
}

_Owner = int | str | None
"""Whose text a span is: a message's by its index, a tool's by its path, or the template's."""


@dataclass(frozen=True)
class Size:
    """An amount of prompt. Its tokens are None where nothing counts them."""

    tokens: int | None = None
    chars: int = 0

    def __add__(self, other: "Size") -> "Size":
        if other.tokens is None:
            return Size(self.tokens, self.chars + other.chars)
        return Size((self.tokens or 0) + other.tokens, self.chars + other.chars)

    def words(self, *, is_estimate: bool) -> str:
        if self.tokens is None:
            return count(self.chars, "character")
        return ("about " if is_estimate else "") + count(self.tokens, "token")


@dataclass
class _Waste:
    """One wasteful part: the step that first had it, its size, and its total over the run."""

    step: int
    path: str
    detail: str
    size: Size
    total: Size


class ContextLedger:
    """What takes the prompts of a run apart, and keeps each distinct part once."""

    def __init__(self, *, is_estimate: bool) -> None:
        self.parts: list[ContextPart] = []
        self._is_estimate = is_estimate
        self._numbers: dict[object, int] = {}
        self._base64: dict[KnownTurn, list[Base64Run]] = {}
        self._tool_sizes: dict[str, Size] = {}
        self._tool_totals: dict[str, Size] = {}
        self._calls: dict[tuple[int, TurnKey], KnownTurn] = {}
        self._repeats: dict[tuple[int, TurnKey], _Waste] = {}
        self._encoded: dict[tuple[int, TurnKey], _Waste] = {}

    def add(self, step: int, conversation: int, prompt: MeasuredPrompt) -> list[int]:
        """Take in a step's prompt, and give the number of each of its parts."""
        request = prompt.request
        answered = [*request.turns, *filter(None, [request.answer.turn])]
        keys = [(conversation, key) for key in turn_keys(answered)]
        for key, turn in zip(keys, answered, strict=True):
            if turn.role == "assistant":
                self._calls.setdefault(key, turn)
        ranges = _ranges_by_owner(prompt)
        sizes = {owner: _size_of(prompt, owned) for owner, owned in ranges.items()}
        tools = self._add_tools(request, sizes)
        repeated = _repeated_results(request.turns)
        callers = _callers(request.turns)
        numbers = []
        for owner, size in sizes.items():
            if not isinstance(owner, int):
                name = tools.get(owner or "")
                numbers.append(self._fixed_part(request, owner, name, size))
                continue
            note = self._note_base64(step, keys[owner], prompt, owner, ranges[owner])
            if owner in repeated:
                note = self._note_repeat(step, keys[owner], request, owner, repeated[owner], size)
            numbers.append(self._message_part(request, owner, callers.get(owner), size, note))
        return numbers

    def _add_tools(self, request: AgentRequest, sizes: dict[_Owner, Size]) -> dict[str, str]:
        """Count the request's tools, and give their names by their paths."""
        names = {}
        for index, tool in enumerate(request.chat.tools or ()):
            name = tool_name(tool)
            names[f"tools[{index}]"] = name
            unwritten = Size(None if self._is_estimate else 0)
            self._tool_sizes[name] = sizes.get(f"tools[{index}]", unwritten)
            self._tool_totals[name] = self._tool_totals.get(name, Size()) + self._tool_sizes[name]
        return names

    def _fixed_part(
        self, request: AgentRequest, path: str | None, name: str | None, size: Size
    ) -> int:
        key = (path, name, size)
        if key not in self._numbers:
            part = ContextPart(
                kind="tools" if path else "template",
                path=path and request.sent_path(path),
                label=name or "The template's own text",
                tokens=size.tokens,
                chars=size.chars,
            )
            self._keep(key, part)
        return self._numbers[key]

    def _message_part(
        self, request: AgentRequest, index: int, caller: str | None, size: Size, note: str | None
    ) -> int:
        turn = request.turns[index]
        key = (turn, index, request.protocol, caller, size, note)
        if key not in self._numbers:
            names = [caller] if caller else [call["name"] for call in turn.calls]
            said = " ".join(excerpt(turn.text, chars=_LABEL_CHARS).split())
            part = ContextPart(
                kind=_KINDS.get(turn.role, "user"),
                path=request.sent_path(f"messages[{index}]"),
                label=": ".join(filter(None, [listing(names), said])),
                tokens=size.tokens,
                chars=size.chars,
                note=note,
            )
            self._keep(key, part)
        return self._numbers[key]

    def _keep(self, key: object, part: ContextPart) -> None:
        self._numbers[key] = len(self.parts)
        self.parts.append(part)

    def _note_repeat(
        self,
        step: int,
        key: tuple[int, TurnKey],
        request: AgentRequest,
        index: int,
        original: int,
        size: Size,
    ) -> str:
        first_path = request.sent_path(f"messages[{original}]")
        if key not in self._repeats:
            path = request.sent_path(f"messages[{index}]")
            self._repeats[key] = _Waste(step, path, first_path, size, Size())
        self._repeats[key].total += size
        return f"repeats {first_path}"

    def _note_base64(
        self,
        step: int,
        key: tuple[int, TurnKey],
        prompt: MeasuredPrompt,
        index: int,
        ranges: list[tuple[int, int]],
    ) -> str | None:
        """A message is searched once, as the prompt has it: a template may write an image out."""
        turn = prompt.request.turns[index]
        if self._base64.get(turn) == []:
            return None
        runs = [run for start, end in ranges for run in base64_runs(prompt.text, start, end)]
        self._base64[turn] = runs
        if not runs:
            return None
        size = _size_of(prompt, [(run.start, run.end) for run in runs])
        if key not in self._encoded:
            holders = (span for span in prompt.spans if span.start <= runs[0].start < span.end)
            path = prompt.request.sent_path(next(holders).path or f"messages[{index}]")
            self._encoded[key] = _Waste(step, path, runs[0].content, size, Size())
        self._encoded[key].total += size
        return "base64 as text"

    def tools(self) -> list[ToolUse]:
        """Each tool that a request listed, in the order in which they first were."""
        calls = Counter(call["name"] for turn in self._calls.values() for call in turn.calls)
        return [
            ToolUse(
                name=name,
                tokens=size.tokens,
                chars=size.chars,
                run_tokens=self._tool_totals[name].tokens,
                calls=calls[name],
            )
            for name, size in self._tool_sizes.items()
        ]

    def unused_tools(self) -> Iterator[Finding]:
        """The finding for tools that take room in every prompt, if the log shows any answer."""
        names = [tool.name for tool in self.tools() if tool.chars and not tool.calls]
        if not names or not self._calls:
            return
        names.sort(key=lambda name: -self._tool_sizes[name].chars)
        size = sum((self._tool_sizes[name] for name in names), Size())
        total = sum((self._tool_totals[name] for name in names), Size())
        message = (
            f"No answer in this log calls {listing(names, 12)}. That is {self._cost(size, total)}. "
            "Leave out what the task can do without, from the first request on."
        )
        yield Finding("unused-tool", "info", message, "request", path="tools")

    def waste(self) -> Iterator[tuple[int, Finding]]:
        """The finding for each repeated result and each text of base64, with its first step."""
        for waste in self._encoded.values():
            finding = base64_finding(waste.path, waste.detail, self._cost(waste.size, waste.total))
            yield waste.step, finding
        for waste in self._repeats.values():
            message = (
                f"The result in {waste.path} is the same as that in {waste.detail}. That is "
                f"{self._cost(waste.size, waste.total)}. "
                "Have the tool say that nothing has changed."
            )
            finding = Finding("repeated-result", "info", message, "request", path=waste.path)
            if waste.size.chars >= _COSTLY_REPEAT_CHARS:
                finding = replace(finding, severity="warning")
            yield waste.step, finding

    def _cost(self, size: Size, total: Size) -> str:
        once, in_all = (amount.words(is_estimate=self._is_estimate) for amount in (size, total))
        return f"{once} in a prompt, and {in_all} over the run"


def as_runs(numbers: list[int]) -> list[tuple[int, int]]:
    """Numbers as ranges. A growing history is a few, however long it is.

    >>> as_runs([7, 1, 2, 3])
    [(7, 8), (1, 4)]
    """
    runs: list[tuple[int, int]] = []
    for number in numbers:
        start = runs.pop()[0] if runs and runs[-1][1] == number else number
        runs.append((start, number + 1))
    return runs


def _ranges_by_owner(prompt: MeasuredPrompt) -> dict[_Owner, list[tuple[int, int]]]:
    ranges: dict[_Owner, list[tuple[int, int]]] = {}
    for start, end, _, _, _, message, item in prompt.spans:
        owner: _Owner = message
        if item is not None and item.startswith("tools["):
            owner = item
        owned = ranges.setdefault(owner, [])
        if owned and owned[-1][1] == start:
            owned[-1] = (owned[-1][0], end)
        else:
            owned.append((start, end))
    return ranges


def _size_of(prompt: MeasuredPrompt, ranges: list[tuple[int, int]]) -> Size:
    first, *rest = [Size(prompt.tokens_between(start, end), end - start) for start, end in ranges]
    return sum(rest, first)


def _repeated_results(turns: list[KnownTurn]) -> dict[int, int]:
    """For each result that an earlier one equals, the index of that one."""
    firsts: dict[int, int] = {}
    repeated = {}
    for index, turn in enumerate(turns):
        if _KINDS.get(turn.role) == "results" and len(turn.text) >= _SHORTEST_REPEAT_CHARS:
            first = firsts.setdefault(turn.gist, index)
            if first != index:
                repeated[index] = first
    return repeated


def _callers(turns: list[KnownTurn]) -> dict[int, str]:
    """The name of the tool that each result is of, by the result's index."""
    names: dict[str, str] = {}
    callers = {}
    for index, turn in enumerate(turns):
        for call in turn.calls:
            names[str(call["id"])] = call["name"]
        if _KINDS.get(turn.role) == "results":
            name = names.get(str(turn.message.get("tool_call_id"))) or turn.message.get("name")
            callers[index] = str(name or "")
    return callers
