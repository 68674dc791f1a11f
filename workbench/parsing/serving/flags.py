"""The flags with which vLLM and SGLang read a model's answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from workbench.core.errors import WorkbenchError
from workbench.parsing.formats.registry import REGISTRIES
from workbench.parsing.formats.spec import Format
from workbench.parsing.replay.peers.process import PeerProcess, open_process
from workbench.parsing.serving import candidates
from workbench.parsing.serving.answers import ServedAnswer
from workbench.parsing.serving.confirm import TheirParsers
from workbench.parsing.serving.theirs import ParserPair

_Judge = Callable[[ParserPair, Sequence[ServedAnswer]], list[str]]


@dataclass(frozen=True)
class ServerFlags:
    """One server's parsers for a model.

    `unread` has "calls" or "reasoning" if the model writes them and no parser reads them. `misread`
    names the parts of the round trip that these parsers get wrong. All of it rests on our versions
    of their parsers, unless `is_confirmed` says that their own were run.
    """

    server: str
    tool_parser: str | None
    reasoning_parser: str | None
    flags: str
    unread: list[str] = field(default_factory=list)
    misread: list[str] = field(default_factory=list)
    is_confirmed: bool = False
    note: str = ""

    @classmethod
    def of(cls, pair: ParserPair) -> "ServerFlags":
        found = cls(pair.server, pair.tool_parser or None, pair.reasoning_parser or None, "")
        return replace(found, flags=f"{found.tool_flags} {found.reasoning_flags}".strip())

    @property
    def tool_flags(self) -> str:
        if self.tool_parser is None:
            return ""
        switch = "--enable-auto-tool-choice " if self.server == "vllm" else ""
        return f"{switch}--tool-call-parser {self.tool_parser}"

    @property
    def reasoning_flags(self) -> str:
        if self.reasoning_parser is None:
            return ""
        return f"--reasoning-parser {self.reasoning_parser}"


def server_flags(
    spec: Format, answers: Sequence[ServedAnswer] = (), python: str | None = None
) -> list[ServerFlags]:
    """Each server's flags for a model that gives these answers, of which the first must be read.

    Without answers, they are those that the format names. With `python`, an interpreter that has
    vLLM or SGLang, their own parsers decide.
    """
    if not answers:
        note = "There is no sample to try them on, so these are only the format's usual parsers."
        pairs = [ParserPair.of(server, spec.peers.get(server, "")) for server in REGISTRIES]
        return [replace(ServerFlags.of(pair), note=note) for pair in pairs]
    if python is None:
        expected = [_expected(server, spec, answers) for server in REGISTRIES]
        return [_report(pair, spec, answers, candidates.misread) for pair in expected]
    with open_process(python) as process:
        return confirmed_flags(process, spec, answers)


def confirmed_flags(
    process: PeerProcess, spec: Format, answers: Sequence[ServedAnswer]
) -> list[ServerFlags]:
    """The flags by the servers' own parsers. At least one server must be installed."""
    found = []
    failures = []
    for server in REGISTRIES:
        pair = _expected(server, spec, answers)
        try:
            theirs = TheirParsers(process, server, answers)
            flags = _report(theirs.choose(spec, pair), spec, answers, theirs.misread)
            found.append(replace(flags, is_confirmed=True))
        except WorkbenchError as error:
            failures.append(error)
            flags = _report(pair, spec, answers, candidates.misread)
            found.append(replace(flags, note=f"{flags.note} Not confirmed: {error}".strip()))
    if len(failures) == len(found):
        raise failures[0]
    return found


def _expected(server: str, spec: Format, answers: Sequence[ServedAnswer]) -> ParserPair:
    tool_parser = candidates.tool_parser(server, spec, answers)
    reasoning_parser = candidates.reasoning_parser(server, spec, tool_parser, answers)
    return ParserPair(server, tool_parser, reasoning_parser)


def _report(
    pair: ParserPair, spec: Format, answers: Sequence[ServedAnswer], misread_by: _Judge
) -> ServerFlags:
    """The flags for a pair, with all that the user should know of them."""
    notes = []
    misread = []
    unread = _unread(pair, answers)
    swallowed = [answer for answer in answers if _takes_for_reasoning(pair, answer)]
    if any(answer.message.tool_calls for answer in swallowed):
        notes.append(
            f"If the model always reasons, add the reasoning parser {pair.reasoning_parser}. "
            "It loses the calls of an answer that has no think block."
        )
        pair = replace(pair, reasoning_parser="")
        misread.append("reasoning")
    elif swallowed:
        notes.append(
            f"The reasoning parser {pair.reasoning_parser} takes an answer with no think block "
            "for reasoning, and the client then gets no content. So turn thinking off in "
            "requests that get no think block, or leave the parser out if the model never reasons."
        )
    misread += misread_by(pair, _left_for(pair, answers))
    notes += _tool_notes(pair, spec, unread)
    return replace(ServerFlags.of(pair), unread=unread, misread=misread, note=" ".join(notes))


def _tool_notes(pair: ParserPair, spec: Format, unread: list[str]) -> list[str]:
    """What the tool parser can't do or, if there is none, what the user may try."""
    registry = REGISTRIES[pair.server]
    entry = registry.tools.get(pair.tool_parser)
    if entry is not None and not entry.streams:
        return [f"The tool parser {pair.tool_parser} sends nothing to a request that streams."]
    if "calls" not in unread:
        return []
    notes = []
    stated = ParserPair.of(pair.server, spec.peers.get(pair.server, "")).tool_parser
    if stated:
        notes.append(
            f"The tool parser {stated} is meant for this format, but it misreads calls as this "
            "template writes them. The model may write them otherwise: try one of its outputs."
        )
    if pair.server == "vllm":  # SGLang's generic parser follows fewer.
        notes.append(
            f"The generic parser {registry.generic} may read the calls, once the "
            "model's tokenizer_config.json has a response_template."
        )
    return notes


def _takes_for_reasoning(pair: ParserPair, answer: ServedAnswer) -> bool:
    """Whether the reasoning parser spoils an answer in which the model chose not to reason."""
    if answer.message.reasoning or answer.thinking is False:
        return False
    entry = REGISTRIES[pair.server].reasoning.get(pair.reasoning_parser)
    if entry is None or entry.start != "inside":
        return False
    if answer.message.tool_calls and (answer.message.content or not pair.tool_parser):
        return False  # Its content may be taken, and its calls still be read.
    alone = replace(pair, reasoning_parser="")
    is_readable = not pair.tool_parser or candidates.reads(alone, answer.without_reasoning())
    return is_readable and not candidates.reads(pair, answer)


def _unread(pair: ParserPair, answers: Sequence[ServedAnswer]) -> list[str]:
    unread = []
    if not pair.tool_parser and any(answer.message.tool_calls for answer in answers):
        unread.append("calls")
    if not pair.reasoning_parser and any(answer.message.reasoning for answer in answers):
        unread.append("reasoning")
    return unread


def _left_for(pair: ParserPair, answers: Sequence[ServedAnswer]) -> list[ServedAnswer]:
    """The answers, without the kinds for which there is no parser at all."""
    if not pair.tool_parser and not pair.reasoning_parser:
        return []
    left = [answer for answer in answers if pair.tool_parser or not answer.message.tool_calls]
    if pair.reasoning_parser or "reasoning" not in _unread(pair, answers):
        return left
    return [answer.without_reasoning() for answer in left if "reasoning" not in answer.name]
