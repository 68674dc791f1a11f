"""A model's output in any of its forms: text, chunks, token ids, or a captured stream."""

import json
from collections.abc import Sequence
from typing import NamedTuple, cast

from pydantic import BaseModel

from workbench.core.errors import RequestError
from workbench.core.files import require_whole_characters
from workbench.core.text import count
from workbench.core.values import Json
from workbench.parsing.formats.from_output import detect_from_output
from workbench.parsing.formats.spec import Format
from workbench.parsing.pieces import Chunk, StandInTokens, attach_ids, text_of, token_chunks
from workbench.parsing.server_stream import Reassembly, reassemble
from workbench.protocol.pasted import PastedAnswer, read_pasted, read_values
from workbench.tokens.vocabulary import TokenTable, Vocabulary

Output = str | Sequence[str] | Sequence[int] | None
"""Text, a captured stream, chunks of text, or token ids. None leaves it all to `token_ids`."""

Served = str | bytes | Json | BaseModel | Sequence[Json] | Sequence[BaseModel]
"""A server's answer: a captured stream or body, a decoded body, or its decoded chunks."""

Ids = Sequence[int] | Sequence[Sequence[int]] | None
"""One list of ids for the whole output, or one for each chunk."""


class PlainText(str):
    """Text that is never taken for a captured stream, although it looks like one."""


class Reading(NamedTuple):
    """An output, and a sentence that says how it was read. Plain text needs no sentence."""

    output: str | list[str] | list[int]
    note: str | None = None


def read_output(text: str, *, as_text: bool = False) -> Reading:
    """What a file or a text box holds: a JSON list of chunks or ids, a stream, or plain text.

    With `as_text`, it is plain text whatever it looks like.
    """
    answer = _answer_in(text)
    if answer is not None:
        if as_text:
            return Reading(PlainText(text))
        form = "stream" if answer.is_stream else "response"
        return Reading(text, f"Read as a captured {answer.reader.title} {form}.")
    if as_text or not text.lstrip().startswith("["):
        return Reading(text)
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):
        return Reading(text)
    types = {type(item) for item in items}
    if types == {str}:
        return Reading(items, f"Read as a list of {count(len(items), 'chunk')}.")
    if types == {int}:
        return Reading(items, f"Read as a list of {count(len(items), 'token id')}.")
    return Reading(text)


def as_stream(output: object) -> Reassembly | None:
    """The output put together as a client would, if it is a server's answer in a known protocol."""
    answer = _answer_in(output)
    if answer is None:
        return None
    return reassemble(answer)


def as_served(served: Served) -> Reassembly:
    """What a user gave as a server's answer, put together as a client would."""
    if isinstance(served, bytes):
        served = served.decode("utf-8-sig", errors="replace")
    answer = _answer_in(served, is_expected=True)
    if answer is None:
        raise RequestError(
            "What was served is neither a server's stream nor its response. Give what curl "
            'printed, or a body such as {"choices": [{"message": {"content": "Hi"}}]}.'
        )
    return reassemble(answer)


def in_pieces(output: Output, spec: Format | None, thinking: bool | None) -> Output:
    """Whole text, cut about as a model would stream it, so that there are steps to look at.

    Any other form of output is returned as it is.
    """
    if not isinstance(output, str) or _answer_in(output) is not None:
        return output
    return StandInTokens(spec or detect_from_output(output, thinking)).split(output)


def as_chunks(output: Output, token_ids: Ids, table: TokenTable | None) -> list[Chunk]:
    """The chunks to feed a parser. Arrays and tensors count as lists.

    Ids alone, or ids that spell exactly the whole text, give one chunk for each token.
    """
    given = _without_arrays(output)
    given_ids = _without_arrays(token_ids)
    if given and _is_list_of(given, int):
        given_ids = given
        given = None
    texts = _as_texts(given)
    if given_ids is None:
        return [Chunk(text, None) for text in texts]
    if table is None:
        raise RequestError("Token ids mean nothing without their tokenizer. Give one.")

    items = cast(Sequence[object], given_ids)
    if any(isinstance(item, list | tuple) for item in items):
        return _pair_up(texts, cast(Sequence[Sequence[int]], items), table)
    ids = _checked_ids(cast(Sequence[int], items), table)
    tokens = token_chunks(ids, table)
    if not any(texts) or given == text_of(tokens):
        return tokens
    return attach_ids(texts, ids, table)


def _answer_in(output: object, *, is_expected: bool = False) -> PastedAnswer | None:
    """The server's answer in a text, in decoded JSON, or in a client library's objects."""
    if isinstance(output, PlainText):
        return None
    if isinstance(output, str):
        return read_pasted(output, is_expected=is_expected)
    items = list(output) if isinstance(output, list | tuple) else [output]
    if not items or not isinstance(items[0], dict | BaseModel):
        return None
    values = [
        item.model_dump(mode="json", warnings=False) if isinstance(item, BaseModel) else item
        for item in items
    ]
    try:
        return read_values(values, is_expected=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"The server's answer is not JSON: {error}.") from error


def _without_arrays(value: object) -> object:
    """A list in place of an array or a tensor, and anything else as it is."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


def _is_list_of(value: object, item_type: type) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, item_type) for item in value)


def _as_texts(output: object) -> Sequence[str]:
    """The text of each chunk, checked."""
    if output is None:
        return []
    if isinstance(output, str):
        output = [output]
    if not _is_list_of(output, str):
        raise RequestError("An output is text, a list of text chunks, or a list of token ids.")
    texts = cast(Sequence[str], output)
    require_whole_characters("".join(texts), "The output")
    return texts


def _pair_up(
    texts: Sequence[str], id_lists: Sequence[Sequence[int]], table: TokenTable
) -> list[Chunk]:
    if len(id_lists) != len(texts):
        raise RequestError(
            f"There are {len(texts)} chunks and {len(id_lists)} lists of ids. Give one for each."
        )
    pairs = zip(texts, id_lists, strict=True)
    return [Chunk(text, _checked_ids(ids, table)) for text, ids in pairs]


def _checked_ids(ids: Sequence[int], table: TokenTable) -> list[int]:
    if isinstance(table, Vocabulary):
        return table.check_ids(ids)
    return list(ids)
