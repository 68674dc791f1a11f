"""Who broke a cached prefix. The request is rendered again without the client's changes."""

import json
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from workbench.core.codes import Blame
from workbench.core.errors import WorkbenchError
from workbench.core.excerpts import differing_excerpts
from workbench.core.text import common_prefix
from workbench.protocol.changes import ChangeKind, FieldChange, content_text, undone, whole_changes
from workbench.protocol.paths import is_within
from workbench.protocol.request import ChatRequest
from workbench.templates.engine.source_map import Span

TEMPLATE_ADVICE = (
    "Some templates do this on purpose; to avoid the cost, render history as it was generated."
)

_MOST_TRIALS = 6
_AS_IT_WAS = "Send it as it was, and put what is new in a new message at the end."
_AT_THE_END = "Keep it the same for the whole run, or put it in a new message at the end."
# What the client did, where `{}` is the field, and what mends it.
_WORDS: dict[ChangeKind, tuple[str, str]] = {
    "timestamp": ("changed a timestamp in {}", _AT_THE_END),
    "nonce": ("changed an id or a nonce in {}", _AT_THE_END),
    "edited": ("changed {}", _AS_IT_WAS),
    "added": ("added {}", "Send it from the first request on, or not at all."),
    "removed": ("left out {}", "Keep sending it."),
    "reserialised": (
        "wrote the same JSON in another way in {}",
        "Send it back as it came, with the same spaces and order of keys.",
    ),
    "dropped-reasoning": ("dropped the reasoning of {}", "Send the reasoning back with its turn."),
    "reordered-tools": ("reordered the tools, from {} on", "Sort them, for example by name."),
    "other-tools": (
        "changed the list of tools, at {}",
        "List the same tools in every request, and restrict them with tool_choice.",
    ),
    "inserted-messages": ("inserted a message at {}", "Add messages only at the end."),
    "removed-messages": (
        "removed a message at {}",
        "Keep what was sent. If the history must shrink, cut much at once, and seldom.",
    ),
    "reordered-messages": ("reordered the messages, from {} on", "Keep the order that they had."),
    "compacted": (
        "compacted the history, from {} on",
        "That is the price of a shorter prompt: compact much at once, and seldom.",
    ),
    "other-cache": ("changed {}, which selects another cache", "Keep it for the whole run."),
}


@dataclass(frozen=True)
class PrefixCause:
    """Who broke a prefix, and for the client, with which change. None if no experiment told."""

    blame: Blame | None
    change: FieldChange | None = None


@dataclass(frozen=True, kw_only=True)
class PrefixTrial:
    """A prompt that departs from a cached text at `offset`, where `spans` of both lie.

    `render` gives any request's prompt.
    """

    earlier: ChatRequest
    request: ChatRequest
    cached_text: str
    offset: int
    spans: Sequence[Span]
    render: Callable[[ChatRequest], str]

    def cause(self, changes: Sequence[FieldChange], proven: Container[str] = ()) -> PrefixCause:
        """The change without which the prefix reaches further. With none, it is the template.

        `proven` has the `pattern` of each change that an earlier trial has found to be a cause.
        Such a one is not tried again, if the prompt departs just where it is written.
        """
        cause = self._cause_among(changes, proven)
        if cause.blame == "template":
            return self._cause_among(whole_changes(self.earlier, self.request), ())
        return cause

    def _cause_among(self, changes: Sequence[FieldChange], proven: Container[str]) -> PrefixCause:
        if not changes:
            return PrefixCause("template")
        likeliest, *others = sorted(changes, key=self._distance)
        is_known = likeliest.pattern in proven and self._distance(likeliest) == 0
        if is_known or self._is_mended_without([likeliest]):
            return PrefixCause("client", likeliest)
        is_clients = self._is_mended_without(changes)
        if is_clients is None:
            return PrefixCause(None, likeliest)
        if not is_clients:
            return PrefixCause("template")
        for change in others[:_MOST_TRIALS]:
            if self._is_mended_without([change]):
                return PrefixCause("client", change)
        return PrefixCause("client", likeliest)

    def _distance(self, change: FieldChange) -> int:
        """0 for the field that was written at the break, 1 for another of its message or tool."""
        for span in self.spans:
            if span.path and is_within(span.path, change.path):
                return 0
        for span in self.spans:
            is_of_message = span.message is not None and span.message == change.message
            if is_of_message or (span.item and is_within(change.path, span.item)):
                return 1
        return 2

    def _is_mended_without(self, changes: Sequence[FieldChange]) -> bool | None:
        """None if the template refuses the request without them."""
        try:
            text = self.render(undone(self.request, self.earlier, changes))
        except WorkbenchError:
            return None
        return common_prefix(self.cached_text, text) > self.offset


def shown_values(change: FieldChange) -> tuple[str, str]:
    """A field before and after, each as an excerpt around the difference."""
    values = (change.before, change.after)
    before, after = map(_as_text, values)
    if before == after:
        before, after = (json.dumps(value, ensure_ascii=False, default=str) for value in values)
    return differing_excerpts(before, after)


def describe_change(change: FieldChange, path: str) -> str:
    """A sentence on what the client did. `path` is the field's, in the request as it was sent."""
    deed, _ = _WORDS[change.kind]
    before, after = (repr(text) if text else "nothing" for text in shown_values(change))
    return f"The client {deed.format(path)}: {before} became {after}."


def advice_for(change: FieldChange) -> str:
    """What the client can do so that the prefix holds."""
    is_setting = change.keys[0] != "messages"
    if is_setting and change.kind in ("timestamp", "nonce", "edited"):
        return "Keep it the same for the whole run."
    return _WORDS[change.kind][1]


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, dict) and "role" in value:
        said = content_text(value.get("content")) or _as_text(value.get("tool_calls"))
        return f"{value['role']}: {said}"
    return json.dumps(value, ensure_ascii=False, default=str)
