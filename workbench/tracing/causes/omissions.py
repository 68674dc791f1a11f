"""Parts of a request that are dropped on the way to the model, most often by a gateway."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workbench.core.finding import Severity
from workbench.core.values import Json

Measure = Callable[[Json], int | None]
"""A function that gives the length of a request's prompt, or None if it has none."""

_GATEWAY_ADVICE = "Look for a gateway that removes {}: send the request to the engine directly."


@dataclass(frozen=True)
class Omission:
    """The `request` that is left. `what` says the loss in words that follow "The server"."""

    name: str
    request: Json
    what: str
    path: str
    advice: str = ""
    severity: Severity = "error"


def without_tools(request: Json) -> Omission | None:
    if not request.get("tools"):
        return None
    rest = {name: value for name, value in request.items() if name not in ("tools", "tool_choice")}
    if request.get("tool_choice") == "none":
        what = "leaves the tools out of the prompt, as tool_choice is 'none'"
        return Omission("no tools", rest, what, "tools", severity="info")
    what = "leaves the tools out of the prompt, so the model can't call them"
    advice = f"{_GATEWAY_ADVICE.format('them')} If there is none, turn its tool calling on."
    return Omission("no tools", rest, what, "tools", advice)


def without_system(request: Json) -> Omission | None:
    first, *others = request["messages"]
    if first["role"] not in ("system", "developer") or not others:
        return None
    rest = request | {"messages": others}
    what = f"drops the {first['role']} message"
    return Omission("system", rest, what, "messages[0]", _GATEWAY_ADVICE.format("it"))


def without_history(request: Json, measure: Measure, length: int) -> Iterator[Omission]:
    """The ways to drop the oldest turns that leave a prompt of just this length."""
    messages = request["messages"]
    turns = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if len(turns) < 2:
        return
    for kept in sorted({turns[0], 0}, reverse=True):  # With the system message, and without.
        shorter = [_without_messages(request, kept, end) for end in turns[1:]]
        nearest = bisect_left(shorter, -length, key=lambda one: -(measure(one.request) or 0))
        if nearest < len(shorter) and measure(shorter[nearest].request) == length:
            yield shorter[nearest]


def _without_messages(request: Json, start: int, end: int) -> Omission:
    messages = request["messages"]
    rest = request | {"messages": messages[:start] + messages[end:]}
    path = f"messages[{start}]"
    dropped = path if end - start == 1 else f"{path} to messages[{end - 1}]"
    what = f"drops {dropped}, so the model does not know the earlier turns"
    return Omission("history", rest, what, path, _GATEWAY_ADVICE.format("them"))
