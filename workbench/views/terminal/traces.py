"""A whole trace, and a generation's timings, as text."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from workbench.core.text import count
from workbench.protocol.routes import route_named
from workbench.views.terminal.parsers import message_lines, output_lines
from workbench.views.terminal.parts import Lines, heading, plain, table
from workbench.views.terminal.prompts import count_lines, diff_lines, prompt_lines

if TYPE_CHECKING:
    from workbench.generation.summary import Generation
    from workbench.media.load import Media
    from workbench.tracing.server_record import ServerRecord
    from workbench.tracing.trace import Trace

_MAIN_METRICS = ("ttft_ms", "tpot_ms", "generate_ms")
_SHOWN_BODY_CHARS = 2000


def trace_lines(trace: Trace) -> Lines:
    """Each stage that the request reached, in order."""
    if trace.route is not None:
        yield heading("Route", trace.route)
    if trace.raw_body is None:
        yield heading("Request", _request_note(trace))
    elif route_named(trace.route) is not None:  # Of any other route, no body is kept.
        yield heading("Request", f"as it was sent; {count(len(trace.raw_body), 'character')}")
        yield plain(trace.raw_body[:_SHOWN_BODY_CHARS])
    if trace.media:
        yield from _media_lines(trace.media)
    if trace.prompt:
        yield from prompt_lines(trace.prompt)
    if trace.tokens:
        yield from count_lines(trace.tokens)
    if trace.server:
        yield from server_lines(trace.server)
    if trace.response is None:
        return
    for choice, answer in zip(trace.choices, trace.response.choices, strict=False):
        yield from output_lines(choice.parse)
        if choice.generation.is_reassembled:
            yield plain("This is what the client got, not what the model wrote.", "dim")
        yield from timing_lines(choice.generation)
        yield heading("Response", f"finish_reason: {answer.finish_reason}")
        yield from message_lines(answer.message)


def server_lines(server: ServerRecord) -> Lines:
    """What a server has told and how, and where its prompt differs from ours."""
    facts = [server.url, server.engine or "engine unknown", server.version]
    if server.context_length:
        facts.append(f"context of {server.context_length:,} tokens")
    yield heading("Server", "; ".join(filter(None, facts)))
    told = {
        "prompt_text": (server.prompt_text, "character"),
        "prompt_ids": (server.prompt_ids, "token"),
        "raw_output": (server.raw_output, "character"),
    }
    for name, (value, unit) in told.items():
        if value is None:
            yield plain(f"{name}: the server does not tell it", "dim")
        else:
            yield plain(f"{name}: {count(len(value), unit)}, from {server.sources.get(name)}")
    if server.added_fields:
        yield plain(f"added to the request: {json.dumps(server.added_fields)}", "dim")
    if server.reference is None and server.prompt_text is not None:
        yield plain(
            "The prompt above is the server's. It was not compared with a reference model's."
        )
    elif server.reference is not None:
        verdicts = {True: "is the same", False: "differs", None: "could not be compared"}
        verdict = verdicts[server.is_same_prompt]
        yield plain(f"The prompt above is that of {server.reference}. The server's {verdict}.")
    if server.diff is not None:
        yield from diff_lines(server.diff)


def timing_lines(generation: Generation) -> Lines:
    """The main timings, and what the time to the first token went on."""
    yield heading("Timings", ", ".join(filter(None, [generation.device, generation.dtype])))
    measured = [name for name in _MAIN_METRICS if name in generation.metrics]
    yield plain(", ".join(f"{name} {generation.metrics[name].mean:,.1f}" for name in measured))
    parts = [f"{part} {time_ms:,.1f}" for part, time_ms in generation.waterfall_ms.items()]
    if parts:
        yield plain("TTFT: " + ", ".join(parts), "dim")


def _media_lines(media: Media) -> Lines:
    columns = ["part", "as sent", "tiles", "tokens"]
    rows = [[item.path, item.description, item.fed_tiles, item.tokens] for item in media]
    if any(item.uuid is not None for item in media):
        columns.append("uuid")
        for row, item in zip(rows, media, strict=True):
            row.append(item.uuid)
    yield table(columns, rows)


def _request_note(trace: Trace) -> str:
    messages = count(len(trace.request.messages), "message")
    tools = count(len(trace.request.tools or ()), "tool")
    note = f"{messages}, {tools}; {trace.model}"
    if trace.conversion is None:
        return note
    from workbench.protocol.dialects import DIALECTS

    protocol = trace.conversion.protocol
    if protocol in DIALECTS:  # A trace from a later release may have another.
        protocol = DIALECTS[protocol].title
    return f"{note}; converted from {protocol}"
