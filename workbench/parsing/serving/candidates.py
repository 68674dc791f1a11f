"""Which of a server's parsers read a model's answers, by our versions of them."""

import math
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from workbench.core.errors import FormatError
from workbench.parsing.engine import Engine
from workbench.parsing.formats.compiler.literals import TAG
from workbench.parsing.formats.names import file_data, pair_format, reasoning_parsers_for
from workbench.parsing.formats.registry import REGISTRIES, ReasoningParserEntry
from workbench.parsing.formats.spec import Format
from workbench.parsing.serving.answers import ServedAnswer
from workbench.parsing.serving.theirs import ParserPair
from workbench.protocol.request import tool_schemas
from workbench.protocol.response import assemble

_SUFFIX = re.compile(r"(?<=\w):\w+>")
_TAG = re.compile(TAG)


def tool_parser(server: str, spec: Format, answers: Sequence[ServedAnswer]) -> str:
    """The tool parser that reads the first answer's calls and most others, or "" if none does."""
    registry = REGISTRIES[server]
    calling = [answer for answer in answers if answer.message.tool_calls]
    bare = [answer.without_reasoning() for answer in calling]

    def trials() -> Iterator[_Trial]:
        for name in _distinct(registry.tools, [_stated(spec, server).tool_parser]):
            format_name = registry.tools[name].format
            if calling and _may_fit(format_name, calling[0].text):
                tried = calling if is_routed(format_name) else bare
                yield _Trial(ParserPair(server, name), tried[:1], tried)

    best = _best(trials())
    return best.tool_parser if best else ""


def reasoning_parser(
    server: str, spec: Format, tool_parser: str, answers: Sequence[ServedAnswer]
) -> str:
    """The reasoning parser that finds the reasoning and reads most answers, or "" if none does."""
    registry = REGISTRIES[server]
    usable = [answer for answer in answers if tool_parser or not answer.message.tool_calls]
    thoughtful = next((answer for answer in usable if answer.message.reasoning), None)
    if thoughtful is None:
        return ""

    def trials() -> Iterator[_Trial]:
        for name in _distinct(registry.reasoning, reasoning_order(server, spec, tool_parser)):
            entry = registry.reasoning[name]
            if entry.format is None or entry.only_with not in ("", tool_parser):
                continue
            if _may_fit(entry.format, thoughtful.text):
                yield _Trial(ParserPair(server, tool_parser, name), [thoughtful], usable)

    best = _best(trials())
    return best.reasoning_parser if best else ""


def reasoning_order(server: str, spec: Format, tool_parser: str) -> list[str]:
    """All reasoning parsers, with those first that go with the tool parser or with the format."""
    if tool_parser:
        return reasoning_parsers_for(server, tool_parser)
    return [_stated(spec, server).reasoning_parser, *REGISTRIES[server].reasoning]


class _Trial(NamedTuple):
    """Parsers to try: the answers that they must read, and all that they should."""

    pair: ParserPair
    needed: Sequence[ServedAnswer]
    wanted: Sequence[ServedAnswer]


def _best(trials: Iterable[_Trial]) -> ParserPair | None:
    """The first of the parsers that misread the fewest answers."""
    best = None
    fewest = math.inf
    for pair, needed, wanted in trials:
        if not all(reads(pair, answer) for answer in needed):
            continue
        misses = len(misread(pair, wanted))
        if misses < fewest:
            best = pair
            fewest = misses
        if not misses:
            break
    return best


def _distinct(entries: Mapping[str, Hashable], first: list[str]) -> list[str]:
    """One name for each way of reading, beginning with those in `first`."""
    names: dict[Hashable, str] = {}
    for name in [*first, *entries]:
        if name in entries:
            names.setdefault(entries[name], name)
    return list(names.values())


def _stated(spec: Format, server: str) -> ParserPair:
    return ParserPair.of(server, spec.peers.get(server, ""))


def is_routed(format_name: str) -> bool:
    """Whether headers route a format's reasoning and calls, so that it takes both parsers."""
    return bool(file_data(format_name)["version"] == 1)


def misread(pair: ParserPair, answers: Sequence[ServedAnswer]) -> list[str]:
    """The names of the answers that our version of the parsers gets wrong."""
    return [answer.name for answer in answers if not reads(pair, answer)]


def reads(pair: ParserPair, answer: ServedAnswer) -> bool:
    """Whether our version of the parsers reads an answer, with no leniency that theirs may lack."""
    registry = REGISTRIES[pair.server]
    tools = registry.tools.get(pair.tool_parser)
    reasoning = registry.reasoning.get(pair.reasoning_parser)
    text = answer.text
    if all(entry.takes_suffix for entry in (tools, reasoning) if entry is not None):
        text = _SUFFIX.sub(">", text)
    if tools is not None and answer.message.tool_calls:
        if not re.search(tools.needs, answer.after_reasoning or text, re.DOTALL):
            return False
        if len(answer.message.tool_calls) > 1 and tools.reads_one_call:
            return False
    try:
        spec = pair_format(pair.server, pair.tool_parser, pair.reasoning_parser)
    except FormatError:
        return False
    thinking = _thinking(pair.server, reasoning, answer)
    engine = Engine(spec, thinking, tool_schemas(answer.tools), None, recording=True)
    message = assemble([*engine.feed(text, None), *engine.finish()])
    for step in engine.transitions:
        move = spec.states[step.source].on.get(step.marker or "")
        if move is not None and move.recovers:
            return False
    return answer.is_read_as(message)


def _thinking(server: str, entry: ReasoningParserEntry | None, answer: ServedAnswer) -> bool | None:
    """Where a reasoning parser starts, as our `thinking` says it."""
    if entry is None:
        return None
    if entry.start == "switch":
        return bool(answer.thinking)
    if answer.thinking is False and not entry.ignores_switch:
        return False
    if entry.start == "inside" or (server == "sglang" and answer.starts_in_reasoning):
        return True
    return None


def _may_fit(format_name: str, text: str) -> bool:
    """False if a text has none of the tags that a format needs. This saves compiling it."""
    data = file_data(format_name)
    calls = data.get("calls", {})
    opening = calls.get("before", "") + calls.get("call", "")
    if calls and (calls.get("opener_is_optional") or not _TAG.search(opening)):
        return True
    tags = _TAG.findall(str(data))
    plain = _SUFFIX.sub(">", text)
    return not tags or any(tag in text or tag in plain for tag in tags)
