"""What the model wrote, put together from the tokens that an answer lists."""

import codecs
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.generation.remote.exchange import Exchange, objects_in, text_at, value_at
from workbench.generation.remote.facts import ModelOutput, RawToken
from workbench.generation.remote.openai_compatible import OpenAICompatible

Decoder = Callable[[Sequence[int]], str | None]
"""A function that gives the text of ids, with special tokens, or None if it can't."""

_NATURAL_ENDS = ("stop", "tool_calls", "function_call")
_USUAL_STOP_TOKEN = re.compile(
    r"</s>|<eos>|<end_of_turn>|<[|｜](im_end|eo[tm]_id|end|end.?of.?\w+|return|call)[|｜]>"
)
_COMPARED_END_CHARS = 20
_MOST_SKIPPED_CHARS = 200  # How far a token may lie past one whose text is not known.


def raw_outputs(
    exchange: Exchange, engine: OpenAICompatible, decode: Decoder | None
) -> dict[int, ModelOutput]:
    """Each choice's output: from its tokens, or else in one piece if the answer has it so."""
    outputs = _listed_outputs(exchange, engine, decode)
    return outputs or engine.whole_outputs_in(exchange)


def _listed_outputs(
    exchange: Exchange, engine: OpenAICompatible, decode: Decoder | None
) -> dict[int, ModelOutput]:
    """Each choice's output. There is none if tokens that may have had text are not listed."""
    listed, source = engine.tokens_in(exchange)
    counted = exchange.counted("completion_tokens")
    unlisted = 0
    if counted is not None and not exchange.is_abandoned:
        unlisted = counted - sum(map(len, listed.values()))
    stopped = {index for index in listed if _has_stopped(exchange, index)}
    lack_stop_token = {index for index in stopped if not _is_stop_like(_spelled(listed[index])[-1])}
    has_all_ids = unlisted <= 0 or unlisted == len(lack_stop_token)
    ends_in_stop_token = engine.lists_stop_token and counted is not None and unlisted == 0

    outputs = {}
    for index, tokens in listed.items():
        # A server may leave out the tokens that a stop string touches, or mix up their ids.
        may_lack_end = unlisted > 0 and index in lack_stop_token and _hides_stop(exchange, tokens)
        are_ids_sure = has_all_ids and not may_lack_end
        output = _output(tokens, f"{source} in the answer", decode, has_all_ids=are_ids_sure)
        if output is None or (may_lack_end and not _has_its_end(output, exchange, index, engine)):
            continue
        if index in stopped:
            output = _without_stop(output, exchange, index, decode, is_certain=ends_in_stop_token)
        outputs[index] = output
    if not has_all_ids and unlisted > _tokens_without_text(outputs, exchange):
        return {}
    if counted is None and _has_unlisted_parts(exchange, outputs):
        return {}
    return outputs


def _output(
    tokens: list[RawToken], source: str, decode: Decoder | None, *, has_all_ids: bool
) -> ModelOutput | None:
    """The output that the tokens spell, with any stop token still in it."""
    ids = [token.id for token in tokens if token.id is not None]
    has_all_ids = has_all_ids and len(ids) == len(tokens)
    # The ids' text comes first, since `logprobs` may spell a special token as nothing.
    text = decode(ids) if decode and has_all_ids else None
    if text is not None:
        pieces = _pieces_of(text, tokens)
    elif all(token.spelling is not None for token in tokens):
        pieces = _spelled(tokens)
    else:
        return None
    return ModelOutput(
        text="".join(pieces),
        tokens=tokens,
        pieces=pieces,
        ids=ids if has_all_ids else None,
        stop_token=None,
        source=source,
    )


def _without_stop(
    output: ModelOutput, exchange: Exchange, index: int, decode: Decoder | None, *, is_certain: bool
) -> ModelOutput:
    """The output without the stop string or the stop token. `is_certain` says that it has one."""
    stops = [stop for stop in stop_strings(exchange) if stop in output.text]
    last = decode(output.ids[-1:]) if decode and output.ids else None
    if last is None:
        last = output.pieces[-1]
    before_last = output.text.removesuffix(last)
    # A stop string did not end an output that went on to a stop token, or that shows it.
    if _is_stop_like(last) and last:
        stops = [stop for stop in stops if stop not in before_last]
    served = _served_text(exchange, index)
    starts = [output.text.index(stop) for stop in stops if stop not in served]
    if starts:
        text = output.text[: min(starts)]
    elif any(stop not in before_last for stop in stops):  # It ended there, and was kept.
        return output
    elif is_certain or _is_stop_like(last):
        text = before_last
        output = replace(output, stop_token=last)
    else:
        return output
    return replace(output, text=text).with_pieces(output.pieces)


def _served_text(exchange: Exchange, index: int) -> str:
    """The reasoning and the content that the client got, in the order in which they came."""
    entries = (entry for _, own, entry in exchange.entries() if own == index)
    messages = (entry.get("delta") or entry.get("message") for entry in entries)
    return "".join(
        (text_at(message, "reasoning") or text_at(message, "reasoning_content") or "")
        + (text_at(message, "content") or "")
        for message in messages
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


def stop_strings(exchange: Exchange) -> list[str]:
    stop = exchange.body.get("stop")
    stops = stop if isinstance(stop, list) else [stop]
    return [one for one in stops if isinstance(one, str) and one]


def _hides_stop(exchange: Exchange, tokens: list[RawToken]) -> bool:
    """Whether the request has stop strings, and the tokens spell none of them."""
    stops = stop_strings(exchange)
    text = "".join(_spelled(tokens))
    return bool(stops) and not any(stop in text for stop in stops)


def _has_its_end(
    output: ModelOutput, exchange: Exchange, index: int, engine: OpenAICompatible
) -> bool:
    """Whether an output that a stop string may have ended reaches as far as the content does."""
    entries = (entry for _, own, entry in exchange.entries() if own == index)
    parts = (text_at(entry.get("delta") or entry.get("message"), "content") for entry in entries)
    ending = "".join(filter(None, parts)).strip()[-_COMPARED_END_CHARS:]
    if not ending:  # Only a server that would have listed a stop token has shown a gap.
        return not engine.lists_stop_token
    return output.text.rstrip().endswith(ending)


def _has_stopped(exchange: Exchange, index: int) -> bool:
    """Whether a choice ended at a stop token or a stop string."""
    reasons = (entry.get("finish_reason") for _, own, entry in exchange.entries() if own == index)
    return any(reason in _NATURAL_ENDS for reason in reasons)


def _is_stop_like(text: str) -> bool:
    return not text or bool(_USUAL_STOP_TOKEN.fullmatch(text))


def _tokens_without_text(outputs: dict[int, ModelOutput], exchange: Exchange) -> int:
    """How many tokens can be missing from lists whose text is whole.

    An unstreamed answer may leave out the stop token, a stop string's tokens, and those that only
    begin a character. A stream may also leave out markers, so none of its gaps is harmless.
    """
    if exchange.is_streamed:
        return 0
    texts = [output.text for output in outputs.values()]
    parts_of_characters = sum(len(text.encode(errors="replace")) - len(text) for text in texts)
    longest_stop = max(map(len, stop_strings(exchange)), default=1)
    return parts_of_characters + longest_stop * len(outputs)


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
