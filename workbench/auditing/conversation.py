"""Faults in the order of a training row's turns, and calls whose tools it never declares."""

from collections.abc import Iterator
from itertools import pairwise

from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.core.values import Json


def repeated_roles(messages: list[Json]) -> Iterator[Finding]:
    """The first user or assistant turn that follows another of its role."""
    for index, (earlier, later) in enumerate(pairwise(messages), 1):
        role = later["role"]
        if role != earlier["role"] or role not in ("user", "assistant"):
            continue
        if earlier.get("tool_calls") or later.get("tool_calls"):  # One answer, in two messages.
            continue
        missing = "an answer" if role == "user" else "a user turn"
        path = f"messages[{index}]"
        text = (
            f"messages[{index - 1}] and {path} are two {role} turns in a row, so {missing} may "
            "be missing. Add it, or join the two."
        )
        yield Finding("repeated-role", "warning", text, "request", path=path)
        return


def unanswered_ending(messages: list[Json]) -> Iterator[Finding]:
    """A finding if the last message is not the assistant's."""
    role = messages[-1]["role"]
    if role == "assistant":
        return
    path = f"messages[{len(messages) - 1}]"
    lesson = "to use a tool's result" if role == "tool" else "anything from it"
    text = (
        f"The row ends in a {role} message, {path}, that no answer follows, so the model does not "
        f"learn {lesson}. Add the answer, or end the row at the one before."
    )
    yield Finding("unanswered-ending", "warning", text, "request", path=path)


def undeclared_calls(messages: list[Json]) -> Iterator[Finding]:
    """In a row without `tools`, the first call to a tool that no earlier message names."""
    for index, message in enumerate(messages):
        for position, call in enumerate(message.get("tool_calls") or ()):
            name = call.get("function", call)["name"]
            if any(_declares(earlier, name) for earlier in messages[:index]):
                continue
            path = f"messages[{index}].tool_calls[{position}]"
            text = (
                f"{path} calls {quote(name)}, but the row has no `tools`, so the model learns to "
                "call a tool that it was never told of. Add the tools to the row."
            )
            yield Finding("call-without-tools", "warning", text, "request", path=path)
            return


def _declares(message: Json, name: str) -> bool:
    """Whether a message describes a tool. A user's words may hold a short name by chance."""
    if message["role"] in ("system", "developer"):
        return name in str(message.get("content")) or name in str(message.get("tools"))
    return message["role"] == "user" and f'"{name}"' in str(message.get("content"))
