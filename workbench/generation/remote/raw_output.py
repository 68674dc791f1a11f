"""What the model wrote, put together from the tokens that an answer lists."""

import codecs
import re
from collections.abc import Callable, Sequence

from workbench.generation.remote.exchange import Exchange, objects_in, text_at, value_at
from workbench.generation.remote.facts import ModelOutput, RawToken
from workbench.generation.remote.openai_compatible import OpenAICompatible

Decoder = Callable[[Sequence[int]], str | None]
"""A function that gives the text of ids, with special tokens, or None if it can't."""

_NATURAL_ENDS = ("stop", "tool_calls", "function_call")
_USUAL_STOP_TOKEN = re.compile(
    r"</s>|<eos>|<end_of_turn>|<[|｜](im_end|eo[tm]_id|end|end.?of.?\w+|return|call)[|｜]>"
)
_MOST_SKIPPED_CHARS = 200  # How far a token may lie past one whose text is not known.


def raw_outputs(
    exchange: Exchange, engine: OpenAICompatible, decode: Decoder | None
) -> dict[int, ModelOutput]:
    """Each choice's output. There is none if the answer lists only some of its tokens."""
    listed, source = engine.tokens_in(exchange)
    counted = exchange.counted("completion_tokens")
    unlisted = 0
    if counted is not None and not exchange.is_abandoned:
        unlisted = counted - sum(map(len, listed.values()))
    outputs = {}
    for index, tokens in listed.items():
        output = _output(exchange, engine, index, tokens, source, None if unlisted > 0 else decode)
        if output is not None:
            outputs[index] = output
    if unlisted > sum(_may_go_unlisted(output, exchange) for output in outputs.values()):
        return {}
    if counted is None and engine.name is None and _has_unlisted_parts(exchange, outputs):
        return {}
    return outputs


def _output(
    exchange: Exchange,
    engine: OpenAICompatible,
    index: int,
    tokens: list[RawToken],
    source: str,
    decode: Decoder | None,
) -> ModelOutput | None:
    """One choice's output. With `decode`, the tokens are all of it."""
    ids = [token.id for token in tokens if token.id is not None]
    has_ids = decode is not None and len(ids) == len(tokens)
    # The ids' text comes first, since `logprobs` may spell a special token as nothing.
    whole = decode(ids) if decode and has_ids else None
    if whole is not None:
        pieces = _pieces_of(whole, tokens)
        last = decode(ids[-1:]) if decode else None
    elif all(token.spelling is not None for token in tokens):
        pieces = _spelled(tokens)
        whole = "".join(pieces)
        last = pieces[-1] if pieces else None
    else:
        return None

    text = _before_stop_string(whole, exchange)
    stop_token = None
    if text == whole and last is not None and _ends_in_stop_token(exchange, engine, index, last):
        stop_token = last
        text = whole.removesuffix(last)
    return ModelOutput(
        text=text,
        tokens=tokens,
        pieces=_cut_to(pieces, len(text)),
        ids=ids if has_ids else None,
        stop_token=stop_token,
        source=f"{source} in the answer",
    )


def _spelled(tokens: list[RawToken]) -> list[str]:
    """Each token's text. A character belongs to the token that completes it."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return [decoder.decode(token.spelling or b"") for token in tokens]


def _pieces_of(text: str, tokens: list[RawToken]) -> list[str]:
    """The text, cut into one piece for each token.

    What lies between two tokens that are spelled right goes to the last of those between them.
    """
    pieces = [""] * len(tokens)
    cursor = 0
    for position, spelling in enumerate(_spelled(tokens)):
        follows_gap = position > 0 and not pieces[position - 1]
        reach = cursor + len(spelling) + (_MOST_SKIPPED_CHARS if follows_gap else 0)
        start = text.find(spelling, cursor, reach) if spelling else -1
        if start < 0:
            continue
        if start > cursor:
            pieces[position - 1] = text[cursor:start]
        pieces[position] = spelling
        cursor = start + len(spelling)
    if pieces:
        pieces[-1] += text[cursor:]
    return pieces


def _cut_to(pieces: list[str], length: int) -> list[str]:
    kept = []
    for piece in pieces:
        kept.append(piece[:length])
        length -= len(kept[-1])
    return kept


def _stop_strings(exchange: Exchange) -> list[str]:
    stop = exchange.body.get("stop")
    return [one for one in (stop if isinstance(stop, list) else [stop]) if isinstance(one, str)]


def _before_stop_string(text: str, exchange: Exchange) -> str:
    starts = [text.index(stop) for stop in _stop_strings(exchange) if stop and stop in text]
    return text[: min(starts, default=len(text))]


def _ends_in_stop_token(
    exchange: Exchange, engine: OpenAICompatible, index: int, last: str
) -> bool:
    reasons = [entry.get("finish_reason") for _, own, entry in exchange.entries() if own == index]
    if not any(reason in _NATURAL_ENDS for reason in reasons):
        return False
    if engine.lists_stop_token and not _stop_strings(exchange):
        return True
    return not last or bool(_USUAL_STOP_TOKEN.fullmatch(last))


def _may_go_unlisted(output: ModelOutput, exchange: Exchange) -> int:
    """How many tokens can be missing from a list whose text is whole.

    Servers leave out the stop token, a stop string's tokens, and those that only begin a character.
    """
    parts_of_characters = len(output.text.encode(errors="replace")) - len(output.text)
    return 1 + parts_of_characters + max(map(len, _stop_strings(exchange)), default=0)


def _has_unlisted_parts(exchange: Exchange, outputs: dict[int, ModelOutput]) -> bool:
    """Whether the answer has a call or reasoning that its tokens don't, as OpenAI's have."""
    for _, index, entry in exchange.entries():
        message = entry.get("delta") or entry.get("message")
        calls = objects_in(value_at(message, "tool_calls"))
        parts = [text_at(call, "function", "name") for call in calls]
        parts += [text_at(message, "reasoning"), text_at(message, "reasoning_content")]
        text = outputs[index].text if index in outputs else ""
        if any(part.strip() not in text for part in parts if part):
            return True
    return False
