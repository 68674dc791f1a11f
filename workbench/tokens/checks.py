"""What can go wrong between a prompt's text and its ids."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from workbench.core.finding import Finding, Severity
from workbench.core.text import common_prefix, listing, quote
from workbench.templates.masks import MARKER
from workbench.templates.render import Prompt
from workbench.tokens.vocabulary import Offsets, Vocabulary

_LOOKS_SPECIAL = re.compile(r"<[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}\|>|<(?:start|end|begin)_of_\w+>")
_LOOKS_LIKE_MARKUP = re.compile(r"<[^\s]+>|\[/?[A-Z_]+\]")
# Gemma has added tokens for these, and they are ordinary text.
_HTML = re.compile(
    r"</?(\w{1,2}|table|caption|thead|tbody|tfoot|blockquote|strong|sub|sup|code|html|body|img|span|div)>"
)


@lru_cache(maxsize=32)
def control_ids(vocabulary: Vocabulary, template_source: str) -> frozenset[int]:
    return vocabulary.special | {
        index
        for index, text in vocabulary.added.items()
        if _LOOKS_LIKE_MARKUP.fullmatch(text)
        and (text in template_source or not _HTML.fullmatch(text))
    }


def typed_control_tokens(
    prompt: Prompt, ids: list[int], offsets: Offsets, vocabulary: Vocabulary
) -> Iterator[int]:
    """The positions of control tokens that came from the request, not from the template."""
    control = control_ids(vocabulary, prompt.template_source)
    spans, at = prompt.spans, 0
    for position in [position for position, token_id in enumerate(ids) if token_id in control]:
        start, end = offsets[position]
        spelling = vocabulary.added.get(ids[position], "")
        start = (
            prompt.text.find(spelling, start, end) if spelling else -1
        )  # It may have swallowed whitespace.
        if start < 0:
            continue
        while spans[at].end <= start:
            at += 1
        span = spans[at]
        if span.path is not None:
            # An assistant's own words may hold <think> or <tool_call>, but not the end of its turn.
            is_own = span.message is not None and prompt.roles[span.message] == "assistant"
            if (
                not is_own
                or ids[position] in vocabulary.eos_ids
                or _is_turn_marker(spelling, ids[position], vocabulary)
            ):
                yield position


def _is_turn_marker(spelling: str, token_id: int, vocabulary: Vocabulary) -> bool:
    return token_id in vocabulary.special and not re.search(
        "think|tool|call|channel", spelling, re.IGNORECASE
    )


class Checks:
    def __init__(
        self,
        prompt: Prompt,
        ids: list[int],
        offsets: Offsets,
        mask: list[int],
        vocabulary: Vocabulary,
    ) -> None:
        self._prompt, self._ids, self._offsets, self._mask, self._vocabulary = (
            prompt,
            ids,
            offsets,
            mask,
            vocabulary,
        )

    def all(self) -> list[Finding]:
        return [
            *self._double_bos(),
            *self._control_tokens(),
            *self._unknown_tokens(),
            *self._training(),
        ]

    def uncounted_media(self) -> Iterator[Finding]:
        """A part for which the template writes a marker, and none of the part's own text, is a media item."""
        spans = [span for span in self._prompt.spans if span.item and ".content[" in span.item]
        with_text = {span.item for span in spans if span.path}
        first_tokens: dict[str, int] = {}
        for span in spans:
            if span.item not in with_text and MARKER.search(
                self._prompt.text, span.start, span.end
            ):
                first_tokens.setdefault(str(span.item), bisect_left(self._offsets, (span.start, 0)))
        if first_tokens:
            path, token = next(iter(first_tokens.items()))
            text = (
                f"Only the placeholder is counted for {listing(list(first_tokens), 3)}. The model's processor expands "
                "it, often to hundreds of tokens. Trace the request for the real count."
            )
            yield replace(
                self._at(min(token, len(self._ids) - 1), "uncounted-media", "info", text), path=path
            )

    def _at(self, token: int, code: str, severity: Severity, message: str) -> Finding:
        start, end = self._offsets[token]
        span = self._prompt.span_at(max(start, end - 1))
        return Finding(code, severity, message, "tokens", span.line, span.path, start, token)

    def _double_bos(self) -> Iterator[Finding]:
        vocabulary = self._vocabulary
        if self._ids[:1] != [vocabulary.bos_id]:
            return
        bos, is_written = vocabulary.token_text(self._ids[0]), self._offsets[0][1] > 0
        if self._ids[1:2] == [vocabulary.bos_id]:
            fix = "Tokenize with add_special_tokens=False."
            if is_written:
                lines = sorted({self._prompt.span_at(start).line for start, _ in self._offsets[:2]})
                fix = f"The template writes it at line {' and again at line '.join(map(str, lines))}. Write it once."
            yield self._at(1, "double-bos", "error", f"The ids begin with {bos} twice. {fix}")
        elif is_written and vocabulary.adds_bos:
            text = f"The template writes {bos}, and this tokenizer adds another by default. The ids here have one; "
            yield self._at(
                0, "double-bos", "info", text + "in your own code, pass add_special_tokens=False."
            )

    def _control_tokens(self) -> Iterator[Finding]:
        typed = list(typed_control_tokens(self._prompt, self._ids, self._offsets, self._vocabulary))
        if typed:
            names = list(
                dict.fromkeys(
                    self._vocabulary.token_text(self._ids[position]) for position in typed
                )
            )
            paths = dict.fromkeys(
                str(self._prompt.span_at(self._offsets[at][1] - 1).path) for at in typed[:50]
            )
            yield self._at(
                typed[0],
                "control-token-in-input",
                "warning",
                f"{listing(list(paths), 3)} holds {listing(names)}, which the model reads as a control token, not as "
                "text. Remove it, or tokenize with sanitize_control_tokens=True.",
            )

    def _unknown_tokens(self) -> Iterator[Finding]:
        unknown: dict[str, int] = {}
        markers = set(_LOOKS_SPECIAL.findall(self._prompt.text)) - self._vocabulary.added_ids.keys()
        for match in _LOOKS_SPECIAL.finditer(self._prompt.text) if markers else ():
            if (
                match[0] in markers
                and match[0] not in unknown
                and self._prompt.span_at(match.start()).path is None
            ):
                unknown[match[0]] = min(
                    bisect_left(self._offsets, (match.start(), 0)), len(self._ids) - 1
                )
        split = [
            marker
            for marker in unknown
            if len(self._vocabulary.encode_inside(marker, as_plain_text=False)) > 1
        ]
        if split:
            yield self._at(
                unknown[split[0]],
                "unknown-special-token",
                "warning",
                f"The template writes {listing(split)}, which {self._vocabulary.name} splits into ordinary tokens. "
                "Unless the model was trained so, use its own template, or add them as special tokens.",
            )

    def _training(self) -> Iterator[Finding]:
        prompt, vocabulary = self._prompt, self._vocabulary
        if "assistant" not in prompt.roles or prompt.continued:
            return
        if 1 not in self._mask:
            text = "The chat has assistant turns, but no token is in the mask, so it trains nothing. Check the template."
            yield Finding("empty-mask", "warning", text, "tokens")
            return
        last = len(self._mask) - 1 - self._mask[::-1].index(1)
        first = last
        while first and self._mask[first - 1] and last - first < 4:
            first -= 1
        if not vocabulary.eos_ids or vocabulary.eos_ids.intersection(self._ids[first : last + 1]):
            return
        following = vocabulary.eos_ids.intersection(self._ids[last + 1 : last + 3])
        if not following and prompt.roles[-1] != "assistant":
            return  # History may end its turns differently, as gpt-oss's does.
        stops = listing(
            [vocabulary.token_text(index) for index in sorted(following or vocabulary.eos_ids)]
        )
        cause = (
            f"{stops} follows the assistant's turn but is outside the mask"
            if following
            else f"The last assistant turn ends with {quote(vocabulary.token_text(self._ids[last]))}, not with {stops}"
        )
        fix = "so the model never learns to stop. End the masked turn with one of the model's EOS tokens."
        yield self._at(last + bool(following), "stop-token-untrained", "warning", f"{cause}, {fix}")


def context_overflow(length: int, limit: int | None) -> list[Finding]:
    if limit is None or length <= limit:
        return []
    text = f"There are {length:,} tokens, and the model's context length is {limit:,}. Shorten the messages or tools."
    return [Finding("context-length", "error", text, "tokens", token=limit)]


def drift(
    ids: Sequence[int], again: Sequence[int], vocabulary: Vocabulary, *, skip: int = 0
) -> list[Finding]:
    """`again` is what the text of `ids` encodes to. The first `skip` tokens of both are the prompt's."""
    index = common_prefix(list(ids), list(again))
    if index == len(ids) == len(again):
        return []
    kept, other = (
        ", ".join(f"{each} {vocabulary.token_text(each)!r}" for each in side[index : index + 3])
        for side in (ids, again)
    )
    text = (
        f"Encoding the decoded text again gives other ids, first at index {max(index - skip, 0)}: [{kept}] becomes "
        f"[{other}]. Keep the sampled ids for training and for the prefix cache."
    )
    return [
        Finding(
            "retokenization-drift",
            "info" if skip else "warning",
            text,
            "tokens",
            token=max(index - skip, 0),
        )
    ]
