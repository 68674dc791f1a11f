"""A server's answer to one probe: what the client got, and what the model wrote."""

import json
from dataclasses import dataclass
from functools import cached_property

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.generation.remote.answer import ServerAnswer
from workbench.generation.remote.facts import ModelOutput
from workbench.parsing.formats.from_output import detect_from_output, parse_text
from workbench.parsing.formats.spec import Format
from workbench.parsing.pieces import Chunk
from workbench.parsing.recorder import Parse
from workbench.parsing.served.answer import parse_against, parse_answer
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.response import Message


@dataclass(frozen=True)
class ProbeReply:
    """One request's answer, with what is known of how this model writes."""

    answer: ServerAnswer
    context: AnswerContext

    @property
    def body(self) -> Json:
        """The request as it went out."""
        return self.answer.exchange.body

    @property
    def request(self) -> Json:
        """The request without the fields that only make the answer tell more."""
        added = self.answer.added_fields
        return {name: value for name, value in self.body.items() if name not in added}

    @property
    def failure(self) -> Finding | None:
        return self.answer.exchange.failure

    @property
    def is_answered(self) -> bool:
        return self.failure is None and bool(self.stream.choices)

    @cached_property
    def stream(self) -> Reassembly:
        stream = Reassembly()
        if self.answer.exchange.status == 200:
            for chunk in self.answer.exchange.chunks:
                stream.add(chunk.data)
        return stream

    @cached_property
    def message(self) -> Message:
        """What the client got."""
        return self.stream.choice(0).message

    @property
    def content(self) -> str:
        return self.message.content or ""

    @property
    def finish_reason(self) -> str | None:
        return self.stream.choice(0).finish_reason

    @property
    def prompt_tokens(self) -> int | None:
        return self.answer.exchange.counted("prompt_tokens")

    @property
    def generated_tokens(self) -> int | None:
        return self.answer.exchange.counted("completion_tokens")

    @property
    def seconds(self) -> float:
        """How long the answer took."""
        return max((chunk.time_ms for chunk in self.answer.exchange.chunks), default=0) / 1000

    @property
    def is_cut(self) -> bool:
        """Whether `max_tokens` ended it, whatever the finish reason says."""
        has_reached_limit = (self.generated_tokens or 0) >= self.body["max_tokens"]
        return has_reached_limit or self.finish_reason == "length"

    @property
    def is_cut_early(self) -> bool:
        """Whether it is said to have reached a limit, but has fewer tokens than `max_tokens`."""
        generated = self.generated_tokens or 0
        total = self.answer.exchange.counted("total_tokens") or 0
        with_reasoning = max(generated, total - (self.prompt_tokens or total))
        is_counted = generated >= max(len(self.content.split()), 1)
        is_short = with_reasoning < self.body["max_tokens"] - 1  # Some don't count the last token.
        return self.finish_reason == "length" and is_counted and is_short

    @property
    def output(self) -> ModelOutput | None:
        """What the model wrote, if the server tells."""
        return self.answer.outputs.get(0)

    @cached_property
    def format(self) -> Format:
        """The model's format, or else the one that fits this answer best."""
        text = self.output.text if self.output else self.content
        return self.context.format or detect_from_output(text, self.context.thinking)

    @property
    def shown_format(self) -> Format | None:
        """The model's format, if the template or the answer's own markup shows it."""
        if self.context.format or self.unparsed.tool_calls or self.unparsed.reasoning:
            return self.format
        return None

    @cached_property
    def written(self) -> Parse | None:
        """Our own reading of what the model wrote."""
        if self.output is None:
            return None
        tools = self.body.get("tools")
        return parse_text(self.output.text, self.format, self.context.thinking, tools)

    @cached_property
    def unparsed(self) -> Message:
        """Our own reading of the content, which shows what the server's parsers left in it."""
        is_inside_reasoning = self.context.thinking and not self.message.reasoning
        thinking = True if is_inside_reasoning else None
        return parse_text(self.content, self.format, thinking, self.body.get("tools")).message

    @cached_property
    def has_malformed_call(self) -> bool:
        """Whether the model began a call that its own format can't read."""
        parse = self.written or parse_text(self.content, self.format, None, self.body.get("tools"))
        codes = {finding.code for finding in parse.findings if finding.severity != "info"}
        calls = parse.message.tool_calls
        if not calls and "discarded-text" in codes:
            return True
        if codes & {"malformed-call", "truncated-call"}:
            return True
        return any(read_json(call.function.arguments) is None for call in calls)

    @property
    def words(self) -> str:
        """The answer itself, without any reasoning that was left in the content."""
        if self.unparsed.reasoning:
            return self.unparsed.content or ""
        return self.content

    @property
    def has_thought(self) -> bool:
        written = self.written.message.reasoning if self.written else None
        thoughts = (self.message.reasoning, written, self.unparsed.reasoning)
        return any(thought and thought.strip() for thought in thoughts)

    @cached_property
    def errors(self) -> list[Finding]:
        """What is wrong with the answer. With the raw output, each says who is at fault."""
        if self.output is None:
            parse = parse_answer(self.stream, 0, self.context)
        else:
            parse = parse_against([Chunk(self.output.text, None)], self.stream, 0, self.context)
        return [finding for finding in parse.findings if finding.severity == "error"]


def read_json(text: str) -> object:
    """The value that a text spells, or None if it is no JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
