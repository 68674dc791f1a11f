"""The replay check's record, and the test file that it writes."""

from dataclasses import dataclass
from pprint import pformat
from typing import Any

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.protocol.response import Message

_TEST = """

def test_chunking_{number}():
    # {description}
    def message(chunks, tokens):
        result = wb.compare_parser(chunks, {format}, tokens=tokens, **OPTIONS)
        calls = [(call.function.name, call.function.arguments) for call in result.theirs.tool_calls]
        return result.raised, result.theirs.reasoning, result.theirs.content, calls

    tokens = {tokens}
    chunks = {chunks}
    tokens_in_chunks = {grouped}
    assert message(chunks, tokens_in_chunks) == message(tokens, [[token] for token in tokens])
"""


@dataclass(frozen=True)
class Counterexample:
    """A smallest input that gives `found` when cut as `chunks`, and `expected` at one token a chunk.

    `tokens` are the tokens whose ids came with each chunk, and `culprits` the chunks that aren't exactly one token.
    """

    chunking: str
    description: str
    chunks: list[str]
    tokens: list[list[str]]
    culprits: list[int]
    expected: Message
    found: Message
    raised: str | None


@dataclass(frozen=True)
class ReplayCheck(Record):
    """`runs` and `failures` count chunkings by kind.

    `spelled_out` is the message if the markers were spelled in ordinary tokens. That one should differ from `message`.
    """

    parser: str
    format: str
    message: Message
    runs: dict[str, int]
    failures: dict[str, int]
    counterexamples: list[Counterexample]
    spelled_out: Message | None
    findings: list[Finding]
    options: dict[str, Any]

    @property
    def passed(self) -> bool:
        return not any(each.code in ("chunking-dependent", "parser-crash") for each in self.findings)

    def to_pytest(self) -> str:
        """A test file that fails until the parser is mended."""
        options = dict(self.options)
        format = options.pop("format")
        tests = [
            _TEST.format(
                number=number,
                description=ascii(case.description)[1:-1],
                format=repr(format),
                tokens=repr([token for own in case.tokens for token in own]),
                chunks=repr(case.chunks),
                grouped=repr(case.tokens),
            )
            for number, case in enumerate(self.counterexamples, 1)
        ]
        return f"import workbench as wb\n\nOPTIONS = {pformat(options, sort_dicts=False)}\n" + "".join(tests)
