"""What is trained of a sequence, against what should be, with the cause of each difference."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity
from workbench.core.text import count, quote
from workbench.templates.chat import REASONING_FIELDS
from workbench.tokens.characters import whole_text

if TYPE_CHECKING:
    from workbench.tokens.tokenize import Tokens

IGNORED_LABEL = -100

_THINK_MARKER = r"<[^<>]*(?:think|thought)[^<>]*>|\[/?THINK\]|<\|channel>thought|<channel\|>"
_REASONING = re.compile(_THINK_MARKER + r"|<\|channel\|>analysis")
_EMPTY_REASONING = re.compile(rf"(?:\s|{_THINK_MARKER})*")
_RUN = re.compile(b"\x01+")
_QUOTED_TOKENS = 12
_MARKER_TOKENS = 8


@dataclass(frozen=True)
class Collation:
    """What is known of the code that made the labels.

    `ignores_pad` says that it ignores the pad token wherever that stands. `spare_pad` is a token
    that could pad in its place. `marker_ids` are what it looks for to find an answer.
    """

    pad_id: int | None = None
    ignores_pad: bool = False
    spare_pad: str | None = None
    marker_ids: tuple[int, ...] = ()


UNKNOWN_COLLATION = Collation()


def runs_of(mask: Sequence[int]) -> list[range]:
    """The stretches of ones in a mask."""
    return [range(*run.span()) for run in _RUN.finditer(bytes(mask))]


def index_of(part: Sequence[int], ids: Sequence[int], start: int = 0) -> int | None:
    """Where some ids first stand among others."""
    wanted = list(part)
    for position in range(start, len(ids) - len(wanted) + 1):
        if ids[position] == wanted[0] and list(ids[position : position + len(wanted)]) == wanted:
            return position
    return None


class LabelCheck:
    """Judges masks and labels for some tokens. `expected` has a 1 for each that should be trained.

    With `is_exact`, only a newline after an answer may differ. Otherwise all passes on which sound
    trainers differ: an answer's header, whitespace, and a think block that the prompt would open.
    """

    def __init__(
        self,
        tokens: "Tokens",
        expected: list[int],
        *,
        is_exact: bool,
        collation: Collation = UNKNOWN_COLLATION,
    ) -> None:
        self._tokens = tokens
        self._expected = expected
        self._is_exact = is_exact
        self._collation = collation
        self._answers = runs_of(expected)

    def of_mask(self, mask: list[int]) -> Iterator[Finding]:
        """One finding for each way in which a mask of the right length is wrong."""
        if self._answers and not any(mask):
            yield self._nothing_trained()
        elif mask != self._expected:
            yield from self._untrained(mask)
            yield from self._overtrained(mask)

    def wrong_labels(self, labels: Sequence[int]) -> Iterator[Finding]:
        """A finding if any label is neither ignored nor its token's id."""
        ids = self._tokens.ids
        pairs = enumerate(zip(labels, ids, strict=False))
        wrong = [index for index, (label, own) in pairs if label not in (IGNORED_LABEL, own)]
        if not wrong:
            return
        cause = f"The first is token {wrong[0]}, {self.quoted(wrong[:1])}. Check the tokenizer"
        if all(labels[index] == ids[index + 1] for index in wrong if index + 1 < len(ids)):
            cause = (
                "They are shifted by one, and the model shifts them again. "
                "Give each token its own id as its label"
            )
        message = f"Your labels differ from the ids at {count(len(wrong), 'token')}. {cause}."
        yield self.finding("mask-mismatch", "labels", message, wrong[0])

    def finding(
        self,
        code: str,
        aspect: str,
        message: str,
        token: int | None = None,
        blame: Blame | None = "trainer",
        severity: Severity = "warning",
    ) -> Finding:
        """A finding about the given mask. Its subject keeps it from merging with others."""
        line = None if token is None else self._tokens.lines[token]
        subject = f"given mask: {aspect}"
        return Finding(
            code, severity, message, "tokens", line, token=token, blame=blame, subject=subject
        )

    def quoted(self, positions: Sequence[int]) -> str:
        """The text of the first of these tokens, in quotes."""
        return quote(self._text(positions[:_QUOTED_TOKENS]), 40)

    def is_reasoning(self, positions: Sequence[int]) -> bool:
        """Whether some tokens hold reasoning."""
        paths = {self._tokens.paths[position] or "" for position in positions}
        if any(path.endswith(REASONING_FIELDS) for path in paths):
            return True
        return bool(_REASONING.search(self._text(positions)))

    @cached_property
    def _spelled(self) -> list[bytes]:
        return [self._tokens.token_bytes(position) for position in range(len(self._tokens))]

    def _text(self, positions: Sequence[int]) -> str:
        stretches: list[list[int]] = []
        for position in positions:
            if stretches and stretches[-1][1] == position:
                stretches[-1][1] += 1
            else:
                stretches.append([position, position + 1])
        return "".join(whole_text(self._spelled, start, end) for start, end in stretches)

    def _describe(self, positions: list[int]) -> str:
        """Some tokens in words, such as "2 tokens ('hi there' in the user turn)"."""
        sample = self.quoted(positions)
        role = self._tokens.roles[positions[0]]
        if role:
            sample += f" in the {role} turn"
        return f"{count(len(positions), 'token')} ({sample})"

    def _is_special(self, position: int) -> bool:
        return self._tokens.ids[position] in self._tokens.special_ids

    def _is_blank(self, position: int) -> bool:
        return not self._tokens.token_bytes(position).strip()

    # Nothing is trained

    def _nothing_trained(self) -> Finding:
        start = self._answers[0].start
        message = (
            "Every label is -100, or the mask is all zeros, so nothing is trained, although an "
            f"answer starts at token {start}. {self._marker_advice(start)}"
        )
        return self.finding("empty-mask", "nothing", message, start)

    def _marker_advice(self, answer_start: int) -> str:
        ids = self._tokens.ids
        header = range(self._header_start(answer_start), answer_start)
        header_ids = [ids[position] for position in header]
        advice = f"Have it look for {header_ids}, which spell {self.quoted(header)} here."
        wanted = self._collation.marker_ids
        if not header:
            advice = "Label by position, or use a template with generation tags."
        if wanted and index_of(wanted, ids) is None:
            return f"The collator's response marker, {list(wanted)}, is not among the ids. {advice}"
        advice = (
            f"That is what a collator does when its response marker does not match the ids. "
            f"{advice}"
        )
        if self._tokens.mask_method == "generation tags":
            return advice
        return f"{advice} If the mask is transformers' own, the template needs generation tags."

    def _header_start(self, answer_start: int) -> int:
        """The last special token before an answer, or else the start of its turn."""
        roles = self._tokens.roles
        nearby = range(max(answer_start - _MARKER_TOKENS, 0), answer_start)
        own = [position for position in nearby if roles[position] == "assistant"]
        if own:
            return own[0]
        return max(filter(self._is_special, nearby), default=answer_start)

    # Too little is trained

    def _untrained(self, mask: list[int]) -> Iterator[Finding]:
        stops: list[int] = []
        reasoning: list[int] = []
        words: list[int] = []
        earlier: list[int] = []
        for answer in self._answers:
            missing = [position for position in answer if not mask[position]]
            if not missing:
                continue
            is_whole = len(missing) == len(answer)
            is_earlier = any(mask[answer.stop :])
            if is_whole and len(answer) > 1 and (is_earlier or not self._is_exact):
                (earlier if is_earlier and not self._is_exact else words).extend(missing)
                continue
            stop = self._stop_of(answer)
            if stop in missing:
                stops.append(stop)
                missing.remove(stop)
            if not self._is_exact and _EMPTY_REASONING.fullmatch(self._text(missing)):
                continue
            (reasoning if not is_whole and self.is_reasoning(missing) else words).extend(missing)

        if stops:
            yield self._untrained_stop(mask, stops)
        if reasoning:
            message = (
                f"The labels lack the reasoning: from token {reasoning[0]} on, they leave out "
                f"{self._describe(reasoning)}, so the model never learns to write it. "
                "Start them where the answer's turn starts."
            )
            yield self.finding("untrained-reasoning", "reasoning", message, reasoning[0])
        if words:
            message = f"Your mask leaves out {self._describe(words)} that the assistant wrote."
            yield self.finding("mask-mismatch", "missing tokens", message, words[0])
        if earlier:
            message = (
                f"Earlier answers are not trained: {self._describe(earlier)}. That is right if "
                "they belong to the prompt. If not, label every assistant turn."
            )
            yield self.finding("untrained-answer", "earlier", message, earlier[0], None, "info")

    def _stop_of(self, answer: range) -> int | None:
        """The special token that ends an answer. A newline may follow it."""
        last = next((position for position in reversed(answer) if not self._is_blank(position)), 0)
        return last if last in answer and self._is_special(last) else None

    def _untrained_stop(self, mask: list[int], stops: list[int]) -> Finding:
        stop = self._text(stops[:1])
        remedy = "Give the tokenizer a pad token of its own"
        if self._collation.spare_pad:
            remedy += f" (tokenizer.pad_token = {self._collation.spare_pad!r})"
        is_padding = self._is_ignored_as_padding(mask, self._tokens.ids[stops[0]])
        if is_padding:
            cause = (
                f"The cause is pad = EOS: {stop} is also the pad token, and the collator ignores "
                f"every pad token. {remedy}, or use a collator that masks padding by position."
            )
        elif is_padding is None:
            cause = (
                f"A collator does that when pad = EOS, that is if pad_token is {stop}. {remedy}. "
                "If it has one, extend the labels over the stop token."
            )
        else:
            cause = "The labels end too early. Extend them over the stop token."
        message = (
            f"Your mask leaves out the stop token {stop} after {count(len(stops), 'answer')}, "
            f"so the model never learns to stop. {cause}"
        )
        return self.finding("stop-token-untrained", "missing stop", message, stops[0])

    def _is_ignored_as_padding(self, mask: list[int], stop_id: int) -> bool | None:
        """Whether the stop token is ignored for being the pad token, or None if nothing shows."""
        places = [index for index, token_id in enumerate(self._tokens.ids) if token_id == stop_id]
        if any(mask[place] for place in places) or self._collation.pad_id not in (None, stop_id):
            return False
        is_hole = any(mask[place - 1 : place + 2] == [1, 0, 1] for place in places)
        if is_hole or self._collation.ignores_pad:
            return True
        return None

    # Too much is trained

    def _overtrained(self, mask: list[int]) -> Iterator[Finding]:
        expected = self._expected
        stops = []
        extra = []
        for position, is_trained in enumerate(mask):
            if not is_trained or expected[position]:
                continue
            follows_answer = position > 0 and expected[position - 1]
            if follows_answer and self._is_blank(position):  # TRL trains the newline after a turn.
                continue
            if follows_answer and self._is_special(position) and not self._is_stopped(position):
                stops.append(position)
            elif self._is_exact or self._is_input(position):
                extra.append(position)
        if stops and self._is_exact:
            message = (
                f"Your mask ends an answer with {self._describe(stops)}, "
                "and the template's does not. Keep a stop token."
            )
            # Here the given mask is the better one.
            is_tagged = self._tokens.mask_method == "generation tags"
            blame: Blame | None = "template" if is_tagged else None
            yield self.finding("mask-mismatch", "extra stop", message, stops[0], blame)
        if extra:
            yield self._trained_input(extra)

    def _is_stopped(self, end: int) -> bool:
        """Whether the answer that ends here has its stop token."""
        return any(self._stop_of(run) is not None for run in self._answers if run.stop == end)

    def _is_input(self, position: int) -> bool:
        """Whether a token is of the words of a turn that the model will never have to write."""
        tokens = self._tokens
        if tokens.roles[position] in (None, "assistant") or self._is_blank(position):
            return False
        path = tokens.paths[position]
        return path is not None and not path.endswith(".role")

    def _trained_input(self, extra: list[int]) -> Finding:
        said = list(filter(self._is_input, extra))
        if not said:
            message = (
                f"Your mask trains on {self._describe(extra)} that the assistant did not write."
            )
            return self.finding("mask-mismatch", "extra tokens", message, extra[0])
        of_user = [position for position in said if self._tokens.roles[position] == "user"]
        shown = of_user or said
        role = str(self._tokens.roles[shown[0]]).capitalize()
        message = (
            f"{role} turns are trained: {self._describe(shown)}. Unless you mean to train the "
            "whole sequence, label them -100. In TRL, give rows of messages and set "
            "assistant_only_loss=True."
        )
        return self.finding("mask-mismatch", "extra tokens", message, shown[0])
