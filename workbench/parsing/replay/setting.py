"""What every parser in a trial is told, worked out from the user's arguments."""

from dataclasses import dataclass

from workbench.core import limits
from workbench.core.errors import RequestError
from workbench.core.files import require_whole_characters
from workbench.core.values import Json
from workbench.parsing.formats.from_output import choose_format
from workbench.parsing.formats.load import FormatLike
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Ids, Output, as_chunks, as_stream
from workbench.parsing.pieces import Chunk, StandInTokens, attach_ids, text_of, token_chunks
from workbench.parsing.served.answer import parse_answer
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.served.markers import find_markers
from workbench.parsing.server_stream import Reassembly
from workbench.parsing.stream_parser import schemas_of
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Setting:
    """What a parser needs besides its chunks. `ids` are all that it may meet in them."""

    format: Format
    thinking: bool | None
    tools: list[Json] | None
    table: Vocabulary | StandInTokens
    ids: list[int]


def set_up(
    output: Output,
    format: FormatLike | None,
    *,
    thinking: bool | None = None,
    tools: list[Json] | None = None,
    tokenizer: object = None,
    token_ids: Ids = None,
) -> tuple[Setting, list[Chunk]]:
    """The setting for an output, and its chunks.

    Servers' parsers want ids, so an output without them is tokenized here: by the tokenizer if
    there is one, and else into stand-in tokens.
    """
    _check_tools(tools)
    stream = as_stream(output)
    if stream is not None:
        output = _text_to_replay(stream, tools)
    vocabulary = None if tokenizer is None else as_vocabulary(tokenizer)
    chunks = as_chunks(output, token_ids, vocabulary)
    text = text_of(chunks)
    spec, _ = choose_format(format, text, thinking)
    table = vocabulary or StandInTokens(spec)

    if all(chunk.token_ids is None for chunk in chunks):
        encoded = _encode(text, table)
        if isinstance(output, str):
            chunks = token_chunks(encoded, table)
        else:
            chunks = attach_ids([chunk.text for chunk in chunks], encoded, table)
    ids: list[int] = []
    for chunk in chunks:
        ids += chunk.token_ids or ()
    return Setting(spec, thinking, tools, table, ids), chunks


def _text_to_replay(stream: Reassembly, tools: list[Json] | None) -> Output:
    """A stream's raw output, or else the text in which the server left it unparsed."""
    choice = stream.choice(stream.first_index)
    if choice.texts:
        return choice.texts
    context = AnswerContext(stream.request, tools)
    if parse_answer(stream, stream.first_index, context).served is not None:
        return "".join(choice.tokens)
    texts = [choice.message.content or "", choice.message.reasoning or ""]
    text = next((text for text in texts if find_markers(text, context)), texts[0] or texts[1])
    if not text:
        raise RequestError(
            "This stream is parsed already, and has no text to replay. Ask the server for "
            "logprobs, or give the raw output, as /v1/completions returns it."
        )
    return text


def _check_tools(tools: list[Json] | None) -> None:
    """Refuse bad tools now, before they could count as a parser's crash or spoil a record."""
    schemas_of(tools)
    level: list[object] = [tools]
    for _ in range(limits.JSON_DEPTH):
        inner: dict[int, object] = {}
        for value in level:
            if isinstance(value, str):
                require_whole_characters(value, "A tool")
            elif isinstance(value, dict):
                inner.update((id(item), item) for item in (*value, *value.values()))
            elif isinstance(value, list | tuple):
                inner.update((id(item), item) for item in value)
        level = list(inner.values())
    if level:
        raise RequestError(f"The tools are nested past the limit of {limits.JSON_DEPTH} levels.")


def _encode(text: str, table: Vocabulary | StandInTokens) -> list[int]:
    if isinstance(table, StandInTokens):
        return table.encode(text)
    return table.encode_inside(text, as_plain_text=False)
