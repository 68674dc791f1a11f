"""What a model wrote, parsed as a server should have parsed it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.core.finding import Finding
from workbench.parsing.arguments import json_problem
from workbench.parsing.formats.from_output import choose_format, detect_from_output, parse_text
from workbench.parsing.formats.spec import Format
from workbench.parsing.pieces import Chunk, text_of
from workbench.parsing.recorder import Parse, RecordingParser
from workbench.parsing.served.markers import trailing_stop_token
from workbench.parsing.served.received import Received
from workbench.parsing.sink import Call
from workbench.tokens.vocabulary import TokenTable

_NOT_OF_SYNTAX = (
    "unknown-tool",
    "unchecked-arguments",
    "unopened-reasoning",
    "unclosed-reasoning",
    "no-format",
)


@dataclass(frozen=True)
class WrittenOutput:
    """`text` is all of it. The `parse` leaves out the stop token or stop string at its end."""

    text: str
    format: Format
    parse: Parse
    attempts: Sequence[Call]
    """Each attempt at a call. Those with an index are the calls of the parse's message."""

    @cached_property
    def calls(self) -> list[Call]:
        return [attempt for attempt in self.attempts if attempt.index is not None]

    @property
    def ending(self) -> str:
        """The stop token, or the stop string and what follows it. It is often not known."""
        return self.text[len(self.parse.text) :]

    @property
    def ends_inside_call(self) -> bool:
        """Whether the last call is sound as far as it goes, and more of it was to come."""
        return any(map(suspects_token_limit, self.parse.findings))

    @property
    def has_untyped_values(self) -> bool:
        """Whether this format writes values as text, so that only a schema gives them a type."""
        return any(state.text in ("value", "elements") for state in self.format.states.values())

    @property
    def has_think_markers(self) -> bool:
        return _has_think_markers(self.text, self.format)

    @cached_property
    def syntax_faults(self) -> list[Finding]:
        """The parse's findings about calls that are not written as the format has them."""
        return [finding for finding in self.parse.findings if _is_about_syntax(finding)]

    @cached_property
    def other_format(self) -> Format | None:
        """A format that reads whole calls with markers, where this one finds only faults."""
        if self.calls and not self.syntax_faults:
            return None
        spec = detect_from_output(self.parse.text)
        other = parse_text(self.parse.text, spec, None)
        is_read = other.message.tool_calls and not any(map(_is_about_syntax, other.findings))
        has_markers = any(marker in other.text for marker in spec.markers.values())
        return spec if is_read and has_markers and spec.name != self.format.name else None

    def is_faulty(self, call: Call) -> bool:
        """Whether the model's own syntax is wrong in a call, or in the marker before it."""
        start = call.start - max(map(len, self.format.markers.values()), default=0)
        return call.problem is not None or any(
            start <= (fault.offset or 0) < max(call.end, 1) for fault in self.syntax_faults
        )


def suspects_token_limit(finding: Finding) -> bool:
    """A parse can't see the finish reason, so it takes any call without an end to be cut."""
    return finding.code == "truncated-call" and "max_tokens" in finding.message


def _is_about_syntax(finding: Finding) -> bool:
    if finding.severity == "info" or finding.offset is None or finding.code in _NOT_OF_SYNTAX:
        return False
    return "fail its schema" not in finding.message


def read_raw(chunks: list[Chunk], answer: Received, table: TokenTable | None) -> WrittenOutput:
    """The output in the context's format, or else in the one that fits it best."""
    context = answer.context
    text = text_of(chunks)
    end = _end_of_answer(text, answer)
    spec, notes = choose_format(context.format, text[:end], context.thinking)
    if text[end:].strip() in spec.markers.values():
        end = len(text.rstrip())
    thinking = context.thinking
    if thinking is False and answer.reasoning and _has_think_markers(text, spec):
        thinking = None  # The model thought all the same, and the server saw that.
    if thinking is None and _starts_in_thought(text, spec, answer):
        thinking = True
    parser = RecordingParser(spec, thinking=thinking, tools=context.known_tools, tokenizer=table)
    start = 0
    for chunk_text, ids in chunks:
        if start >= end and chunk_text and ids:
            ids = []
        parser.feed(chunk_text[: max(end - start, 0)], ids)
        start += len(chunk_text)
    parse = parser.record(notes)
    return WrittenOutput(text, spec, parse, parser.attempts)


def _end_of_answer(text: str, answer: Received) -> int:
    """Where the stop string or the stop token begins. Servers cut there before they parse."""
    stops = answer.stop_strings
    arrived = answer.reasoning + answer.content
    places = [text.find(stop) for stop in stops if stop in text and stop not in arrived]
    if places:
        return min(places)
    end = len(text)
    if last := answer.context.ordinary_last_token:
        return end - _unsent_chars(last, answer) if text.endswith(last) else end
    while token := trailing_stop_token(text[:end].rstrip("\r\n"), answer.context, arrived):
        end = text.rindex(token, 0, end)
    return end


def _unsent_chars(last_token: str, answer: Received) -> int:
    """How much of a plain last token the server kept back, as a stop string begins in it."""
    calls = answer.message.tool_calls
    if calls and json_problem(calls[-1].function.arguments) is None:
        return 0
    arrived = calls[-1].function.arguments if calls else answer.content or answer.reasoning
    lengths = range(len(last_token), -1, -1)
    return len(last_token) - next(size for size in lengths if arrived.endswith(last_token[:size]))


def _has_think_markers(text: str, spec: Format) -> bool:
    return any(spec.spellings[name] in text for name in spec.think_markers)


def _starts_in_thought(text: str, spec: Format, answer: Received) -> bool:
    """Whether the output shows that the prompt opened a think block."""
    if spec.thinking is None:
        return False
    before, closer, _ = text.partition(spec.spellings[spec.thinking.close])
    if spec.spellings[spec.thinking.open] in before:
        return False
    if closer:
        return bool(answer.reasoning) or not before.endswith((" ", "`"))
    return bool(answer.reasoning) and (answer.is_cut or bool(answer.message.tool_calls))
