"""Which of a server's parsers read a model's answers, found by running them."""

from collections.abc import Sequence

from workbench.parsing.formats.registry import REGISTRIES
from workbench.parsing.formats.spec import Format
from workbench.parsing.replay.peers.process import PeerProcess, PeerRefusal
from workbench.parsing.serving import candidates
from workbench.parsing.serving.answers import SHOWN, ServedAnswer
from workbench.parsing.serving.theirs import ParserPair, ServedOutput, read_with_theirs


class TheirParsers:
    """One server's own parsers, in a worker. Raises `WorkbenchError` if it is not installed."""

    def __init__(self, process: PeerProcess, server: str, answers: Sequence[ServedAnswer]) -> None:
        self._process = process
        self._server = server
        self._answers = answers
        self._installed = process.names(server)

    def choose(self, spec: Format, expected: ParserPair) -> ParserPair:
        """The parsers that read the first answer: the expected ones, or else any others."""
        server = self._server
        answers = self._answers
        tool_parser = ""
        if answers and answers[0].message.tool_calls:
            names = self._names("tools", [expected.tool_parser])
            tool_parser = next((name for name in names if self._reads_calls(spec, name)), "")

        usable = [answer for answer in answers if tool_parser or not answer.message.tool_calls]
        thoughtful = next((answer for answer in usable if answer.message.reasoning), None)
        if thoughtful is not None:
            likely = [candidates.reasoning_parser(server, spec, tool_parser, answers)]
            likely += candidates.reasoning_order(server, spec, tool_parser)
            for name in self._names("reasoning", likely):
                pair = ParserPair(server, tool_parser, name)
                if self._reads_somehow(pair, thoughtful):
                    return pair
        return ParserPair(server, tool_parser)

    def misread(self, pair: ParserPair, answers: Sequence[ServedAnswer]) -> list[str]:
        """The names of the answers that the parsers get wrong, whole or streamed."""
        names = []
        known = [(True, True)]
        for answer in answers:
            ways = (self.reads(pair, answer), self.reads(pair, answer, is_whole=False))
            if ways not in known:
                names.append(answer.name + _ONLY[ways])
            if answer.name == SHOWN and any(ways):
                known.append(ways)  # The others that fail in this way say nothing new.
        return names

    def reads(self, pair: ParserPair, answer: ServedAnswer, *, is_whole: bool = True) -> bool:
        """Whether the parsers make the right message of an answer."""
        thinking = answer.thinking
        if self._server == "sglang" and answer.starts_in_reasoning:
            thinking = True  # This server learns it from the template.
        output = ServedOutput(
            answer.text, answer.tools, thinking, answer.prompt_end, other_text=self._answers[0].text
        )
        try:
            outcome = read_with_theirs(self._process, pair, output, is_whole=is_whole)
        except PeerRefusal:
            return False  # It needs tokens that these answers don't have.
        return outcome.raised is None and answer.is_read_as(outcome.message)

    def _reads_somehow(self, pair: ParserPair, answer: ServedAnswer) -> bool:
        return self.reads(pair, answer) or self.reads(pair, answer, is_whole=False)

    def _reads_calls(self, spec: Format, tool_parser: str) -> bool:
        first = self._answers[0]
        if self.reads(ParserPair(self._server, tool_parser), first.without_reasoning()):
            return True
        # Some work only beside their own reasoning parser.
        partner = candidates.reasoning_parser(self._server, spec, tool_parser, self._answers)
        return bool(partner) and self.reads(ParserPair(self._server, tool_parser, partner), first)

    def _names(self, role: str, likely: list[str]) -> list[str]:
        """The installed parsers, beginning with the likely ones. Another version may have more."""
        installed = self._installed[role]
        names = dict.fromkeys([*likely, *installed])
        return [name for name in names if name in installed and name != self._generic]

    @property
    def _generic(self) -> str:
        return REGISTRIES[self._server].generic


# How to say in which way an answer is misread, by whether it is read whole, and streamed.
_ONLY = {(False, False): "", (True, False): " (streamed)", (False, True): " (not streamed)"}
