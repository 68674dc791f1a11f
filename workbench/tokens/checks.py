"""Checks of what can go wrong between a prompt's text and its ids."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity
from workbench.core.text import common_prefix, count, listing, quote
from workbench.templates.masks import MARKER
from workbench.templates.render import Prompt
from workbench.tokens.base64_text import SHORTEST_CHARS, base64_finding, base64_runs
from workbench.tokens.characters import quoted_token, whole_text
from workbench.tokens.vocabulary import Offsets, Vocabulary

_LOOKS_SPECIAL = re.compile(r"<[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}\|>|<(?:start|end|begin)_of_\w+>")
_LOOKS_LIKE_MARKUP = re.compile(r"<[^\s]+>|\[/?[A-Z_]+\]")
# Gemma has added tokens for these, and they are ordinary text.
_HTML = re.compile(
    r"</?(\w{1,2}|table|caption|thead|tbody|tfoot|blockquote|strong|sub|sup|code|html|body|img"
    r"|span|div)>"
)
# Markers that an assistant writes within its turn.
_INSIDE_A_TURN = re.compile("think|tool|call|channel", re.IGNORECASE)
# A template may write a newline or the like after the stop token, inside the mask or ahead of it.
_STOP_AMONG_LAST = 5
_STOP_AMONG_NEXT = 2


@lru_cache(maxsize=32)
def control_ids(vocabulary: Vocabulary, template_source: str) -> frozenset[int]:
    """The ids of special tokens, and of added tokens that look like a template's markers."""
    ids = set(vocabulary.special)
    for token_id, text in vocabulary.added.items():
        is_plain_html = _HTML.fullmatch(text) and text not in template_source
        if _LOOKS_LIKE_MARKUP.fullmatch(text) and not is_plain_html:
            ids.add(token_id)
    return frozenset(ids)


def typed_control_tokens(
    prompt: Prompt, ids: list[int], offsets: Offsets, vocabulary: Vocabulary
) -> Iterator[int]:
    """The positions of control tokens that came from the request, not from the template."""
    control = control_ids(vocabulary, prompt.template_source)
    # The audit runs this over every token, and `compress` keeps the loop in C.
    positions = compress(range(len(ids)), map(control.__contains__, ids))
    spans = prompt.spans
    span_index = 0
    for position in positions:
        spelling = vocabulary.added.get(ids[position])
        if not spelling:
            continue
        # The token's offsets may take in whitespace that it swallowed.
        start = prompt.text.find(spelling, *offsets[position])
        if start < 0:
            continue
        while spans[span_index].end <= start:
            span_index += 1
        span = spans[span_index]
        if span.path is None:
            continue
        # An assistant's own words may hold <think> or <tool_call>, but not the end of its turn.
        is_assistants = span.message is not None and prompt.roles[span.message] == "assistant"
        if not is_assistants or _is_turn_marker(ids[position], vocabulary):
            yield position


def _is_turn_marker(token_id: int, vocabulary: Vocabulary) -> bool:
    """Whether an added token begins or ends a turn."""
    if token_id in vocabulary.eos_ids:
        return True
    return token_id in vocabulary.special and not _INSIDE_A_TURN.search(vocabulary.added[token_id])


class PromptChecks:
    """The checks that need both a prompt's source map and its tokens."""

    def __init__(
        self,
        prompt: Prompt,
        ids: list[int],
        offsets: Offsets,
        mask: list[int],
        vocabulary: Vocabulary,
    ) -> None:
        self._prompt = prompt
        self._ids = ids
        self._offsets = offsets
        self._mask = mask
        self._vocabulary = vocabulary

    def all(self) -> list[Finding]:
        """The findings of every check but `uncounted_media`."""
        return [
            *self._double_bos(),
            *self.control_tokens(),
            *self._base64(),
            *self._unknown_tokens(),
            *self._training(),
        ]

    def uncounted_media(self) -> Iterator[Finding]:
        """A finding if the prompt has placeholders that the model's processor would expand.

        A content part counts as media if the template writes a marker for it, and none of its text.
        """
        spans = [span for span in self._prompt.spans if span.item and ".content[" in span.item]
        parts_with_text = {span.item for span in spans if span.path}
        start_of_part: dict[str, int] = {}
        for span in spans:
            if span.item in parts_with_text:
                continue
            if MARKER.search(self._prompt.text, span.start, span.end):
                start_of_part.setdefault(str(span.item), span.start)
        if not start_of_part:
            return
        parts = list(start_of_part)
        message = (
            f"Only the placeholder is counted for {listing(parts, 3)}. The model's processor "
            "expands it, often to hundreds of tokens. Trace the request for the real count."
        )
        token = self._token_from(start_of_part[parts[0]])
        yield replace(self._finding(token, "uncounted-media", "info", message), path=parts[0])

    def _token_from(self, offset: int) -> int:
        """The first token that starts at a character or after it, or else the last token."""
        return min(bisect_left(self._offsets, (offset, 0)), len(self._ids) - 1)

    def _finding(
        self, token: int, code: str, severity: Severity, message: str, blame: Blame | None = None
    ) -> Finding:
        """A finding at a token, with the token's template line and request path."""
        start, end = self._offsets[token]
        span = self._prompt.span_at(max(start, end - 1))
        return Finding(
            code, severity, message, "tokens", span.line, span.path, start, token, blame=blame
        )

    def _double_bos(self) -> Iterator[Finding]:
        bos_id = self._vocabulary.bos_id
        if self._ids[:1] != [bos_id]:
            return
        bos = self._vocabulary.token_text(self._ids[0])
        if self._ids[1:2] == [bos_id]:
            fix, blame = self._cause_of_second_bos()
            message = f"The ids begin with {bos} twice. {fix}"
            yield self._finding(1, "double-bos", "error", message, blame)
        elif self._is_in_text(0) and self._vocabulary.adds_bos:
            message = (
                f"The template writes {bos}, and this tokenizer adds another by default. "
                "The ids here have one; in your own code, pass add_special_tokens=False."
            )
            yield self._finding(0, "double-bos", "info", message)

    def _is_in_text(self, token: int) -> bool:
        """Whether a token stands for characters of the prompt, and was not added to them."""
        return self._offsets[token][1] > 0

    def _cause_of_second_bos(self) -> tuple[str, Blame]:
        """The fix for two BOS tokens at the start, and who is at fault."""
        if not self._is_in_text(0):
            fix = "Tokenize with add_special_tokens=False."
            if self._is_in_text(1):
                return fix, "client"  # It asked for one more than the text has.
            return fix, "tokenizer"
        spans = [self._prompt.span_at(start) for start, _ in self._offsets[:2]]
        for span in spans:
            if span.path is not None:
                return f"One is typed in {span.path}. Remove it.", "client"
        lines = sorted({span.line for span in spans})
        where = " and again at line ".join(map(str, lines))
        return f"The template writes it at line {where}. Write it once.", "template"

    def _base64(self) -> Iterator[Finding]:
        prompt = self._prompt
        for span in prompt.spans:
            if span.end - span.start < SHORTEST_CHARS or span.path is None:
                continue
            runs = list(base64_runs(prompt.text, span.start, span.end))
            if not runs:
                continue
            ranges = [(self._token_from(run.start), self._token_from(run.end)) for run in runs]
            tokens = count(sum(after - first for first, after in ranges), "token")
            finding = base64_finding(span.path, runs[0].content, tokens)
            yield replace(finding, line=span.line, offset=runs[0].start, token=ranges[0][0])

    def control_tokens(self) -> Iterator[Finding]:
        """A finding if the request's own text holds any."""
        typed = list(typed_control_tokens(self._prompt, self._ids, self._offsets, self._vocabulary))
        if not typed:
            return
        names = [self._vocabulary.token_text(self._ids[position]) for position in typed]
        last_chars = [self._offsets[position][1] - 1 for position in typed[:50]]
        paths = [str(self._prompt.span_at(offset).path) for offset in last_chars]
        message = (
            f"{listing(_distinct(paths), 3)} holds {listing(_distinct(names))}, which the model "
            "reads as a control token, not as text. Remove it, or tokenize with "
            "sanitize_control_tokens=True."
        )
        yield self._finding(typed[0], "control-token-in-input", "warning", message, "client")

    def _unknown_tokens(self) -> Iterator[Finding]:
        """Markers that the tokenizer splits. Either it or the template may be the wrong one."""
        vocabulary = self._vocabulary
        start_of_marker = self._unknown_markers()
        split = [
            marker
            for marker in start_of_marker
            if len(vocabulary.encode_inside(marker, as_plain_text=False)) > 1
        ]
        if not split:
            return
        message = (
            f"The template writes {listing(split)}, which {vocabulary.name} splits into ordinary "
            "tokens. Unless the model was trained so, use its own template, or add them as "
            "special tokens."
        )
        token = self._token_from(start_of_marker[split[0]])
        yield self._finding(token, "unknown-special-token", "warning", message)

    def _unknown_markers(self) -> dict[str, int]:
        """Where the template first writes each marker that is no added token."""
        text = self._prompt.text
        unknown = set(_LOOKS_SPECIAL.findall(text)) - self._vocabulary.added_ids.keys()
        if not unknown:
            return {}
        start_of_marker: dict[str, int] = {}
        for match in _LOOKS_SPECIAL.finditer(text):
            is_new = match[0] in unknown and match[0] not in start_of_marker
            if is_new and self._prompt.span_at(match.start()).path is None:
                start_of_marker[match[0]] = match.start()
        return start_of_marker

    def _training(self) -> Iterator[Finding]:
        if "assistant" not in self._prompt.roles or self._prompt.continued:
            return
        if 1 in self._mask:
            yield from self._untrained_stop()
            return
        message = (
            "The chat has assistant turns, but no token is in the mask, so it trains nothing. "
            "Check the template."
        )
        blame = None
        if self._has_answer_text():  # Otherwise the answers may just as well be empty.
            blame = self._blame_for_mask()
        yield Finding("empty-mask", "warning", message, "tokens", blame=blame)

    def _blame_for_mask(self) -> Blame | None:
        """The template if its generation tags drew the mask. An inferred mask is only ours."""
        if self._prompt.mask_method == "generation tags":
            return "template"
        return None

    def _has_answer_text(self) -> bool:
        """Whether the prompt holds any text of an assistant's message, its role aside."""
        for span in self._prompt.spans:
            if span.message is None or span.path is None or span.path.endswith(".role"):
                continue
            if self._prompt.roles[span.message] == "assistant":
                return True
        return False

    def _untrained_stop(self) -> Iterator[Finding]:
        """A finding if the last run of the mask does not end with a stop token."""
        eos_ids = self._vocabulary.eos_ids
        last = len(self._mask) - 1 - self._mask[::-1].index(1)
        first = last
        while first and self._mask[first - 1] and last - first + 1 < _STOP_AMONG_LAST:
            first -= 1
        if not eos_ids or eos_ids.intersection(self._ids[first : last + 1]):
            return

        following = eos_ids.intersection(self._ids[last + 1 : last + 1 + _STOP_AMONG_NEXT])
        if following:
            cause = (
                f"{self._listed(following)} follows the assistant's turn but is outside the mask"
            )
            token = last + 1
            blame = self._blame_for_mask()
        elif self._prompt.roles[-1] == "assistant":
            spelled = [self._vocabulary.token_bytes(token_id) for token_id in self._ids[: last + 1]]
            ending = quote(whole_text(spelled, last, last + 1))
            cause = f"The last assistant turn ends with {ending}, not with {self._listed(eos_ids)}"
            token = last
            blame = None  # The template, or the model's list of EOS tokens.
        else:
            return  # History may end its turns differently, as gpt-oss's does.
        message = (
            f"{cause}, so the model never learns to stop. "
            "End the masked turn with one of the model's EOS tokens."
        )
        yield self._finding(token, "stop-token-untrained", "warning", message, blame)

    def _listed(self, ids: frozenset[int]) -> str:
        return listing([self._vocabulary.token_text(token_id) for token_id in sorted(ids)])


def _distinct(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def context_overflow(length: int, limit: int | None) -> list[Finding]:
    """A finding if there are more tokens than the model's context holds."""
    if limit is None or length <= limit:
        return []
    message = (
        f"There are {length:,} tokens, and the model's context length is {limit:,}. "
        "Shorten the messages or tools."
    )
    return [Finding("context-length", "error", message, "tokens", token=limit, blame="client")]


def second_bos(ids: list[int], vocabulary: Vocabulary) -> list[Finding]:
    """A finding if ready-made ids begin with BOS twice. A longer run of it is padding."""
    bos_id = vocabulary.bos_id
    if ids[:2] != [bos_id, bos_id] or ids[2:3] in ([], [bos_id]):
        return []
    message = (
        f"The ids begin with {vocabulary.token_text(ids[0])} twice. That happens when a text that "
        "has it is tokenized with special tokens. Tokenize with add_special_tokens=False, or "
        "give the trainer messages in place of rendered text."
    )
    return [Finding("double-bos", "error", message, "tokens", token=1)]


def drift(
    ids: Sequence[int], again: Sequence[int], vocabulary: Vocabulary, *, skip: int = 0
) -> list[Finding]:
    """A finding if `again`, which the text of `ids` encodes to, differs from `ids`.

    The first `skip` tokens of both are the prompt's. Nobody is at fault: a model may sample any
    split of a text.
    """
    shared = common_prefix(list(ids), list(again))
    if shared == len(ids) == len(again):
        return []

    def excerpt(side: Sequence[int]) -> str:
        spelled = [vocabulary.token_bytes(token_id) for token_id in side[: shared + 6]]
        shown = range(shared, min(shared + 3, len(side)))
        return ", ".join(f"{side[index]} {quoted_token(spelled, index)}" for index in shown)

    token = max(shared - skip, 0)
    message = (
        f"Encoding the decoded text again gives other ids, first at index {token}: "
        f"[{excerpt(ids)}] becomes [{excerpt(again)}]. "
        "Keep the sampled ids for training and for the prefix cache."
    )
    severity: Severity = "info" if skip else "warning"
    return [Finding("retokenization-drift", severity, message, "tokens", token=token)]
