"""What sets the trace of another route's exchange apart from that of a chat."""

import json
from contextlib import suppress
from dataclasses import replace

from workbench.core.finding import Finding, Severity
from workbench.core.text import count
from workbench.generation.generate import TracedChoice
from workbench.generation.remote.exchange import objects_in
from workbench.protocol.events import TimedChunk, decode_event
from workbench.tracing.capture import Capture

# No parser has touched a plain completion, so only the stream itself can be at fault.
_STREAM_FAULTS = ("broken-stream", "garbled-text", "invalid-delta", "server-error")


def passed_on(capture: Capture) -> Finding:
    """The finding that a request went to a route which is not traced."""
    outcome = "No answer came"
    if capture.status is not None:
        outcome = f"The upstream answered {capture.status}"
    message = (
        f"{capture.route} is not a route that the proxy traces, so it only passed the request on. "
        f"{outcome}. Neither the request's body nor the answer's is kept."
    )
    severity: Severity = "warning" if (capture.status or 0) >= 400 else "info"
    return Finding("passed-on", severity, message, "request")


def token_count(counted: int | None) -> Finding:
    """The finding that stands for the answer to a request that only counts."""
    if counted is None:
        text = "This request only counts its prompt's tokens, and the answer has no input_tokens."
        return Finding("token-count", "warning", text, "response", blame="server")
    text = (
        f"This request only counts its prompt's tokens. The answer was {count(counted, 'token')}."
    )
    return Finding("token-count", "info", text, "response")


def as_chat_chunk(chunk: TimedChunk) -> TimedChunk:
    """An event of a plain completion, with each choice's text as the content of a chat's."""
    with suppress(ValueError, RecursionError):
        event = decode_event(chunk.data)
        if isinstance(event, dict):
            for choice in objects_in(event.get("choices")):
                if isinstance(choice.get("text"), str):
                    choice |= {"delta": {"content": choice.pop("text")}, "logprobs": None}
            return replace(chunk, data=json.dumps(event))
    return chunk


def as_unparsed(choice: TracedChoice) -> TracedChoice:
    """A plain completion's choice, without what the checks of a chat's answer make of its text."""
    findings = [finding for finding in choice.parse.findings if finding.code in _STREAM_FAULTS]
    generation = replace(choice.generation, is_reassembled=False)
    return TracedChoice(generation, replace(choice.parse, findings=findings))
