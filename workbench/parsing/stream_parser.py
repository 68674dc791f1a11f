"""The parser as a server would use it: chunks in, deltas out."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.parsing.engine import Engine
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.protocol.messages import check_tools
from workbench.protocol.request import tool_schemas
from workbench.protocol.response import Delta
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import TokenTable


class _ReasoningIds(NamedTuple):
    """The ids of the markers that bound reasoning. A marker that is no single token has None."""

    opening: int | None
    closing: int | None
    call_openers: list[int]


class StreamParser:
    """A parser that turns chunks of output into deltas. However it is cut, the message is the same.

    >>> import workbench as wb
    >>> parser = wb.StreamParser("hermes")
    >>> for chunk in ["<think>Low at six.</th", "ink>At", " six."]:
    ...     print([(delta.reasoning, delta.content) for delta in parser.feed(chunk)], parser.state)
    [('Low at six.', None)] reasoning
    [(None, 'At')] content
    [(None, ' six.')] content
    >>> parser.finish()
    []

    With `thinking=True` the output starts inside the think block. With `False` it starts in
    content, and think markers are text. With `None` it starts in content, and a leading think
    marker opens reasoning. `tools` give tagged parameters their types. `tokenizer` is a model's
    id, a folder or a tokenizer, and is needed only for token ids.
    """

    _recording = False

    def __init__(
        self,
        format: FormatLike,
        *,
        thinking: bool | None = None,
        tools: list[Json] | None = None,
        tokenizer: object = None,
    ) -> None:
        self._format = load_format(format)
        if thinking is None and self._format.thinking and self._format.thinking.starts_open:
            thinking = True
        self._thinking = thinking
        self._schemas = schemas_of(tools)
        self._tokens = as_token_table(tokenizer)
        self._engine = Engine(
            self._format, thinking, self._schemas, self._tokens, recording=self._recording
        )
        self._is_finished = False

    @property
    def state(self) -> str:
        """The name of the format's state that the parser is in."""
        return self._engine.state_name

    @property
    def meaning(self) -> str:
        """What text means in the current state, such as "reasoning" or "content"."""
        return self._format.states[self._engine.state_name].text

    @property
    def findings(self) -> list[Finding]:
        """A finding for each of the format's patterns that was stopped at its time limit."""
        return self._engine.matcher.findings

    def feed(self, text: str, token_ids: Sequence[int] | None = None) -> list[Delta]:
        """The deltas that one more chunk decides.

        With ids, only a marker's own id is that marker. The text may lag behind the ids, but it
        must not lead them.
        """
        if self._is_finished:
            raise RequestError("This parser has finished. Make a new one for the next output.")
        if not isinstance(text, str):
            raise RequestError(
                f"feed takes a chunk of text, not {type(text).__name__}. Ids go second, beside it."
            )
        if self._tokens is None and token_ids is not None and len(token_ids):
            raise RequestError("token_ids mean nothing without their tokenizer. Pass tokenizer=.")
        return self._engine.feed(text, token_ids)

    def finish(self) -> list[Delta]:
        """The deltas for what was held back, now that the output has ended."""
        if self._is_finished:
            return []
        self._is_finished = True
        return self._engine.finish()

    def is_reasoning_end(self, token_ids: Sequence[int]) -> bool:
        """Whether the latest marker that opens or ends reasoning ends it."""
        opening, closing, call_openers = self._reasoning_ids()
        if self._thinking is False:
            return True
        for token_id in reversed(token_ids):
            if token_id == opening:
                return False
            if token_id == closing or token_id in call_openers:
                return True
        return False

    def content_ids(self, token_ids: Sequence[int]) -> list[int]:
        """The ids that follow the reasoning.

        They begin after the last closing think marker, or else at the last marker that opens
        calls. With neither, there are none.
        """
        _, closing, call_openers = self._reasoning_ids()
        if self._thinking is False:
            return list(token_ids)
        backwards = range(len(token_ids) - 1, -1, -1)
        for index in backwards:
            if token_ids[index] == closing:
                return list(token_ids[index + 1 :])
        for index in backwards:
            if token_ids[index] in call_openers:
                return list(token_ids[index:])
        return []

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """The number of tokens in the reasoning block, without its markers."""
        opening, closing, call_openers = self._reasoning_ids()
        if self._thinking is False:
            return 0
        if self._thinking is None and list(token_ids[:1]) != [opening]:
            return 0
        total = 0
        for token_id in token_ids:
            if token_id == closing or token_id in call_openers:
                break
            if token_id != opening:
                total += 1
        return total

    def _reasoning_ids(self) -> _ReasoningIds:
        spec = self._format
        thinking = spec.thinking
        if self._tokens is None or thinking is None:
            raise RequestError(
                "Questions about token ids need tokenizer=, and a format with think markers."
            )
        added_ids = self._tokens.added_ids
        ids = {name: added_ids[text] for name, text in spec.spellings.items() if text in added_ids}
        call_openers = [ids[name] for name in ids if spec.opens_call(name, thinking.state)]
        return _ReasoningIds(ids.get(thinking.open), ids.get(thinking.close), call_openers)


def schemas_of(tools: list[Json] | None) -> dict[str, Json]:
    """Each tool's parameter schema, by its name. Anything but a list of tools is refused."""
    if tools is None:
        return {}
    if not isinstance(tools, list | tuple) or not all(isinstance(tool, dict) for tool in tools):
        raise RequestError("tools should be a list of OpenAI tool definitions.")
    return tool_schemas(check_tools(tools))


def as_token_table(tokenizer: object) -> TokenTable | None:
    """What a user gave as `tokenizer`, in the form that the parser needs."""
    if tokenizer is None:
        return None
    if hasattr(tokenizer, "token_bytes"):
        return cast(TokenTable, tokenizer)
    return as_vocabulary(tokenizer)
