"""The parser as a server would use it."""

from collections.abc import Sequence
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.parsing.engine import Engine
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.protocol.messages import check_tools
from workbench.protocol.request import tool_schemas
from workbench.protocol.response import Delta
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import TokenTable


class StreamParser:
    """Turns chunks of output into deltas. The message is the same however the output is cut.

    `thinking=True` starts inside the think block. `False` starts in content and takes think markers as text. `None`
    starts in content, and a leading think marker opens reasoning. `tools` give tagged parameters their types.
    """

    _recording = False

    def __init__(
        self,
        format: FormatLike,
        *,
        thinking: bool | None = None,
        tools: list[Json] | None = None,
        tokenizer: Any = None,
    ) -> None:
        self._format, self._thinking = load_format(format), thinking
        self._schemas = schemas_of(tools)
        self._tokens = as_token_table(tokenizer)
        self._engine = Engine(
            self._format, thinking, self._schemas, self._tokens, recording=self._recording
        )
        self._is_finished = False

    @property
    def state(self) -> str:
        return self._engine.name

    @property
    def meaning(self) -> str:
        """What text means in the current state, such as "reasoning" or "content"."""
        return self._format.states[self._engine.name].text

    def feed(self, text: str, token_ids: Sequence[int] | None = None) -> list[Delta]:
        """With ids, only a marker's own id is that marker. The text may lag behind the ids, but not lead them."""
        if self._is_finished:
            raise RequestError("This parser has finished. Make a new one for the next output.")
        if not isinstance(text, str):
            raise RequestError(
                f"feed takes a chunk of text, not {type(text).__name__}. Ids go second, beside it."
            )
        if token_ids is not None and self._tokens is None and len(token_ids):
            raise RequestError("token_ids mean nothing without their tokenizer. Pass tokenizer=.")
        return self._engine.feed(text, token_ids)

    def finish(self) -> list[Delta]:
        """The output has ended: release what was held back."""
        was_finished, self._is_finished = self._is_finished, True
        return [] if was_finished else self._engine.finish()

    def is_reasoning_end(self, token_ids: Sequence[int]) -> bool:
        """Whether the latest marker that opens or ends reasoning ends it."""
        opening, closing, calls = self._reasoning_ids()
        latest = next(
            (each for each in reversed(token_ids) if each in (opening, closing, *calls)), None
        )
        return self._thinking is False or (latest is not None and latest != opening)

    def content_ids(self, token_ids: Sequence[int]) -> list[int]:
        """The ids after the last closing think marker, else from the last marker that opens calls, else none."""
        _, closing, calls = self._reasoning_ids()
        if self._thinking is False:
            return list(token_ids)
        after = [index + 1 for index, each in enumerate(token_ids) if each == closing]
        starts = after or [index for index, each in enumerate(token_ids) if each in calls]
        return list(token_ids[starts[-1] :]) if starts else []

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """The tokens of the reasoning block, its markers aside."""
        opening, closing, calls = self._reasoning_ids()
        if self._thinking is False or (self._thinking is None and list(token_ids[:1]) != [opening]):
            return 0
        end = next(
            (index for index, each in enumerate(token_ids) if each in (closing, *calls)),
            len(token_ids),
        )
        return sum(each != opening for each in token_ids[:end])

    def _reasoning_ids(self) -> tuple[int | None, int | None, list[int]]:
        spec, thinking = self._format, self._format.thinking
        if self._tokens is None or thinking is None:
            raise RequestError(
                "Questions about token ids need tokenizer=, and a format with think markers."
            )
        ids = {name: self._tokens.added_ids.get(text) for name, text in spec.spellings.items()}
        calls = [
            each
            for name, each in ids.items()
            if each is not None and spec.opens_call(name, thinking.state)
        ]
        return ids[thinking.open], ids[thinking.close], calls


def schemas_of(tools: list[Json] | None) -> dict[str, Json]:
    if tools is not None and not (
        isinstance(tools, list | tuple) and all(isinstance(each, dict) for each in tools)
    ):
        raise RequestError("tools should be a list of OpenAI tool definitions.")
    return tool_schemas(tools and check_tools(tools))


def as_token_table(tokenizer: Any) -> TokenTable | None:
    return (
        tokenizer
        if tokenizer is None or hasattr(tokenizer, "token_bytes")
        else as_vocabulary(tokenizer)
    )
