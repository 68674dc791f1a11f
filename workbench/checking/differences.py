"""How one case differs from its snapshot, as lines for a person to read."""

import json
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from workbench.checking.dates import with_dates_of
from workbench.checking.observe import Observation
from workbench.checking.snapshot import CaseSnapshot, as_lines, finding_line
from workbench.core.text import common_prefix, count, differing_parts, quote

_LINE_CHARS = 120
_CHARS_BEFORE_CHANGE = 50
_MOST_LINES = 12  # Of each side of one change.
_MOST_CHANGES = 10
_MOST_IDS = 12
_MOST_EXACT_ITEMS = 2000  # Past this, difflib may pass over the commonest.
_IDS_BESIDE_DATE = 3  # What stands beside a date may share a token with it.


def describe_changes(old: CaseSnapshot, now: Observation, *, is_same_source: bool) -> list[str]:
    """The lines of a diff, each after "-", "+", " " or "@". There are none if nothing changed.

    Of a snapshot from another kind of source, only the prompt and the ids that both have count.
    If one side has only a count of tokens, the other's ids are counted.
    """
    new = now.case
    old_text = old.text
    new_text = new.text
    date_lengths: list[int] = []
    if old_text is not None and new_text is not None and now.fixed_text is not None:
        new_text, date_lengths = with_dates_of(old_text, new_text, now.fixed_text)

    lines: list[str] = []
    shares_text = old_text is not None and new_text is not None
    shares_ids = old.ids is not None and new.ids is not None
    is_by_count = old.is_only_counted or new.is_only_counted
    is_by_count = is_by_count and None not in (old.token_count, new.token_count)
    is_strict = not is_by_count and (is_same_source or not (shares_text or shares_ids))
    if old_text is not None and new_text is not None:
        lines += _prompt_lines(old_text, new_text, now)
    elif is_strict:
        lines += _presence_lines("prompt", old_text, new_text)
    if shares_ids:
        lines += _id_lines(old.token_ids or [], new.token_ids or [], date_lengths)
    elif is_strict:
        lines += _presence_lines("ids", old.ids, new.ids)
    is_recounted = is_by_count or (is_strict and old.is_only_counted != new.is_only_counted)
    if old.unlisted_tokens != new.unlisted_tokens or (
        is_recounted and old.token_count != new.token_count
    ):
        lines += ["@ the server's count of prompt tokens"]
        lines += [f"- {old.token_count or 'none'}", f"+ {new.token_count or 'none'}"]
    if is_same_source:
        lines += _finding_lines(old, now)
    return lines


def _presence_lines(part: str, old: object, new: object) -> list[str]:
    if old is None and new is not None:
        return [f"@ {part}", f"+ The snapshot has no {part} to compare with."]
    if new is None and old is not None:
        return [f"@ {part}", f"- The case gives no {part} any more."]
    return []


def _prompt_lines(old: str, new: str, now: Observation) -> Iterator[str]:
    if old == new:
        return
    old_lines = as_lines(old)
    new_lines = as_lines(new)
    changes = _changes(old_lines, new_lines)
    for old_start, old_end, new_start, new_end in changes[:_MOST_CHANGES]:
        before = "".join(old_lines[old_start:old_end])
        after = "".join(new_lines[new_start:new_end])
        head, removed, added = differing_parts(before, after)
        offset = sum(map(len, new_lines[:new_start])) + head
        line = new.count("\n", 0, offset) + 1
        column = offset - new.rfind("\n", 0, offset)
        origin = _origin(now, offset)
        yield f"@ prompt, line {line}, column {column}: {_edit(removed, added)}{origin}"
        if new_start:
            yield f"  {_shown(new_lines[new_start - 1], len(new_lines[new_start - 1]))}"
        yield from _side("-", old_lines[old_start:old_end], column)
        yield from _side("+", new_lines[new_start:new_end], column)
    if len(changes) > _MOST_CHANGES:
        yield f"@ prompt: {count(len(changes) - _MOST_CHANGES, 'more change')}"


def _edit(removed: str, added: str) -> str:
    if not removed:
        return f"{quote(added, 40)} is new"
    if not added:
        return f"{quote(removed, 40)} is gone"
    return f"{quote(removed, 40)} became {quote(added, 40)}"


def _origin(now: Observation, offset: int) -> str:
    """What wrote the character at an offset of the new prompt."""
    if now.prompt is None or not now.prompt.text:
        return ""
    span = now.prompt.span_at(min(offset, len(now.prompt.text) - 1))
    places = [f"template line {span.line}" if span.line else None, span.path]
    return f" ({', '.join(filter(None, places))})" if any(places) else ""


def _side(sign: str, lines: list[str], column: int) -> Iterator[str]:
    for number, line in enumerate(lines[:_MOST_LINES]):
        yield f"{sign} {_shown(line, 0 if number else column)}"
    if len(lines) > _MOST_LINES:
        yield f"{sign} … {count(len(lines) - _MOST_LINES, 'more line')}"


def _shown(line: str, column: int) -> str:
    """A line with its whitespace in sight. Of a long one, it is the part around a column."""
    start = 0
    if len(line) > _LINE_CHARS:
        start = max(column - _CHARS_BEFORE_CHANGE, 0)
    part = json.dumps(line[start : start + _LINE_CHARS], ensure_ascii=False)
    return ("…" if start else "") + part + ("…" if start + _LINE_CHARS < len(line) else "")


def _id_lines(old: list[int], new: list[int], date_lengths: list[int]) -> Iterator[str]:
    changes = _changes(old, new)
    if _are_of_dates(changes, date_lengths):
        return
    for old_start, old_end, new_start, new_end in changes[:_MOST_CHANGES]:
        yield f"@ ids, token {new_start}"
        for sign, ids in (("-", old[old_start:old_end]), ("+", new[new_start:new_end])):
            if ids:
                more = f" … {len(ids) - _MOST_IDS:,} more" if len(ids) > _MOST_IDS else ""
                yield f"{sign} {' '.join(map(str, ids[:_MOST_IDS]))}{more}"
    if len(changes) > _MOST_CHANGES:
        yield f"@ ids: {count(len(changes) - _MOST_CHANGES, 'more change')}"


def _are_of_dates(changes: list[tuple[int, int, int, int]], date_lengths: list[int]) -> bool:
    """Whether the changes lie in one stretch for each date, with at most a token for each byte."""
    lengths = iter(date_lengths)
    old_limit = new_limit = -1
    for old_start, old_end, new_start, new_end in changes:
        if old_end > old_limit or new_end > new_limit:
            length = next(lengths, None)
            if length is None:
                return False
            old_limit = old_start + length + _IDS_BESIDE_DATE
            new_limit = new_start + length + _IDS_BESIDE_DATE
            if old_end > old_limit or new_end > new_limit or old_start == new_start == 0:
                return False
    return True


def _finding_lines(old: CaseSnapshot, now: Observation) -> Iterator[str]:
    gone = Counter(old.findings) - Counter(now.case.findings)
    come = Counter(now.case.findings) - Counter(old.findings)
    if gone or come:
        yield "@ findings"
    messages = {finding_line(finding): finding.message for finding in now.findings}
    yield from (f"- {line}" for line in gone.elements())
    yield from (f"+ {line}: {messages[line]}" for line in come.elements())


def _changes(
    old: list[str] | list[int], new: list[str] | list[int]
) -> list[tuple[int, int, int, int]]:
    """Each stretch of the old items, with the stretch of the new ones that is in its place."""
    head = common_prefix(old, new)
    _, old_middle, new_middle = differing_parts(old, new)
    is_long = len(new_middle) > _MOST_EXACT_ITEMS
    matcher = SequenceMatcher[object](None, old_middle, new_middle, autojunk=is_long)
    return [
        (head + old_start, head + old_end, head + new_start, head + new_end)
        for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        if operation != "equal"
    ]
