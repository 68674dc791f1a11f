"""What a log has of one answer: the message, the server's counts, and its faults."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench.agents.turns import KnownTurn
from workbench.core import limits
from workbench.core.excerpts import excerpt
from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.parsing.served.answer import parse_answer
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.dialects import EventReader, event_reader
from workbench.protocol.events import decode_event
from workbench.protocol.logs.entry import LogEntry
from workbench.protocol.response import Message

_ERROR_CHARS = 200
_FIRST_ERROR_STATUS = 400
# Where servers and gateways put each count, in an OpenAI `usage`.
_CACHED = ("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens")
_WRITTEN = (
    "created_cache_tokens",
    "cache_creation_tokens",
    "cache_write_tokens",
    "cache_creation_input_tokens",
)


@dataclass(frozen=True, kw_only=True)
class LoggedAnswer:
    """An answer's first choice. What the log lacks is None."""

    id: str | None = None
    message: Message | None = None
    turn: KnownTurn | None = None
    """The message as a client would send it back, if it says anything."""
    token_bytes: list[bytes] = field(default_factory=list)
    """The tokens that were generated, if `logprobs` were asked for."""
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    written_tokens: int | None = None
    output_tokens: int | None = None
    is_failed: bool = False
    findings: list[Finding] = field(default_factory=list)


def logged_answer(entry: LogEntry, context: AnswerContext) -> LoggedAnswer:
    """The answer of an entry, in whichever protocol it is."""
    if (entry.status or 0) >= _FIRST_ERROR_STATUS or (entry.error and not entry.events):
        return LoggedAnswer(is_failed=True, findings=[_failure(entry)])
    if not entry.events:
        return LoggedAnswer()
    stream = Reassembly(_reader_of(entry))
    for event in entry.events:
        stream.add(event.data)
        if len(stream.choices) > limits.ANSWER_CHOICES:
            break
    problems = list(stream.problems.values())
    if not stream.choices and any(problem.code == "server-error" for problem in problems):
        return LoggedAnswer(is_failed=True, findings=[_failure(entry)])
    choice = stream.choice(stream.first_index)
    message = choice.message
    usage = stream.usage or _usage_in_timings(entry)
    details = usage.get("prompt_tokens_details")
    counts = usage | details if isinstance(details, dict) else usage
    if stream.choices:
        problems = parse_answer(stream, stream.first_index, context).findings
    return LoggedAnswer(
        id=str(stream.head.get("id") or "") or None,
        message=message,
        turn=_as_turn(message),
        token_bytes=choice.token_bytes,
        finish_reason=choice.finish_reason,
        prompt_tokens=_count(counts, "prompt_tokens") or None,
        cached_tokens=_count(counts, *_CACHED),
        written_tokens=_count(counts, *_WRITTEN),
        output_tokens=_count(counts, "completion_tokens"),
        findings=problems,
    )


def _objects(texts: list[str]) -> Iterator[Json]:
    for text in texts:
        try:
            event = decode_event(text)
        except (ValueError, RecursionError):
            continue
        if isinstance(event, dict):
            yield event


def _reader_of(entry: LogEntry) -> EventReader | None:
    """A gateway may log an answer in another protocol than the request's, so the events tell."""
    for event in _objects([event.data for event in entry.events]):
        reader = event_reader(event)
        if reader is not None:
            return reader()
    return None


def _usage_in_timings(entry: LogEntry) -> Json:
    """The counts that llama.cpp puts at the end of a stream, even if no usage was asked for."""
    for event in _objects([event.data for event in entry.events[-2:]]):
        timings = event.get("timings")
        if not isinstance(timings, dict):
            continue
        cached = _count(timings, "cache_n")
        computed = _count(timings, "prompt_n")
        if cached is not None and computed is not None:
            output = _count(timings, "predicted_n")
            return {
                "prompt_tokens": cached + computed,
                "cached_tokens": cached,
                "completion_tokens": output,
            }
    return {}


def _count(counts: Json, *names: str) -> int | None:
    for name in names:
        value = counts.get(name)
        # A log that has been through a table may have 520.0 for 520.
        if isinstance(value, int | float) and 0 <= value < 2**53 and value == int(value):
            return int(value)
    return None


def _as_turn(message: Message) -> KnownTurn | None:
    fields = message.model_dump(exclude={"reasoning"})
    said = {name: value for name, value in fields.items() if value}
    return KnownTurn(said) if len(said) > 1 else None


def _failure(entry: LogEntry) -> Finding:
    """A warning, since agents retry: the run may have gone well all the same."""
    reason = entry.error or (entry.events[-1].data.strip() if entry.events else "")
    message = "The request failed"
    if (entry.status or 0) >= _FIRST_ERROR_STATUS:
        message += f" with status {entry.status}"
    if reason:
        message += f": {excerpt(reason, chars=_ERROR_CHARS)!r}"
    subject = f"status {entry.status}"
    return Finding("server-error", "warning", f"{message}.", "response", subject=subject)
