"""Checking ids and labels that were made elsewhere: what is trained, against what should be."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.auditing import conversation
from workbench.auditing.answers import AnswerReader
from workbench.auditing.example import Mode
from workbench.auditing.labels import LabelledSide, unweighted_turns
from workbench.auditing.row_traces import with_mask
from workbench.auditing.token_rows import TokenSequence
from workbench.auditing.training import truncation
from workbench.core.finding import Finding
from workbench.core.text import common_prefix, count
from workbench.protocol.request import ChatRequest
from workbench.templates.recovery import FoundTurn, RecoveredChat, markers_of, recover
from workbench.templates.render import Prompt
from workbench.templates.template import Template
from workbench.tokens import checks
from workbench.tokens.label_checks import UNKNOWN_COLLATION, Collation, LabelCheck, index_of
from workbench.tokens.mask_comparison import first_difference
from workbench.tokens.tokenize import Tokenization, Tokens
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.trace import Trace

_PADDING_RUN = 3  # So many of one special token in a row are no text.
_ADDED_TOKENS = 2  # A tokenizer or a collator may put BOS and EOS around a rendered chat.


@dataclass(frozen=True)
class Batching:
    """What is known of the trainer that made the rows.

    It has cut them to `limit` tokens. With `splits`, packing goes on in another row instead.
    """

    limit: int | None = None
    splits: bool = False
    has_media: bool = False
    collation: Collation = UNKNOWN_COLLATION


@dataclass(frozen=True, kw_only=True)
class SequenceCheck:
    """Checks one sequence. `rendered` is its chat as the template renders it, if that is known.

    `means_whole` says that the user wants the whole sequence trained.
    """

    sequence: TokenSequence
    rendered: LabelledSide | None
    vocabulary: Vocabulary
    template: Template
    reader: AnswerReader
    batching: Batching
    means_whole: bool

    @cached_property
    def mask(self) -> list[int]:
        return self.sequence.mask

    @cached_property
    def source(self) -> LabelledSide | None:
        """The chat with the real mask, if its ids are these, or were until they were cut."""
        side = self.rendered
        length = len(self.sequence.ids)
        if side is None or side.prepared.tokens is None or side.ids[:length] != self.sequence.ids:
            return None
        own = side.prepared.tokens.assistant_mask
        if self.mask[1:] == own[1:length]:
            return replace(side, part="assistant", mask=self.mask + own[length:], kept=length)
        part: Mode = "completion" if side.part == "completion" else "whole"
        return replace(side, part=part, mask=self.mask + side.mask[length:], kept=length)

    @cached_property
    def _chat(self) -> RecoveredChat:
        return recover(self.vocabulary.text_of(self.sequence.ids), self.template)

    @cached_property
    def _shown(self) -> tuple[Prompt, Tokens]:
        """The text with its roles, and the tokens, whose mask is what should be trained."""
        ids = self.sequence.ids
        if self.source is None or self.source.side.is_plain:
            prompt = self._chat.prompt
            offsets = self.vocabulary.align(ids, prompt.text)
            return prompt, Tokenization(prompt.text, ids, offsets, self.vocabulary, prompt).record()
        prepared = self.source.prepared
        assert prepared.prompt is not None and prepared.tokens is not None
        prompt = prepared.prompt
        if prompt.mask_method == "generation tags" and self.source.part != "assistant":
            spans = recover(prompt.text, self.template).prompt.assistant_spans  # Tags may be wrong.
            prompt = replace(prompt, assistant_spans=spans, mask_method="inferred")
        offsets = prepared.tokens.offsets[: len(ids)]
        return prompt, Tokenization(prompt.text, ids, offsets, self.vocabulary, prompt).record()

    @property
    def _has_chat(self) -> bool:
        return self.source is not None and not self.source.side.is_plain

    @cached_property
    def _expected(self) -> list[int]:
        """What should be trained. Without roles, that is what is, and the EOS that follows it."""
        prompt, tokens = self._shown
        if not prompt.roles:
            after_trained = zip(tokens.ids, [0, *self.mask], self.mask, strict=False)
            eos_ids = self.vocabulary.eos_ids
            return [int(own or (last and token in eos_ids)) for token, last, own in after_trained]
        unwanted = self._unwanted_turns
        if not unwanted:
            return tokens.assistant_mask
        pairs = zip(tokens.assistant_mask, tokens.messages, strict=True)
        return [0 if message in unwanted else bit for bit, message in pairs]

    @cached_property
    def _unwanted_turns(self) -> set[int]:
        """The messages that the row keeps out of the loss: its prompt, and those of weight 0."""
        if self.source is None or not self._has_chat:
            return set()
        prompt_messages = range(self.source.side.prompt_messages or 0)
        return {*prompt_messages, *unweighted_turns(self.source.prepared)}

    @cached_property
    def _labels(self) -> LabelCheck:
        _, tokens = self._shown
        collation = self.batching.collation
        return LabelCheck(tokens, self._expected, is_exact=False, collation=collation)

    def trace(self, model: str, findings: list[Finding]) -> Trace:
        """The sequence, with the mask of its labels beside the one that it should have."""
        prompt, tokens = self._shown
        tokens = replace(
            tokens,
            expected_mask=self._expected,
            mask_method="labels",
            findings=[finding for finding in findings if finding.stage == "tokens"],
        )
        if self.source is not None and self._has_chat:
            trace = self.source.prepared.to_trace()
        else:
            messages = self._chat.messages or [{"role": "user", "content": prompt.text}]
            chat = {"messages": messages, "add_generation_prompt": False}
            trace = Trace(model=model, request=ChatRequest.model_validate(chat))
        return with_mask(replace(trace, prompt=prompt, tokens=tokens, findings=findings), self.mask)

    def findings(self) -> list[Finding]:
        """What is wrong with the labels. A `source` has checks of its own, which are not here."""
        ids = self.sequence.ids
        found = [
            *checks.context_overflow(len(ids), self.vocabulary.context_length),
            *checks.second_bos(ids, self.vocabulary),
            *self._of_labels(),
            *self._trained_padding(),
        ]
        if self._has_chat:
            return [*found, *self._trained_despite_weight()]
        if self.source is None:
            found += self._other_ids()
        return [*found, *self._of_start(), *self._missing_bos(), *self._of_end(), *self._of_turns()]

    # Labels

    def _of_labels(self) -> Iterator[Finding]:
        wrong = list(self._labels.wrong_labels(self.sequence.labels))
        yield from wrong
        if 1 not in self.mask and 1 not in self._expected:
            yield self._no_answer()
        for finding in () if wrong else self._labels.of_mask(self.mask):
            if finding.code == "empty-mask":
                yield replace(finding, severity="error")
            elif finding.code == "untrained-answer" and self._has_chat:
                yield replace(finding, severity="warning", blame="trainer")
            elif not (self.means_whole and finding.subject == "given mask: extra tokens"):
                yield finding

    def _no_answer(self) -> Finding:
        if self.batching.splits:
            text = "Packing has split an example, and this piece of it holds nothing to train."
            return Finding("split-example", "info", text, "tokens")
        cause = "it holds no answer. Add one, or drop the row."
        if self._is_at_limit:
            cause = f"it was cut to {self.batching.limit:,} tokens before its answer. Raise that."
        elif not self._shown[0].roles:
            cause = (
                "no turn of the template opens in it. If a collator looks for a response marker, "
                "that did not match: make it the ids that precede the answer here."
            )
        text = f"Every label is -100, so the row trains nothing, and {cause}"
        return Finding("empty-mask", "error", text, "tokens")

    def _trained_padding(self) -> Iterator[Finding]:
        ids = self.sequence.ids
        has_roles = bool(self._shown[0].roles)
        hidden = self.sequence.unattended
        padding = [place for place in hidden if not (has_roles and self._expected[place])]
        if not has_roles and len(hidden) == 1 and ids[hidden[0]] in self.vocabulary.eos_ids:
            padding = []  # It is the stop token.
        last_ids = set(ids[-_PADDING_RUN:])
        is_run = len(ids) > _PADDING_RUN and len(last_ids) == 1
        if not padding and is_run and last_ids <= self.vocabulary.special and self.mask[-1]:
            run = common_prefix(ids[::-1], ids[-1:] * len(ids))
            padding = list(range(len(ids) - run, len(ids)))
        if padding:
            message = (
                f"Padding is trained: {count(len(padding), 'token')} "
                f"({self._labels.quoted(padding[:1])}). Pad the labels with -100."
            )
            yield self._labels.finding("trained-padding", "padding", message, padding[0])

    def _trained_despite_weight(self) -> Iterator[Finding]:
        assert self.source is not None
        unweighted = unweighted_turns(self.source.prepared)
        if not unweighted:
            return
        _, tokens = self._shown
        for position, message in enumerate(tokens.messages):
            if message in unweighted and tokens.assistant_mask[position] and self.mask[position]:
                text = (
                    f"messages[{message}] has weight 0, but is trained: the trainer does not read "
                    "weights. Give the row as a prompt and a completion, with it in the prompt."
                )
                yield self._labels.finding("mask-mismatch", "weight", text, position)
                return

    def _other_ids(self) -> Iterator[Finding]:
        """A finding if the ids are not what the template makes of the row's own messages."""
        side = self.rendered
        if side is None or side.prepared.tokens is None or side.side.is_plain:
            return
        ids = self.sequence.ids
        if side.ids[-len(ids) :] == ids:
            yield from self._lost_start(side)
            return
        kept = side.ids[: max(len(ids) - _ADDED_TOKENS, 1)]
        if index_of(kept, ids[: len(kept) + _ADDED_TOKENS]) is not None:
            yield from truncation(side.mask, len(ids)) if self._is_at_limit else ()
            return
        start, words, lacks_reasoning = first_difference(side.prepared.tokens, ids)
        token = min(start, len(ids) - 1)
        text = f"The ids are not those of the row's messages. At token {start}, {words}."
        if lacks_reasoning:
            text += " That is the reasoning. Make them with a template that writes it."
            yield Finding("untrained-reasoning", "warning", text, "tokens", token=token)
        else:
            text += " Make them with the template that the model will be served with."
            yield Finding("serving-mismatch", "warning", text, "tokens", token=token)

    def _lost_start(self, side: LabelledSide) -> Iterator[Finding]:
        """A finding about ids that are only the end of their chat's. A lost BOS has its own."""
        kept = len(self.sequence.ids)
        if side.ids[:-kept] == [self.vocabulary.bos_id]:
            return
        code, loss = "serving-mismatch", "the start of the prompt, which a server would give"
        if 1 in side.mask[:-kept]:
            code, loss = "truncated-answer", "trained ones"
        text = (
            f"Keeping the last {kept:,} of {len(side.ids):,} tokens loses {loss}. "
            "Raise the length, or drop the row."
        )
        yield Finding(code, "warning", text, "tokens", token=0)

    # The chat that the ids spell

    @property
    def _is_at_limit(self) -> bool:
        return len(self.sequence.ids) == self.batching.limit

    def _of_start(self) -> Iterator[Finding]:
        chat = self._chat
        if not chat.turns and not self.batching.splits and self.source is None:
            text = (
                "No turn of the template opens in the ids, so their roles are unknown, and the "
                "labels were not checked against them. If they are a chat, name its template."
            )
            yield Finding("unknown-roles", "info", text, "tokens")
        if not self.batching.splits or not chat.turns or chat.is_from_start:
            return
        _, tokens = self._shown
        asked = next((at for at, role in enumerate(tokens.roles) if role == "user"), len(tokens))
        orphans = sum(self.mask[:asked])
        if orphans:
            text = (
                f"Packing has split a chat, and {count(orphans, 'token')} of this piece are "
                "trained without what led to them. Use the strategy bfd, with a maximum length "
                "that fits the rows."
            )
            yield Finding("split-example", "warning", text, "tokens", token=0)

    def _missing_bos(self) -> Iterator[Finding]:
        bos_id = self.vocabulary.bos_id
        if bos_id is None or self.batching.splits or bos_id in self.sequence.ids:
            return
        bos = self.vocabulary.token_text(bos_id)
        if self._chat.turns and markers_of(self.template).opening.startswith(bos):
            text = (
                f"The ids lack {bos}, with which the template begins every prompt of a server. "
                "Put it first."
            )
            yield Finding("serving-mismatch", "warning", text, "tokens", token=0)

    def _of_end(self) -> Iterator[Finding]:
        """A finding if the sequence does not end with an answer and its stop token."""
        if self.batching.splits or 1 not in self.mask:
            return
        chat = self._chat
        last = chat.turns[-1] if chat.turns else None
        is_answer = last is None or last.opener.role == "assistant"
        if is_answer and self._is_stopped(last):
            return
        token = len(self.mask) - 1
        if self._is_at_limit:
            text = (
                f"The row was cut to {self.batching.limit:,} tokens before its last answer ends. "
                "Raise the length, or drop the row."
            )
            if self.source is None:
                yield Finding("truncated-answer", "warning", text, "tokens", token=token)
        elif not is_answer:
            yield from conversation.unanswered_ending(chat.messages)
        elif last is not None and last.words_start == last.words_end:
            text = (
                "The row ends with a generation prompt that no answer follows. "
                "Render it with add_generation_prompt=False."
            )
            yield Finding("extra-turn", "warning", text, "tokens", token=token)
        elif self.mask[-1] and (last is not None or 0 in self.mask[1:]):
            yield self._never_stops(token)

    def _is_stopped(self, last: FoundTurn | None) -> bool:
        if last is not None and last.stop_end > last.words_end:
            return True
        if last is not None and last.words_start == last.words_end:
            return False
        return not self.vocabulary.special.isdisjoint(self.sequence.ids[-_ADDED_TOKENS:])

    def _never_stops(self, token: int) -> Finding:
        cause = "Append the EOS token to it, with a label. If the row was cut, raise the length."
        pad_id = self.sequence.next_pad
        if pad_id is not None and pad_id in self.vocabulary.eos_ids:
            cause = (
                f"The {self.vocabulary.token_text(pad_id)} after it counts as padding, as happens "
                "with pad = EOS. Give the tokenizer a pad token of its own, and end each answer "
                "with EOS."
            )
        text = f"The last answer has no stop token, so the model never learns to stop. {cause}"
        return Finding("stop-token-untrained", "warning", text, "tokens", token=token)

    def _of_turns(self) -> Iterator[Finding]:
        """The faults of the chat that show in its text alone."""
        chat = self._chat
        if not chat.turns:
            return
        if not self.batching.splits:
            for finding in conversation.repeated_roles(chat.messages):
                # Templates write a system message or a call as a turn of another role.
                if finding.path != "messages[1]" and "user turns" in finding.message:
                    yield finding
        _, tokens = self._shown
        trained = {message for message, bit in zip(tokens.messages, self.mask, strict=True) if bit}
        yield from self.reader.faults_of_turns(chat, self.template, trained)
