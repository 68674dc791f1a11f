"""Whether a prompt was cut: seen in its text, in its ids, or only in the server's count."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from workbench.core.finding import Finding, Severity
from workbench.core.text import count, differing_parts
from workbench.tracing.causes.sides import PromptSide

WITHIN_CONTEXT = "within context"
"""The subject of a cut that the context length does not explain."""

_LEAST_CUT_CHARS = 40
_LEAST_CUT_TOKENS = 8
_LEAST_WORDS = 200
_WORD = re.compile(r"(?<!\S)\w")  # Its start: no usual tokenizer joins two words.
_SEAM_CHARS = 4  # A cut in a character leaves U+FFFD behind.
_USUAL_LIMITS = [2**power for power in range(9, 21)]
_LEAST_SHARE_KEPT = 0.8  # Of the messages' own tokens, under any template and like tokenizer.


def fits_context(total: int, actual: PromptSide) -> bool:
    """Whether a prompt of `total` tokens is known to be short enough for the server."""
    return total < (actual.context_length or _USUAL_LIMITS[0])


def most_tokens(side: PromptSide) -> int:
    """The length of one of our renderings. Without a tokenizer, the most that it can be."""
    if side.vocabulary is None:
        return len((side.text or "").encode(errors="replace"))
    return len(side.ids or side.vocabulary.encode(side.text or "")[0])


def cut_in_text(expected: PromptSide, actual: PromptSide) -> Iterator[Finding]:
    """The finding if their text is ours without one stretch of the conversation.

    Templates leave out whole system messages and an assistant's reasoning, which don't count.
    """
    start, lost, left = differing_parts(expected.bare_text, actual.bare_text)
    if actual.engine is None or expected.prompt is None or len(left) > _SEAM_CHARS:
        return
    start = expected.text_offset(start)
    end = start + len(lost)
    lost_chars = 0
    paths = []
    for span in expected.prompt.spans:
        overlap = min(span.end, end) - max(span.start, start)
        if overlap <= 0 or span.message is None or ".content" not in (span.path or ""):
            continue
        role = expected.prompt.roles[span.message]
        is_part = overlap < span.end - span.start
        if role in ("user", "tool") or (is_part and role != "assistant"):
            lost_chars += overlap
            paths.append(span.path)
    has_lost_a_turn = bool(paths) and len(lost) >= lost_chars + _LEAST_CUT_CHARS
    if lost_chars >= _LEAST_CUT_CHARS or has_lost_a_turn:
        what = f"{count(len(lost), 'character')} are missing {_where(start, end, expected)}"
        total = most_tokens(expected)
        yield _cut(actual, total, f"cut the prompt: {what}", "error", paths[0], start)


def _where(start: int, end: int, expected: PromptSide) -> str:
    if end >= len(expected.text or ""):
        return "at its end"
    if start <= expected.text_offset(0):
        return "at its start"
    return f"from character {start:,} on"


def cut_in_ids(wanted: list[int], got: list[int], actual: PromptSide) -> Iterator[Finding]:
    """The finding if the ids are those of the whole text without one stretch."""
    start, lost, left = differing_parts(wanted, got)
    if not left and len(lost) >= _LEAST_CUT_TOKENS:
        what = f"{len(lost):,} of its {len(wanted):,} tokens are missing, from token {start:,} on"
        yield _cut(actual, len(wanted), f"cut the prompt: {what}", "error")


def cut_in_count(expected: PromptSide, actual: PromptSide, total: int) -> Iterator[Finding]:
    """The finding if the server counted far fewer tokens than the `total` that its prompt has."""
    counted = actual.counted
    if counted is None or total - counted < _LEAST_CUT_TOKENS:
        return
    figures = f"it counted {counted:,} of {total:,} tokens"
    if actual.ids is not None:
        what = f"has probably cut the prompt: {figures}, which it gave as the prompt's ids itself"
        yield _cut(actual, total, what, "error")
    elif counted < _LEAST_SHARE_KEPT * _tokens_of_messages(expected):
        what = f"has probably cut the prompt: {figures}, fewer than the messages' text alone has"
        yield _cut(actual, total, what, "error")
    elif actual.text is not None and counted < _LEAST_SHARE_KEPT * total:
        what = f"has probably cut the prompt: {figures}, which the prompt that it shows has"
        yield _cut(actual, total, what, "error")
    elif counted < 0.95 * total and (limit := _limit_near(counted, total, actual)):
        what = f"has probably cut the prompt: {figures}, which is about a limit of {limit:,}"
        yield _cut(actual, total, what, "warning")


def cut_in_words(actual: PromptSide) -> Iterator[Finding]:
    """The finding if the server counted fewer tokens than there are words."""
    whose = "the prompt that it shows has"
    text = actual.text
    if text is None:
        whose = "the user's and the tools' messages have"
        messages = actual.request["messages"]
        contents = (one.get("content") for one in messages if one["role"] in ("user", "tool"))
        text = " ".join(content for content in contents if isinstance(content, str))
    words = len(_WORD.findall(text))
    counted = actual.counted
    if counted and words >= _LEAST_WORDS and counted < _LEAST_SHARE_KEPT * words:
        figures = f"it counted {counted:,} tokens, and {whose} {words:,} words"
        most = len((actual.text or json.dumps(actual.request)).encode(errors="replace"))
        yield _cut(actual, most, f"has probably cut the prompt: {figures}", "error")


def _tokens_of_messages(expected: PromptSide) -> float:
    """About how many of our tokens are the text of the messages, the assistant's aside."""
    prompt = expected.prompt
    if prompt is None or expected.ids is None or not prompt.text:
        return 0
    chars = 0
    for span in prompt.spans:
        is_content = span.message is not None and ".content" in (span.path or "")
        if is_content and prompt.roles[span.message or 0] != "assistant":
            chars += span.end - span.start
    return len(expected.ids) * chars / len(prompt.text)


def _limit_near(counted: int, total: int, actual: PromptSide) -> int | None:
    length = actual.context_length
    limits = [length] if length else _USUAL_LIMITS
    if length and total > length:  # A server may cut to half, which leaves room for the answer.
        limits = [length, length // 2]
    return next((limit for limit in limits if abs(limit - counted) <= 8 + limit / 200), None)


def _cut(
    actual: PromptSide,
    total: int,
    what: str,
    severity: Severity,
    path: str | None = None,
    offset: int | None = None,
) -> Finding:
    message = f"{actual.subject} {what}. The model never reads the rest."
    if actual.context_length:
        message += f" Its context length is {actual.context_length:,}."
    if actual.request.get("truncate_prompt_tokens"):
        message += " The request asks for that: leave out truncate_prompt_tokens."
        return Finding("truncated-prompt", "info", message, "tokens", None, path, offset)
    subject = None
    if actual.engine is not None and fits_context(total, actual):
        subject = WITHIN_CONTEXT
        message += (
            " The whole prompt is too short for the context length to be the cause. Look for a "
            "gateway that drops or rewrites a part of the request: send it to the engine directly."
        )
    elif actual.engine is not None:
        message += f" {actual.engine.context_advice}, or shorten the prompt."
    finding = Finding("truncated-prompt", severity, message, "tokens", None, path, offset)
    return replace(finding, blame=actual.blame, subject=subject)
