"""One way to run any parser over a list of chunks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from workbench.core.finding import Finding
from workbench.core.text import escape_half_characters
from workbench.parsing.pieces import Chunk
from workbench.parsing.replay.setting import Setting
from workbench.parsing.stream_parser import StreamParser
from workbench.protocol.response import Delta, Message, assemble


class Parser(Protocol):
    """A parser for one output. Both methods return a delta, a list of deltas, or nothing."""

    def feed(self, text: str, token_ids: list[int] | None, /) -> object: ...

    def finish(self) -> object: ...


class Outcome(NamedTuple):
    """The deltas for each chunk. The last chunk's include those for the end of the output.

    After an exception, which `raised` describes, there are no more. `seconds` is CPU time, and is
    measured only for a parser in another process.
    """

    deltas: list[list[Delta]]
    raised: str | None = None
    seconds: float = 0.0
    findings: Sequence[Finding] = ()
    """Those of our own parser, for patterns that it gave up."""

    @property
    def message(self) -> Message:
        """What a client makes of the deltas."""
        return assemble(delta for sent in self.deltas for delta in sent)


Pulse = Callable[[], object]
"""A function that is called often during a run. What it raises ends the run, and is passed on."""


def no_pulse() -> None:
    """The pulse of a run that nobody watches."""


class ParserRunner(Protocol):
    """A function that feeds the chunks to a new parser."""

    def __call__(self, chunks: Sequence[Chunk], pulse: Pulse = no_pulse, /) -> Outcome: ...


def our_parser(setting: Setting) -> ParserRunner:
    """The runner of `StreamParser`."""
    make_parser = partial(
        StreamParser,
        setting.format,
        thinking=setting.thinking,
        tools=setting.tools,
        tokenizer=setting.table,
    )
    return in_process(make_parser)


def in_process(make_parser: Callable[[], Parser]) -> ParserRunner:
    """The runner of a parser in this process. Whatever it raises becomes part of the outcome."""

    def run(chunks: Sequence[Chunk], pulse: Pulse = no_pulse) -> Outcome:
        sent: list[list[Delta]] = []
        is_pulsing = False
        try:
            parser = make_parser()
            for text, ids in chunks or [Chunk("", None)]:
                sent.append(_as_deltas(parser.feed(text, ids)))
                is_pulsing = True
                pulse()
                is_pulsing = False
            sent[-1] += _as_deltas(parser.finish())
        except Exception as error:
            if is_pulsing:
                raise
            return Outcome(sent, escape_half_characters(f"{type(error).__name__}: {error}"))
        if isinstance(parser, StreamParser):
            return Outcome(sent, findings=parser.findings)
        return Outcome(sent)

    return run


def as_delta(value: Any) -> Delta:
    """Whatever a parser returned as a delta: ours, another project's pydantic model, or a dict."""
    if isinstance(value, Delta):
        return value
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_none=True)
    data = dict(value)
    data["reasoning"] = data.get("reasoning") or data.get("reasoning_content")
    return Delta.model_validate({key: item for key, item in data.items() if item is not None})


def _as_deltas(result: object) -> list[Delta]:
    values = result if isinstance(result, list | tuple) else [result]
    return [as_delta(value) for value in values if value]
