"""What is wrong with the deltas that a server sent."""

from collections.abc import Iterator, Sequence

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.parsing.arguments import CallChecker
from workbench.parsing.formats.load import shipped
from workbench.parsing.readers.base import Schemas
from workbench.protocol.response import Delta, Message, ToolCall, ToolCallDelta


def check_leaks(message: Message, text: str) -> Iterator[Finding]:
    """A finding for each field that holds markers of a shipped format.

    `text` is all that the stream sent, in which offsets are counted.
    """
    known: set[str] = set()
    for spec in shipped().values():
        known.update(spec.markers.values())
    fields: list[tuple[str, str, Severity]] = [
        ("content", message.content or "", "error"),
        ("reasoning", message.reasoning or "", "warning"),
    ]
    for name, value, severity in fields:
        leaked = [marker for marker in sorted(known) if marker in value]
        if not leaked:
            continue
        leaked.sort(key=value.index)
        yield Finding(
            "marker-leak",
            severity,
            f"{listing(leaked)} reached the client as {name}. The server did not parse the "
            "output: start it with the model's tool-call and reasoning parsers.",
            "response",
            offset=max(text.find(leaked[0]), 0),
            blame="server",
            subject=f"{listing(leaked)} in {name}",
        )


def check_calls(
    deltas: Sequence[Delta], reason: str | None, message: Message, schemas: Schemas | None
) -> Iterator[Finding]:
    """At most one finding for each call. `reason` is the stream's finish reason.

    A wrong name or wrong arguments blame nobody: a stream does not show whether the model wrote
    them, or the server's parser garbled them.
    """
    parts_by_index: dict[int, list[ToolCallDelta]] = {}
    for delta in deltas:
        for part in delta.tool_calls:
            parts_by_index.setdefault(part.index, []).append(part)

    checker = CallChecker(schemas, "response")
    for position, index in enumerate(sorted(parts_by_index)):
        call = message.tool_calls[position]
        invalid = _check_parts(parts_by_index[index], position, call)
        if invalid is not None:
            yield invalid
            continue
        finding = checker.check(call.function)
        if finding is None:
            continue
        is_cut = reason == "length" and position == len(parts_by_index) - 1
        if is_cut and finding.code == "invalid-arguments":
            name = call.function.name
            text = f"The stream reached max_tokens inside the call to {name}. Raise it."
            subject = f"the arguments of {name}"
            finding = Finding("truncated-call", "error", text, "response", subject=subject)
        yield finding


def _check_parts(parts: list[ToolCallDelta], position: int, call: ToolCall) -> Finding | None:
    """The finding for one call's deltas, if clients can't join them into the right call."""
    index = parts[0].index
    names = [part.function.name for part in parts if part.function.name]
    ids = [part.id for part in parts if part.id]
    joined = None
    if index != position:
        problem = "leaves a gap in the indexes"
    elif not names:
        problem = "never gets a name"
    elif not ids:
        problem = "never gets an id"
    elif len(ids) > 1:
        problem = f"gets an id {len(ids)} times"
        joined = quote(call.id)
    elif len(names) > len(set(names)):
        problem = "gets its name again"
        joined = repr(call.function.name)
    else:
        return None
    subject = f"Call {index} {problem}"
    what = subject
    if joined is not None:
        what += f", which clients join into {joined}"
    text = f"{what}. Report it to the server's makers."
    return Finding("invalid-delta", "error", text, "response", subject=subject)


def check_ending(
    reason: str | None, message: Message, *, is_broken: bool, has_named_tool: bool | None
) -> Iterator[Finding]:
    """The finding for a finish reason that is missing, or that does not fit the message.

    `is_broken` says that the stream has a finding already which explains a missing one.
    """
    if reason is None and not is_broken:
        text = "The stream ends with no finish_reason, so it was cut off. Retry it."
        yield Finding("broken-stream", "error", text, "response")
    elif reason == "tool_calls" and not message.tool_calls:
        text = "finish_reason is 'tool_calls', but no call arrived. The server's parser lost it."
        yield Finding(
            "wrong-finish-reason", "error", text, "response", blame="server", subject=reason
        )
    elif reason == "stop" and message.tool_calls and not has_named_tool:
        text = (
            "Calls arrived, but finish_reason is 'stop'. Clients that wait for 'tool_calls' will "
            "not run them. That is right only when tool_choice names a tool."
        )
        blame: Blame | None = None if has_named_tool is None else "server"
        yield Finding(
            "wrong-finish-reason", "warning", text, "response", blame=blame, subject=reason
        )
