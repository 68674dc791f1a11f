"""The format that reads a template's samples best, among those that they suggest."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from workbench.core.errors import FormatError
from workbench.core.values import Json
from workbench.parsing.formats.compiler.literals import TAG, is_markup
from workbench.parsing.formats.inference.calls import CallCandidates
from workbench.parsing.formats.inference.outline import Outline, units
from workbench.parsing.formats.inference.proof import ONE_CALL, ReadBack, Trials
from workbench.parsing.formats.inference.samples import CONTENT, SampleWriter
from workbench.parsing.formats.load import build_format
from workbench.parsing.formats.spec import Format

INFERRED = "inferred"

_MOST_CANDIDATES = 16
_LAST_TAG = re.compile(rf"({TAG})\s*$")
_CLOSING = re.compile(r"(?i)/|end|close|suffix")


class Fit(NamedTuple):
    """How well a format reads the samples. Higher is better, and earlier fields count for more."""

    reads_a_call: bool
    right: int
    clean: int

    @classmethod
    def of(cls, readings: dict[str, ReadBack]) -> "Fit":
        right = [reading for reading in readings.values() if reading.is_right]
        reads_a_call = ONE_CALL in readings and readings[ONE_CALL].is_right
        return cls(reads_a_call, len(right), sum(reading.is_clean for reading in right))

    def is_perfect(self, trials: Trials) -> bool:
        return self.clean == len(trials.samples)


class Inferred(NamedTuple):
    """A format file's data, and how well it fits."""

    data: Json
    fit: Fit


def infer(writer: SampleWriter, outline: Outline, trials: Trials) -> Inferred | None:
    """The best candidate. If none reads a call, the one for reasoning alone, if there is any."""
    best = None
    for data in islice(_candidates(writer, outline, trials), _MOST_CANDIDATES):
        with suppress(FormatError):
            tried = _mended(data, trials)
            if tried.fit.reads_a_call and (best is None or tried.fit > best.fit):
                best = tried
                if best.fit.is_perfect(trials):
                    break
    if best is None and outline.reasoning is not None:
        with suppress(FormatError):
            best = _mended(_without_calls(outline), trials)
    return best


def _without_calls(outline: Outline) -> Json:
    return {"version": 2, "name": INFERRED, **outline.tables()}


def _candidates(writer: SampleWriter, outline: Outline, trials: Trials) -> Iterator[Json]:
    if ONE_CALL not in trials.samples:
        return
    for calls in CallCandidates(writer, outline):
        data = _without_calls(outline)
        if "addressee" in calls:
            data.pop("content", None)
        stop = _stop_marker(calls, writer, outline)
        if stop:
            key = "after" if calls["after"] else "call"
            content = {**data.get("content", {}), "stops": [stop]}
            unstopped = {**calls, key: calls[key].rstrip().removesuffix(stop)}
            yield {**data, "content": content, "calls": _filled(unstopped)}
        yield {**data, "calls": _filled(calls)}


def _stop_marker(calls: Json, writer: SampleWriter, outline: Outline) -> str:
    """The marker with which only a turn of calls ends, such as `<|call|>`. Servers leave it out."""
    if calls["between"] is not None and not calls["after"]:
        return ""
    last = _LAST_TAG.search(calls["after"] or calls["call"])
    if last is None or _CLOSING.search(last[1]) or len(outline.endings) == 1:
        return ""
    sample = writer.write([("get_tide", {})])
    return last[1] if sample and sample.text.rstrip().endswith(last[1]) else ""


def _filled(table: Json) -> Json:
    """A table without the keys that have their default. An empty `between` is no default."""
    kept = ("between", "addressee")
    return {key: value for key, value in table.items() if value or (key in kept and value == "")}


def _mended(data: Json, trials: Trials) -> Inferred:
    """A candidate, with the markup that only some samples show."""
    readings = trials.readings(_compiled(data))
    first = Inferred(data, Fit.of(readings))
    amended = dict(data)
    leftovers = list(dict.fromkeys(_leftovers(readings)))
    if leftovers:
        amended["content"] = {**data.get("content", {}), "ignore": leftovers}
    bare = readings.get("no arguments")
    if bare is not None and bare.is_right and not bare.is_clean:
        amended["calls"] = {**data["calls"], "arguments_are_optional": True}
    if amended == data:
        return first
    second = Inferred(amended, Fit.of(trials.readings(_compiled(amended))))
    return second if second.fit > first.fit else first


def _compiled(data: Json) -> Format:
    return build_format(data, INFERRED)


def _leftovers(readings: dict[str, ReadBack]) -> Iterator[str]:
    """The markup that reached the content, where all else was read."""
    for name, reading in readings.items():
        is_about_text = "content" in name or "reasoning" in name
        has_its_calls = bool(reading.message.tool_calls) == ("calls" in name)
        if is_about_text and has_its_calls and not reading.is_right:
            for text in (reading.message.content or "").split(CONTENT):
                yield from filter(is_markup, units(text))
