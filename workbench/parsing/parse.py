"""The parser stage: from an output in any of its forms to a `Parse`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from workbench.core.errors import RequestError
from workbench.core.finding import Finding, worst_first
from workbench.core.values import Json
from workbench.parsing.formats.from_output import (
    choose_format,
    detect_from_output,
    has_other_markers,
    parse_text,
)
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Ids, Output, Served, as_chunks, as_served, as_stream
from workbench.parsing.pieces import Chunk, text_of
from workbench.parsing.recorder import Parse, RecordingParser
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.server_stream import Reassembly
from workbench.parsing.stream_parser import as_token_table, schemas_of
from workbench.tokens.vocabulary import TokenTable, Vocabulary


def parse(
    output: Output,
    format: FormatLike | None = None,
    *,
    thinking: bool | None = None,
    tools: list[Json] | None = None,
    tokenizer: object = None,
    token_ids: Ids = None,
    served: Served | None = None,
) -> Parse:
    """A model's output as reasoning, content and tool calls, with every step of the parser.

    >>> import workbench as wb
    >>> call = '<tool_call>{"name": "get_tide", "arguments": {"port": "Brest"}}</tool_call>'
    >>> result = wb.parse("<think>Look it up.</think>" + call, "hermes")
    >>> result.message.reasoning
    'Look it up.'
    >>> result.message.tool_calls[0].function
    Function(name='get_tide', arguments='{"port": "Brest"}')
    >>> [finding.code for finding in wb.parse(call[:50], "hermes").findings]
    ['truncated-call']

    `output` is text, a list of chunks, a list of ids, or a server's stream or response as `curl`
    prints it. Text is a server's only if it is in a known protocol, and `[text]` never is.
    `token_ids` is one list, or one for each chunk. Without `format`, it is detected from the
    output. The other arguments are those of `StreamParser`.

    `served` is the stream or response that a server made of this output. The result's `served`
    then lists what was changed, and its findings say whether the model or the server did it:

    >>> function = {"name": "get_tide", "arguments": '{"port": "Br'}
    >>> message = {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}
    >>> result = wb.parse(call, "hermes", served=message)
    >>> [(change.kind, change.wrote, change.blame) for change in result.served.changes]
    [('lost', 'est"}', 'server')]
    """
    stream = as_stream(output)
    if stream is not None:
        if not stream.raw_output:
            if served is not None:
                raise RequestError(
                    "The output is a server's answer too. Give what the model wrote as the "
                    "output, and what the client got as served."
                )
            # Judging a server's answer takes many modules, which a plain parse does not load.
            from workbench.parsing.served.answer import parse_answer, with_other_choices

            context = _context(stream, format, thinking, tools)
            first = parse_answer(stream, stream.first_index, context)
            return with_other_choices(first, stream, context)
        output = stream.raw_output

    table = as_token_table(tokenizer)
    chunks = as_chunks(output, token_ids, table)
    if served is not None:
        from workbench.parsing.served.answer import parse_against

        stream = as_served(served)
        context = _context(stream, format, thinking, tools, table)
        return parse_against(chunks, stream, stream.first_index, context, table)
    spec, notes = choose_format(format, text_of(chunks), thinking, schemas_of(tools))
    if thinking is None and getattr(format, "opens_reasoning", False):
        thinking, notes = _start_after_open_prompt(text_of(chunks), spec)
    parser = RecordingParser(spec, thinking=thinking, tools=tools, tokenizer=table)
    for text, ids in chunks:
        parser.feed(text, ids)
    result = parser.record(notes)
    if tools:
        with suppress(TypeError, ValueError, RecursionError):  # Python's tools need not be JSON.
            result = replace(result, tools_json=json.dumps(tools))

    hints = list(_check_stop_token(result, chunks, table))
    if format is not None:
        hints += _check_other_formats(result, spec)
    if not hints:
        return result
    return replace(result, findings=worst_first([*result.findings, *hints]))


def _start_after_open_prompt(text: str, spec: Format) -> tuple[bool | None, list[Finding]]:
    """Whether an output starts in reasoning, for a template whose prompt opens it by default."""
    opening, closing = (spec.spellings[name] for name in spec.think_markers)
    before, closed, _ = text.partition(closing)
    if opening in before:
        return None, []
    if closed:
        return True, []
    if not text.strip() or parse_text(text, spec, None).message.tool_calls:
        return None, []
    message = (
        f"The template's prompt opens reasoning, and this output has no {closing}, so it is read "
        "as an answer with thinking off. If it is reasoning that was cut off, use thinking=True "
        "(--thinking)."
    )
    return None, [Finding("detected-format", "info", message, "parser")]


def _context(
    stream: Reassembly,
    format: FormatLike | None,
    thinking: bool | None,
    tools: list[Json] | None,
    table: TokenTable | None = None,
) -> AnswerContext:
    schemas_of(tools)  # It refuses bad ones.
    stop_tokens = []
    if isinstance(table, Vocabulary):
        stop_tokens = [table.token_text(token_id) for token_id in table.eos_ids]
    spec = None if format is None else load_format(format)
    return AnswerContext(stream.request, tools, spec, thinking, stop_tokens)


def _check_stop_token(
    result: Parse, chunks: list[Chunk], table: TokenTable | None
) -> Iterator[Finding]:
    """The finding for a stop token that became text. Ids from `model.generate` end in one."""
    if not isinstance(table, Vocabulary):
        return
    last_ids = next((chunk.token_ids for chunk in reversed(chunks) if chunk.token_ids), None)
    if last_ids is None or last_ids[-1] not in table.eos_ids:
        return
    stop = table.token_text(last_ids[-1])
    if not result.text.endswith(stop):
        return
    kind = result.segments[-1].kind
    if kind in ("content", "reasoning"):
        yield Finding(
            "marker-leak",
            "warning",
            f"The stop token {stop} went to {kind}. Servers drop it first: leave out its id.",
            "parser",
            offset=len(result.text) - len(stop),
            subject=f"{stop} in {kind}",
        )


def _check_other_formats(result: Parse, spec: Format) -> Iterator[Finding]:
    """The finding for content in which another format finds a call."""
    if result.message.tool_calls:
        return
    if not has_other_markers(result.message.content or "", spec):
        return
    other = detect_from_output(result.text, result.thinking)
    if other.name == spec.name:
        return
    if parse_text(result.text, other, result.thinking).message.tool_calls:
        text = f"{spec.name} finds no call here, but {other.name} does. Check the format."
        yield Finding("other-format", "info", text, "parser")
