"""A model's output in any of its forms: text, chunks, token ids, or a captured stream."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from workbench.parsing.formats.detect import detect_from_output
from workbench.parsing.formats.spec import Format
from workbench.parsing.pieces import StandInTokens
from workbench.protocol.sse import looks_like_sse

Output = str | Sequence[str] | Sequence[int] | None


class PlainText(str):
    """Text that is never taken for a captured stream, although it looks like one."""


class Reading(NamedTuple):
    """An output, and a sentence that says how it was read. Plain text needs no sentence."""

    output: str | list[str] | list[int]
    note: str | None = None


def is_stream(output: object) -> bool:
    """Whether an output is a server's event stream, as `curl -N` captures it."""
    return isinstance(output, str) and not isinstance(output, PlainText) and looks_like_sse(output)


def read_output(text: str, *, as_text: bool = False) -> Reading:
    """What a file or a text box holds: a JSON list of chunks or ids, a stream, or plain text.

    With `as_text`, it is plain text whatever it looks like.
    """
    if is_stream(text):
        if as_text:
            return Reading(PlainText(text))
        return Reading(text, "Read as a captured event stream.")
    if as_text or not text.lstrip().startswith("["):
        return Reading(text)
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):
        return Reading(text)
    types = {type(item) for item in items}
    if types == {str}:
        return Reading(items, _list_note(len(items), "chunk"))
    if types == {int}:
        return Reading(items, _list_note(len(items), "token id"))
    return Reading(text)


def _list_note(length: int, noun: str) -> str:
    plural = "" if length == 1 else "s"
    return f"Read as a list of {length:,} {noun}{plural}."


def in_pieces(output: Output, spec: Format | None, thinking: bool | None) -> Output:
    """Whole text, cut about as a model would stream it, so that there are steps to look at.

    Any other form of output is returned as it is.
    """
    if not isinstance(output, str) or is_stream(output):
        return output
    return StandInTokens(spec or detect_from_output(output, thinking)).split(output)
