"""Which format an output is in, when nothing but the output is known."""

from functools import cache
from typing import NamedTuple

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.parsing.formats.load import FormatLike, load_format, shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.recorder import Parse, RecordingParser

_SAMPLE_CHARS = 50_000  # Of a long output, this many at each end are enough to tell its format.


class _Fit(NamedTuple):
    """How well a format fits an output. Higher is better, and earlier fields count for more."""

    finds_markers: bool
    finds_calls: bool
    minus_faults: int
    marker_chars: int
    minus_states: int
    is_default: bool


def parse_text(
    text: str, spec: Format, thinking: bool | None, tools: list[Json] | None = None
) -> Parse:
    """The parse of a whole text, fed as one chunk."""
    parser = RecordingParser(spec, thinking=thinking, tools=tools)
    parser.feed(text)
    return parser.record()


@cache
def call_openers() -> frozenset[str]:
    """The markers with which a call begins, in any shipped format."""
    openers: set[str] = set()
    for spec in shipped().values():
        openers.update(
            text for name, text in spec.markers.items() if spec.opens_call(name, spec.start)
        )
    return frozenset(openers)


def choose_format(
    named: FormatLike | None, text: str, thinking: bool | None
) -> tuple[Format, list[Finding]]:
    """The format in which to read an output, and a finding if that is a guess."""
    if named is not None:
        return load_format(named), []
    spec = detect_from_output(text, thinking)
    message = f"The format {spec.name} was detected from the output. Name a format to be sure."
    return spec, [Finding("detected-format", "info", message, "parser")]


def detect_from_output(text: str, thinking: bool | None = None) -> Format:
    """The shipped format that fits an output best. Of equally good ones, it is the simplest."""
    sample = text
    if len(text) > 2 * _SAMPLE_CHARS:
        sample = text[:_SAMPLE_CHARS] + text[-_SAMPLE_CHARS:]
    return max(shipped().values(), key=lambda spec: _fit(spec, sample, thinking))


def _fit(spec: Format, text: str, thinking: bool | None) -> _Fit:
    parse = parse_text(text, spec, thinking)
    markers = [segment for segment in parse.segments if segment.kind == "marker"]
    marker_chars = sum(len(text[marker.start : marker.end].strip()) for marker in markers)
    faults = sum(finding.severity != "info" for finding in parse.findings)
    return _Fit(
        finds_markers=marker_chars > 0,
        finds_calls=bool(parse.message.tool_calls),
        minus_faults=-faults,
        marker_chars=marker_chars,
        minus_states=-len(spec.states),
        is_default=spec.name == "think",
    )
