"""Which format an output is in, when nothing but the output is known.

Only formats whose markers the output holds are tried, and only a few of those in `more/`, so the
time does not grow with the number of formats.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from importlib import resources
from typing import NamedTuple

from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.parsing.formats.load import FormatLike, load_format, shipped
from workbench.parsing.formats.markup import call_like_markup, markup_in, without_code
from workbench.parsing.formats.roles import FIELDS
from workbench.parsing.formats.spec import Format
from workbench.parsing.recorder import Parse, RecordingParser

_DEFAULT = "think"
_SAMPLE_CHARS = 50_000  # Of a long output, this many at each end are enough to tell its format.
_MOST_RARE_TRIALS = 6
_TOOL_NAME = re.compile(r"[\w.:/-]+")
_REMARK = re.compile(r"^\s*(#|description\b).*", re.MULTILINE)
_PROSE_GOES_ON = re.compile(r"[.,;)'\"]| \w")
# A marker that no HTML, XML or prose has for reasons of its own.
_DISTINCT = re.compile(r"[|｜▁◁]|tool.?call", re.IGNORECASE)


class _Fit(NamedTuple):
    """How well a format fits an output. Higher is better, and earlier fields count for more."""

    finds_calls: bool
    finds_markers: bool
    finds_all_calls: bool
    minus_faults: int
    marker_chars: int
    minus_states: int


class _Attempt(NamedTuple):
    """A format, and what it made of an output."""

    fit: _Fit
    spec: Format
    parse: Parse


def parse_text(
    text: str, spec: Format, thinking: bool | None, tools: list[Json] | None = None
) -> Parse:
    """The parse of a whole text, fed as one chunk."""
    parser = RecordingParser(spec, thinking=thinking, tools=tools)
    parser.feed(text)
    return parser.record()


def choose_format(
    named: FormatLike | None, text: str, thinking: bool | None, tool_names: Collection[str] = ()
) -> tuple[Format, list[Finding]]:
    """The format in which to read an output, and findings that say how sure that is."""
    if named is not None:
        return load_format(named), []
    best = _best_attempt(text, thinking)
    unknown = _unknown_markup(best, text, tool_names)
    if unknown is not None:
        return best.spec, [unknown]
    if best.fit.finds_markers:
        message = f"The format {best.spec.name} was detected from the output."
    else:
        message = "The output shows neither calls nor reasoning, so it is read as plain text."
    guess = Finding("detected-format", "info", f"{message} Name a format to be sure.", "parser")
    return best.spec, [guess, *_foreign_markers(best, text)]


def detect_from_output(text: str, thinking: bool | None = None) -> Format:
    """The format that fits an output best. Of equally good ones, it is the simplest."""
    return _best_attempt(text, thinking).spec


def has_other_markers(text: str, spec: Format) -> bool:
    """Whether the text has a marker that only other formats have. It is quicker than detection."""
    markup = markup_in(text) - _markup_of(spec)
    return bool(markup) and not markup.isdisjoint(_formats_by_marker())


def rare_formats_for(text: str) -> list[str]:
    """The names of the few formats in `more/` that have most of a text's markup.

    A marker that many formats have, such as `<think>`, counts for little.
    """
    shared: dict[str, float] = defaultdict(float)
    for marker in sorted(markup_in(text)):
        names = _formats_by_marker().get(marker, [])
        for name in _rare_sources().keys() & names:
            shared[name] += 1 / len(names)
    return sorted(shared, key=lambda name: (-shared[name], name))[:_MOST_RARE_TRIALS]


def _best_attempt(text: str, thinking: bool | None) -> _Attempt:
    sample = text
    if len(text) > 2 * _SAMPLE_CHARS:
        sample = text[:_SAMPLE_CHARS] + text[-_SAMPLE_CHARS:]
    prose = without_code(sample)

    best = _attempt(shipped()[_DEFAULT], sample, thinking)
    for spec in shipped().values():
        if _may_begin_in(spec, sample):
            attempt = _attempt(spec, sample, thinking)
            if attempt.fit > best.fit and (attempt.fit.finds_calls or _is_begun_in(spec, prose)):
                best = attempt

    # A rare format must account for more of the markup, and find no fault.
    for name in _rare_candidates(prose, best):
        attempt = _attempt(load_format(name), sample, thinking)
        if _is_sure(attempt) and _is_better(attempt, best):
            best = attempt
    return best


def _attempt(spec: Format, text: str, thinking: bool | None) -> _Attempt:
    parse = parse_text(text, spec, thinking)
    markers = [segment for segment in parse.segments if segment.kind == "marker"]
    marker_chars = sum(len(text[marker.start : marker.end].strip()) for marker in markers)
    names = [call.function.name for call in parse.message.tool_calls]
    is_named = [_TOOL_NAME.fullmatch(name) is not None for name in names]
    faults = sum(finding.severity != "info" for finding in parse.findings)
    fit = _Fit(
        finds_calls=any(is_named),
        finds_markers=marker_chars > 0,
        finds_all_calls=all(is_named),
        minus_faults=-faults,
        marker_chars=marker_chars,
        minus_states=-len(spec.states),
    )
    return _Attempt(fit, spec, parse)


# The common formats, which are loaded anyway.


@cache
def _first_markers(spec: Format) -> list[str]:
    """The markers with which an output can first differ from one in the default format."""
    common = shipped()[_DEFAULT].markers.values()
    names = [
        name
        for state_name, state in spec.states.items()
        for name, move in state.on.items()
        if state.text == "header"
        or (state.text in FIELDS and spec.opens_call(name, state_name))
        or name in spec.think_markers
    ]
    texts = [spec.markers[name] for name in dict.fromkeys(names) if name in spec.markers]
    return [text for text in texts if text not in common]


def _may_begin_in(spec: Format, text: str) -> bool:
    """Whether the text has one of the first markers, or starts with a call that needs none.

    Further into an answer, JSON that looks like a call is more often an example.
    """
    if any(marker in text for marker in _first_markers(spec)):
        return True
    start = spec.states[spec.start]
    openers = [char for char in start.peek if char != "*"]
    openers += [spec.punctuation[name] for name in start.on if name in spec.punctuation]
    return text.lstrip().startswith(tuple(openers))


def _is_begun_in(spec: Format, prose: str) -> bool:
    """Whether a first marker is used as one, rather than named in a sentence."""
    for marker in _first_markers(spec):
        if not _DISTINCT.search(marker) and "think" not in marker.lower():
            continue
        offset = prose.find(marker)
        if offset == 0 or (offset > 0 and not _PROSE_GOES_ON.match(prose, offset + len(marker))):
            return True
    return False


# The rare formats, of which only the markers are read until one is needed.


@cache
def _rare_sources() -> dict[str, str]:
    folder = resources.files(__package__) / "more"
    files = sorted(folder.iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".toml"): file.read_text("utf-8")
        for file in files
        if file.name.endswith(".toml")
    }


@cache
def _formats_by_marker() -> dict[str, list[str]]:
    """The names of the formats that have each piece of markup, the common ones first."""
    markup = {name: _markup_of(spec) for name, spec in shipped().items()}
    for name, source in _rare_sources().items():
        markup[name] = markup_in(_REMARK.sub("", source).replace("\\n", "\n"))
    index: dict[str, list[str]] = {}
    for name, markers in markup.items():
        for marker in markers:
            index.setdefault(marker, []).append(name)
    return index


def _markup_of(spec: Format) -> set[str]:
    return markup_in(" ".join([*spec.markers.values(), ""]))


def _rare_candidates(prose: str, best: _Attempt) -> list[str]:
    """The rare formats that have most of the output's markup, unless all is explained already."""
    markup = markup_in(prose)
    own = _markup_of(best.spec)
    has_failed = bool(best.fit.minus_faults) or not best.fit.finds_all_calls
    index = _formats_by_marker() if markup else {}
    telling = markup if has_failed and best.spec.name != _DEFAULT else markup - own
    names = {name for marker in telling for name in index.get(marker, ())} & set(_rare_sources())
    shared = Counter(name for marker in markup for name in index.get(marker, ()) if name in names)
    if not best.fit.finds_calls and (opener := call_like_markup(prose)):
        # It may be a word, such as "functools", which the index does not hold.
        shared.update(name for name, source in _rare_sources().items() if f'"{opener[1]}' in source)
    return sorted(shared, key=lambda name: (-shared[name], name))[:_MOST_RARE_TRIALS]


def _is_better(rare: _Attempt, best: _Attempt) -> bool:
    """Whether a format fits better, simplicity aside. Calls count for nothing beside errors."""
    if not rare.fit.finds_calls and rare.parse.message.reasoning == best.parse.message.reasoning:
        return False  # It only drops tags around the answer, which may be the answer's own XML.
    if any(found.severity == "error" for found in best.parse.findings):
        return rare.fit[1:-1] > best.fit[1:-1] or rare.fit.finds_calls > best.fit.finds_calls
    return rare.fit[:-1] > best.fit[:-1]


def _is_sure(attempt: _Attempt) -> bool:
    """Whether a format finds calls or reasoning, and no fault but that the output was cut off."""
    parse = attempt.parse
    if not attempt.fit.finds_all_calls:
        return False
    tolerated = ("truncated-call", "recovered-call", "unclosed-reasoning", "unopened-reasoning")
    if any(found.severity != "info" and found.code not in tolerated for found in parse.findings):
        return False
    if attempt.fit.finds_calls:
        return True
    # Without thinking=True, there is reasoning only if the format's own marker has opened it.
    return bool(parse.message.reasoning) and attempt.fit.finds_markers


# What the chosen format leaves unexplained.


def _unknown_markup(best: _Attempt, text: str, tool_names: Collection[str]) -> Finding | None:
    """The finding for markup that looks like a call, where no format reads one."""
    if best.fit.finds_calls or any(found.code == "truncated-call" for found in best.parse.findings):
        return None
    # What is written in reasoning is no call.
    start = max((part.end for part in best.parse.segments if part.kind == "reasoning"), default=0)
    if len(best.parse.text) < len(text) and start > _SAMPLE_CHARS:
        start += len(text) - len(best.parse.text)
    found = call_like_markup(text[start:], tool_names)
    if found is None:
        return None
    offset, marker = found
    message = f"{marker} seems to open a call, but no known format reads it"
    if best.spec.name == _DEFAULT:
        message += ", so it stays in content."
    else:
        message += f". The nearest is {best.spec.name}, which is used."
    message += " Find the format from the model's template, with --template or wb.find_format."
    return Finding("no-format", "warning", message, "parser", offset=start + offset, subject=marker)


def _foreign_markers(best: _Attempt, text: str) -> Iterator[Finding]:
    """The finding for other formats' markers that went to content."""
    own = best.spec.markers.values()
    content = without_code(best.parse.message.content or "")
    if not _DISTINCT.search(content):
        return
    owners: dict[str, list[str]] = {}
    for spec in shipped().values():
        for marker in spec.markers.values():
            if marker not in own and _DISTINCT.search(marker) and marker in content:
                owners.setdefault(marker, []).append(spec.name)
    if not owners:
        return
    first = min(owners, key=content.index)
    message = (
        f"{first} is a marker of {listing(owners[first])}, but it opens or closes nothing here, so "
        "it stays in content. Name the model's format to see what its parser does with it."
    )
    yield Finding(
        "marker-leak",
        "warning",
        message,
        "parser",
        offset=text.find(first),
        subject=f"{first} in content",
    )
