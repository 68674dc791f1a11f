"""An output's tokens, read from the `logprobs` of an answer."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.values import Json
from workbench.generation.backend import Alternative
from workbench.generation.remote.exchange import Exchange, as_ids, objects_in, text_at, value_at
from workbench.generation.remote.facts import RawToken

_ID_AS_TOKEN = re.compile(r"token_id:(\d{1,9})")  # vLLM's --return-tokens-as-token-ids.


def tokens_in_logprobs(exchange: Exchange) -> dict[int, list[RawToken]]:
    """The tokens of each choice that has any, by its index."""
    tokens: dict[int, list[RawToken]] = {}
    for time_ms, index, entry in exchange.entries():
        for item in objects_in(value_at(entry, "logprobs", "content")):
            tokens.setdefault(index, []).append(_token(item, time_ms))
    return tokens


def with_ids(tokens: Sequence[RawToken], numbered: Sequence[RawToken]) -> list[RawToken]:
    """Tokens that were told by id, with what the logprobs say of them if those list the same."""
    if len(tokens) != len(numbered):
        return list(numbered)
    return [replace(token, id=other.id) for token, other in zip(tokens, numbered, strict=True)]


def _token(item: Json, time_ms: float) -> RawToken:
    token_id, spelling = _id_and_spelling(item)
    alternatives = []
    for other in objects_in(item.get("top_logprobs")):
        other_id, other_spelling = _id_and_spelling(other)
        logprob = _logprob(other)
        if logprob is not None:
            text = (other_spelling or b"").decode(errors="replace")
            alternatives.append(Alternative(other_id, text, logprob))
    return RawToken(time_ms, token_id, spelling, _logprob(item), alternatives)


def _id_and_spelling(item: Json) -> tuple[int | None, bytes | None]:
    text = text_at(item, "token")
    numbered = _ID_AS_TOKEN.fullmatch(text or "")
    if numbered:
        return int(numbered[1]), None
    token_id = item["id"] if as_ids([item.get("id")]) else None
    octets = as_ids(item.get("bytes"))
    if octets and max(octets) < 256:  # Only these can hold part of a character.
        return token_id, bytes(octets)
    return token_id, None if text is None else text.encode(errors="replace")


def _logprob(item: Json) -> float | None:
    value = item.get("logprob")
    if isinstance(value, int | float) and math.isfinite(value):
        return float(value)
    return None
