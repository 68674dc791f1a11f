"""The parser stage: from an output in any of its forms to a `Parse`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.files import require_whole_characters
from workbench.core.finding import Finding, worst_first
from workbench.core.values import Json
from workbench.parsing.formats.detect import call_openers, detect_from_output, parse_text
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Output, is_stream
from workbench.parsing.pieces import Chunk, attach_ids, token_chunks
from workbench.parsing.recorder import Parse, RecordingParser
from workbench.parsing.server_stream import reassemble
from workbench.parsing.stream_parser import as_token_table, schemas_of
from workbench.tokens.vocabulary import TokenTable, Vocabulary

Ids = Sequence[int] | Sequence[Sequence[int]] | None


def parse(
    output: Output,
    format: FormatLike | None = None,
    *,
    thinking: bool | None = None,
    tools: list[Json] | None = None,
    tokenizer: Any = None,
    token_ids: Ids = None,
) -> Parse:
    """Parse a model's output, keeping every step.

    `output` is text, a list of chunks, a list of ids, or a captured event stream (`curl -N`). `token_ids` is one list,
    or one for each chunk. Without `format`, it is detected from the output.
    """
    if isinstance(output, str) and is_stream(output):
        stream = reassemble(output)
        first = min(stream.choices, default=0)
        if not (stream.choices and stream.choices[first].texts):
            return stream.record(first, schemas_of(tools) or None)
        output = stream.choices[first].texts
    table = as_token_table(tokenizer)
    chunks = as_chunks(output, token_ids, table)
    spec, notes = choose_format(format, "".join(chunk.text for chunk in chunks), thinking)
    parser = RecordingParser(spec, thinking=thinking, tools=tools, tokenizer=table)
    for text, ids in chunks:
        parser.feed(text, ids)
    result = parser.record(notes)
    hints = [
        *_stop_token(result, chunks, table),
        *(() if format is None else _other_format(result, spec)),
    ]
    return replace(result, findings=worst_first([*result.findings, *hints])) if hints else result


def _stop_token(result: Parse, chunks: list[Chunk], table: TokenTable | None) -> Iterator[Finding]:
    """Ids from `model.generate` end in one, which a server would have removed."""
    last = next((chunk.token_ids[-1] for chunk in reversed(chunks) if chunk.token_ids), None)
    if isinstance(table, Vocabulary) and last in table.eos_ids:
        stop = table.token_text(last)
        if result.text.endswith(stop) and result.segments[-1].kind in ("content", "reasoning"):
            text = f"The stop token {stop} went to {result.segments[-1].kind}. Servers drop it first: leave out its id."
            yield Finding(
                "marker-leak", "warning", text, "parser", offset=len(result.text) - len(stop)
            )


def _other_format(result: Parse, spec: Format) -> Iterator[Finding]:
    content = "" if result.message.tool_calls else result.message.content or ""
    if any(marker in content for marker in call_openers() - set(spec.markers.values())):
        other = detect_from_output(result.text, result.thinking)
        if (
            other.name != spec.name
            and parse_text(result.text, other, result.thinking).message.tool_calls
        ):
            text = f"{spec.name} finds no call here, but {other.name} does. Check the format."
            yield Finding("other-format", "info", text, "parser")


def choose_format(
    format: FormatLike | None, text: str, thinking: bool | None
) -> tuple[Format, list[Finding]]:
    if format is not None:
        return load_format(format), []
    spec = detect_from_output(text, thinking)
    message = f"The format {spec.name} was detected from the output. Name a format to be sure."
    return spec, [Finding("detected-format", "info", message, "parser")]


def as_chunks(output: Any, token_ids: Any, table: TokenTable | None) -> list[Chunk]:
    output, token_ids = (
        each.tolist() if hasattr(each, "tolist") else each for each in (output, token_ids)
    )
    if (
        isinstance(output, list | tuple)
        and output
        and all(isinstance(each, int) for each in output)
    ):
        output, token_ids = None, output
    texts = [output] if isinstance(output, str) else [] if output is None else output
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise RequestError("An output is text, a list of text chunks, or a list of token ids.")
    require_whole_characters("".join(texts), "The output")
    if token_ids is None:
        return [Chunk(text, None) for text in texts]
    if table is None:
        raise RequestError("Token ids mean nothing without their tokenizer. Give one.")
    if any(isinstance(each, list | tuple) for each in token_ids):
        if len(token_ids) != len(texts):
            raise RequestError(
                f"There are {len(texts)} chunks and {len(token_ids)} lists of ids. Give one for each."
            )
        return [
            Chunk(text, _checked(ids, table)) for text, ids in zip(texts, token_ids, strict=True)
        ]
    ids = _checked(token_ids, table)
    tokens = token_chunks(ids, table)
    if not any(texts) or (
        isinstance(output, str) and output == "".join(token.text for token in tokens)
    ):
        return tokens
    return attach_ids(texts, ids, table)


def _checked(ids: Sequence[int], table: TokenTable) -> list[int]:
    return table.check_ids(ids) if isinstance(table, Vocabulary) else list(ids)
