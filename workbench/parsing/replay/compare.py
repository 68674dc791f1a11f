"""Another parser beside ours, delta by delta."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.text import common_prefix, differing_parts, quote
from workbench.core.values import Json
from workbench.parsing.formats.load import FormatLike
from workbench.parsing.output import Output, is_stream
from workbench.parsing.parse import Ids, as_chunks, choose_format
from workbench.parsing.pieces import Chunk, StandInTokens, attach_ids, token_chunks
from workbench.parsing.replay.peers.interface import Outcome, Setting, open_parser, ours
from workbench.parsing.server_stream import reassemble
from workbench.parsing.stream_parser import schemas_of
from workbench.protocol.response import Delta, Message, assemble
from workbench.tokens.load import as_vocabulary


@dataclass(frozen=True)
class Row:
    text: str
    ours: list[Delta]
    theirs: list[Delta]


@dataclass(frozen=True)
class ParserComparison(Record):
    """`first_divergence` is the first chunk after which their message can no longer become ours.

    Sending the same text earlier or later is no divergence, nor are call ids, outer whitespace or JSON spacing.
    """

    view = "ParserComparison"

    parser: str
    format: str
    rows: list[Row]
    ours: Message
    theirs: Message
    raised: str | None
    first_divergence: int | None
    findings: list[Finding]


def fields_of(message: Message, *, loose: bool = False) -> dict[str, str]:
    """A message as flat text fields, without its call ids."""
    fields = {"reasoning": message.reasoning or "", "content": message.content or ""}
    for index, call in enumerate(message.tool_calls):
        fields[f"tool_calls[{index}].name"] = call.function.name
        fields[f"tool_calls[{index}].arguments"] = call.function.arguments
    return {name: _loosened(name, text) for name, text in fields.items()} if loose else fields


def _loosened(name: str, text: str) -> str:
    try:
        return (
            json.dumps(json.loads(text), ensure_ascii=False)
            if name.endswith("arguments")
            else text.strip()
        )
    except (ValueError, RecursionError):
        return text.strip()


def message_of(outcome: Outcome) -> Message:
    return assemble(delta for sent in outcome.deltas for delta in sent)


def first_difference(
    expected: dict[str, str], found: dict[str, str]
) -> tuple[str, str, str] | None:
    """The first field that differs, how it does, and a phrase for it."""
    for name in expected | found:
        want, got = expected.get(name), found.get(name)
        if got is None:
            return "tool_calls", "lost", f"{name.partition('.')[0]} is missing"
        if want is None:
            return "tool_calls", "added", f"{name.partition('.')[0]} is extra"
        if want != got:
            _, lost, added = differing_parts(want, got)
            if not added:
                return name, "emptied" if not got else "lost", f"{name} loses {quote(lost)}"
            if not lost:
                return name, "added", f"{name} gains {quote(added)}"
            return name, "changed", f"{name} has {quote(added)} in place of {quote(lost)}"
    return None


def parser_name(parser: Any) -> str:
    if parser is None or isinstance(parser, str):
        return parser or "workbench"
    return "transformers" if isinstance(parser, dict) else str(getattr(parser, "__name__", parser))


def prepare(
    output: Output,
    format: FormatLike | None,
    thinking: bool | None,
    tools: list[Json] | None,
    tokenizer: Any,
    ids: Ids,
) -> tuple[Setting, list[Chunk]]:
    """Servers' parsers want ids, so an output without them is tokenized here."""
    schemas_of(tools)
    if isinstance(output, str) and is_stream(output):
        output = next((choice.texts for choice in reassemble(output).choices.values()), None)
        if not output:
            raise RequestError(
                "A chat stream is parsed already. Give the raw output, as /v1/completions returns it."
            )
    vocabulary = None if tokenizer is None else as_vocabulary(tokenizer)
    chunks = as_chunks(output, ids, vocabulary)
    texts = [chunk.text for chunk in chunks]
    spec, _ = choose_format(format, "".join(texts), thinking)
    stand_in = StandInTokens(spec)
    table = vocabulary or stand_in
    if all(chunk.token_ids is None for chunk in chunks):
        text = "".join(texts)
        encoded = (
            vocabulary.encode_inside(text, as_plain_text=False)
            if vocabulary
            else stand_in.encode(text)
        )
        chunks = (
            token_chunks(encoded, table)
            if isinstance(output, str)
            else attach_ids(texts, encoded, table)
        )
    return Setting(
        spec, thinking, tools, table, [each for chunk in chunks for each in chunk.token_ids or ()]
    ), chunks


def compare_parser(
    output: Output,
    format: FormatLike | None = None,
    *,
    parser: Any,
    python: str | None = None,
    thinking: bool | None = None,
    tools: list[Json] | None = None,
    tokenizer: Any = None,
    token_ids: Ids = None,
    tokens: Sequence[Sequence[str]] | None = None,
) -> ParserComparison:
    """Feed the same chunks to our parser and to `parser`. Text is fed a token at a time.

    `parser` is "vllm", "sglang", "transformers:MODEL", or your own class; `python` names the interpreter that has
    vLLM or SGLang. Without a tokenizer, `tokens` can say which tokens' ids come with each chunk.
    """
    setting, chunks = prepare(output, format, thinking, tools, tokenizer, token_ids)
    if tokens is not None:
        table = StandInTokens(setting.format)
        chunks = [
            Chunk(chunk.text, list(map(table.id_of, own)))
            for chunk, own in zip(chunks, tokens, strict=True)
        ]
        setting = Setting(setting.format, thinking, tools, table, list(range(len(table.texts))))
    with open_parser(parser, setting, python) as run:
        return side_by_side(
            chunks, ours(setting)(chunks), run(chunks), parser_name(parser), setting.format.name
        )


def side_by_side(
    chunks: list[Chunk], mine: Outcome, theirs: Outcome, name: str, format: str
) -> ParserComparison:
    padded = [*theirs.deltas, *[[] for _ in chunks[len(theirs.deltas) :]]]
    rows = [
        Row(chunk.text, left, right)
        for chunk, left, right in zip(chunks, mine.deltas, padded, strict=False)
    ]
    expected, found = (
        fields_of(message_of(mine), loose=True),
        fields_of(message_of(theirs), loose=True),
    )
    difference, index, findings = first_difference(expected, found), None, []
    if rows and (difference or theirs.raised):
        index = min(len(theirs.deltas), len(rows) - 1) if theirs.raised else _diverges_at(rows)
        what = f"it raises {theirs.raised}" if theirs.raised or not difference else difference[2]
        message = f"{name} differs from the reference parser, from chunk {index} ({quote(rows[index].text)}) on: {what}."
        offset = sum(len(row.text) for row in rows[:index])
        findings.append(Finding("parser-mismatch", "error", message, "parser", offset=offset))
    return ParserComparison(
        name, format, rows, message_of(mine), message_of(theirs), theirs.raised, index, findings
    )


def _diverges_at(rows: list[Row]) -> int:
    """Where they sent the first wrong character, or else where we sent the first one that they never did."""
    mine, theirs = (_sent_at(rows, side) for side in ("ours", "theirs"))
    places = []
    for name in mine | theirs:
        (want, sent_by_us), (got, sent_by_them) = (
            mine.get(name, ("", [])),
            theirs.get(name, ("", [])),
        )
        if want != got:
            shared = common_prefix(want, got)
            places.append(sent_by_them[shared] if shared < len(got) else sent_by_us[shared])
    return min(places, default=len(rows) - 1)


def _sent_at(rows: list[Row], side: str) -> dict[str, tuple[str, list[int]]]:
    """Each field's text without whitespace, and the row that sent each of its characters."""
    sent: dict[str, list[tuple[str, int]]] = {}
    for index, row in enumerate(rows):
        for delta in getattr(row, side):
            texts = [("reasoning", delta.reasoning), ("content", delta.content)]
            for call in delta.tool_calls:
                texts += [
                    (f"{call.index} name", call.function.name),
                    (f"{call.index}", call.function.arguments),
                ]
            for name, text in texts:
                sent.setdefault(name, []).extend(
                    (char, index) for char in text or "" if not char.isspace()
                )
    return {
        name: ("".join(char for char, _ in chars), [at for _, at in chars])
        for name, chars in sent.items()
    }
