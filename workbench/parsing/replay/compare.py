"""Another parser beside ours, delta by delta."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.text import common_prefix, quote
from workbench.core.values import Json
from workbench.parsing.formats.load import FormatLike
from workbench.parsing.output import Ids, Output
from workbench.parsing.pieces import Chunk, StandInTokens
from workbench.parsing.replay.differences import first_difference
from workbench.parsing.replay.peers.choose import ParserLike, open_parser, parser_name
from workbench.parsing.replay.peers.interface import Outcome, our_parser
from workbench.parsing.replay.setting import set_up
from workbench.protocol.response import Delta, Message


@dataclass(frozen=True)
class Row:
    """One chunk, and what each parser sent for it."""

    text: str
    ours: list[Delta]
    theirs: list[Delta]


@dataclass(frozen=True)
class ParserComparison(Record):
    """What our parser and another made of the same chunks.

    `first_divergence` is the first chunk after which their message can no longer become ours.
    Sending the same text earlier or later is no divergence. Nor are call ids, outer whitespace or
    the spacing of JSON. `raised` is the exception with which their parser ended, if it did.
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


def compare_parser(
    output: Output,
    format: FormatLike | None = None,
    *,
    parser: ParserLike,
    python: str | None = None,
    thinking: bool | None = None,
    tools: list[Json] | None = None,
    tokenizer: object = None,
    token_ids: Ids = None,
    tokens: Sequence[Sequence[str]] | None = None,
) -> ParserComparison:
    """What our parser and `parser` send for the same chunks, and where they first part.

    >>> import workbench as wb
    >>> class AllContent:
    ...     def feed(self, text, token_ids):
    ...         return [{"content": text}]
    ...
    ...     def finish(self):
    ...         return []
    >>> result = wb.compare_parser(["At six.", "<tool_call>"], "hermes", parser=AllContent)
    >>> result.ours.content, result.theirs.content, result.first_divergence
    ('At six.', 'At six.<tool_call>', 1)

    `parser` is "vllm", "sglang", "transformers:MODEL", "file.py:Class", or a class like the one
    above. `python` names the interpreter that has vLLM or SGLang. Whole text is fed one token at a
    time. Without a tokenizer, `tokens` can say which tokens' ids come with each chunk. The other
    arguments are those of `parse`.
    """
    setting, chunks = set_up(
        output, format, thinking=thinking, tools=tools, tokenizer=tokenizer, token_ids=token_ids
    )
    if tokens is not None:
        if len(tokens) != len(chunks):
            raise RequestError(
                f"There are {len(chunks)} chunks and {len(tokens)} lists of tokens. "
                "Give one for each."
            )
        table = StandInTokens(setting.format)
        chunks = [
            Chunk(chunk.text, list(map(table.id_of, texts)))
            for chunk, texts in zip(chunks, tokens, strict=True)
        ]
        setting = replace(setting, table=table, ids=list(range(len(table.texts))))
    with open_parser(parser, setting, python) as run_theirs:
        theirs = run_theirs(chunks)
    ours = our_parser(setting)(chunks)
    return _comparison(chunks, ours, theirs, parser_name(parser), setting.format.name)


def _comparison(
    chunks: list[Chunk], ours: Outcome, theirs: Outcome, name: str, format_name: str
) -> ParserComparison:
    # A parser that raised has sent nothing for the chunks from there on.
    their_deltas = theirs.deltas + [[] for _ in chunks[len(theirs.deltas) :]]
    rows = [
        Row(chunk.text, left, right)
        for chunk, left, right in zip(chunks, ours.deltas, their_deltas, strict=False)
    ]
    difference = first_difference(ours.message, theirs.message, loose=True)
    index = None
    findings = list(ours.findings)
    if rows and theirs.raised:
        index = min(len(theirs.deltas), len(rows) - 1)
        findings.append(_mismatch(name, rows, index, f"it raises {theirs.raised}"))
    elif rows and difference:
        index = _first_divergence(rows)
        findings.append(_mismatch(name, rows, index, difference.phrase))
    return ParserComparison(
        parser=name,
        format=format_name,
        rows=rows,
        ours=ours.message,
        theirs=theirs.message,
        raised=theirs.raised,
        first_divergence=index,
        findings=findings,
    )


def _mismatch(name: str, rows: list[Row], index: int, what: str) -> Finding:
    """The finding for a divergence. It blames nobody, since either parser may be the wrong one."""
    message = (
        f"{name} differs from the reference parser, from chunk {index} "
        f"({quote(rows[index].text)}) on: {what}."
    )
    offset = sum(len(row.text) for row in rows[:index])
    subject = f"{name}: {what}"
    return Finding("parser-mismatch", "error", message, "parser", offset=offset, subject=subject)


@dataclass
class _SentText:
    """One field's characters without whitespace, and the row that sent each of them."""

    chars: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)


def _first_divergence(rows: list[Row]) -> int:
    """The row in which they sent a wrong character, or else we sent one that they never did."""
    our_fields = _sent_fields(row.ours for row in rows)
    their_fields = _sent_fields(row.theirs for row in rows)
    places = []
    for name in our_fields.keys() | their_fields.keys():
        ours = our_fields[name]
        theirs = their_fields[name]
        shared = common_prefix(ours.chars, theirs.chars)
        if shared < len(theirs.chars):
            places.append(theirs.rows[shared])
        elif shared < len(ours.chars):
            places.append(ours.rows[shared])
    return min(places, default=len(rows) - 1)


def _sent_fields(deltas_by_row: Iterable[list[Delta]]) -> defaultdict[str, _SentText]:
    fields: defaultdict[str, _SentText] = defaultdict(_SentText)
    for row_index, deltas in enumerate(deltas_by_row):
        for name, text in _named_texts(deltas):
            chars = [char for char in text or "" if not char.isspace()]
            fields[name].chars += chars
            fields[name].rows += [row_index] * len(chars)
    return fields


def _named_texts(deltas: list[Delta]) -> Iterator[tuple[str, str | None]]:
    """Each text in the deltas, with a name for the field that it adds to."""
    for delta in deltas:
        yield "reasoning", delta.reasoning
        yield "content", delta.content
        for call in delta.tool_calls:
            yield f"name {call.index}", call.function.name
            yield f"arguments {call.index}", call.function.arguments
