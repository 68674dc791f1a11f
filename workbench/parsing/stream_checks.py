"""What is wrong with the deltas that a server sent."""

from collections.abc import Iterator, Sequence

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.parsing.arguments import check_call
from workbench.parsing.formats.load import shipped
from workbench.parsing.readers.base import Schemas
from workbench.protocol.response import Delta, Message, ToolCallDelta


def _finding(code: str, severity: Severity, text: str, offset: int | None = None) -> Finding:
    return Finding(code, severity, text, "response", offset=offset)


def leaks(message: Message, text: str) -> Iterator[Finding]:
    for name, said in (("content", message.content), ("reasoning", message.reasoning)):
        markers = {
            marker
            for spec in shipped().values()
            for marker in spec.markers.values()
            if marker in (said or "")
        }
        if markers:
            ordered = sorted(markers, key=(said or "").index)
            advice = "The server did not parse the output: start it with the model's tool-call and reasoning parsers."
            leak = f"{listing(ordered)} reached the client as {name}. {advice}"
            yield _finding(
                "marker-leak",
                "error" if name == "content" else "warning",
                leak,
                max(text.find(ordered[0]), 0),
            )


def calls(
    deltas: Sequence[Delta], reason: str | None, message: Message, schemas: Schemas | None
) -> Iterator[Finding]:
    pieces: dict[int, list[ToolCallDelta]] = {}
    for piece in (piece for delta in deltas for piece in delta.tool_calls):
        pieces.setdefault(piece.index, []).append(piece)
    for position, ((index, parts), call) in enumerate(
        zip(sorted(pieces.items()), message.tool_calls, strict=True)
    ):
        names = [part.function.name for part in parts if part.function.name]
        ids = [part.id for part in parts if part.id]
        problem = (
            (index != position and "leaves a gap in the indexes")
            or (not names and "never gets a name")
            or (not ids and "never gets an id")
            or (
                len(ids) > 1
                and f"gets an id {len(ids)} times, which clients join into {quote(call.id)}"
            )
            or (
                len(names) > len(set(names))
                and f"gets its name again, which clients join into {call.function.name!r}"
            )
        )
        if problem:
            yield _finding(
                "invalid-delta",
                "error",
                f"Call {index} {problem}. Report it to the server's makers.",
            )
        elif found := check_call(call.function, schemas, None, "response"):
            is_cut = (
                reason == "length" and position == len(pieces) - 1 and found.code != "unknown-tool"
            )
            cut = (
                f"The stream reached max_tokens inside the call to {call.function.name}. Raise it."
            )
            yield _finding("truncated-call", "error", cut) if is_cut else found


def ending(reason: str | None, message: Message, *, is_broken: bool) -> Iterator[Finding]:
    if reason is None and not is_broken:
        yield _finding(
            "broken-stream",
            "error",
            "The stream ends with no finish_reason, so it was cut off. Retry it.",
        )
    elif reason == "tool_calls" and not message.tool_calls:
        text = "finish_reason is 'tool_calls', but no call arrived. The server's parser lost it."
        yield _finding("wrong-finish-reason", "error", text)
    elif reason == "stop" and message.tool_calls:
        text = "Calls arrived, but finish_reason is 'stop'. Clients that wait for 'tool_calls' will not run them."
        yield _finding(
            "wrong-finish-reason",
            "warning",
            f"{text} That is right only when tool_choice names a tool.",
        )
