"""One way to run any parser over a list of chunks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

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

    After an exception, which `raised` describes, there are no more. `seconds` is measured only for
    a parser in another process.
    """

    deltas: list[list[Delta]]
    raised: str | None = None
    seconds: float = 0.0

    @property
    def message(self) -> Message:
        """What a client makes of the deltas."""
        return assemble(delta for sent in self.deltas for delta in sent)


Runner = Callable[[Sequence[Chunk]], Outcome]
"""A function that feeds the chunks to a new parser."""


def our_parser(setting: Setting) -> Runner:
    """The runner of `StreamParser`."""
    make_parser = partial(
        StreamParser,
        setting.format,
        thinking=setting.thinking,
        tools=setting.tools,
        tokenizer=setting.table,
    )
    return in_process(make_parser)


def in_process(make_parser: Callable[[], Parser]) -> Runner:
    """The runner of a parser in this process. Whatever it raises becomes part of the outcome."""

    def run(chunks: Sequence[Chunk]) -> Outcome:
        sent: list[list[Delta]] = []
        try:
            parser = make_parser()
            for text, ids in chunks or [Chunk("", None)]:
                sent.append(_as_deltas(parser.feed(text, ids)))
            sent[-1] += _as_deltas(parser.finish())
        except Exception as error:
            return Outcome(sent, f"{type(error).__name__}: {error}")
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
