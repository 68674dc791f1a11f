"""From a row to the sequence that is scored: its ids, what is trained, and its answers."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from workbench.auditing.example import ExampleSide, Part, Recipe, TrainingExample
from workbench.auditing.labels import label, unweighted_turns
from workbench.auditing.shapes import shape_of
from workbench.auditing.token_rows import TokenSequence, token_row
from workbench.auditing.trl_templates import trl_training_template
from workbench.core.errors import ContextLengthError, RequestError, WorkbenchError
from workbench.core.finding import Finding
from workbench.core.isolation import IN_PROCESS, Budget
from workbench.core.values import Json
from workbench.generation.backend import ModelInputs
from workbench.media.policy import MediaPolicy
from workbench.media.tracker import Tracker
from workbench.protocol.dialects import Conversion, request_dialect
from workbench.protocol.read import as_request, read_request
from workbench.scoring.served import ServedChat, answered_columns
from workbench.templates.stops import answer_ends, stop_check
from workbench.templates.template import Template
from workbench.tokens.tokenize import Tokens, tokenize
from workbench.tracing.run import Prepared, prepare
from workbench.tracing.setup import ModelSetup
from workbench.tracing.template_work import unchecked_prompt

_TEMPLATE_BUDGET = Budget(subject="The template")
_RENDER_FIELDS = {
    "messages",
    "tools",
    "documents",
    "chat_template_kwargs",
    "mm_processor_kwargs",
    "reasoning_effort",
}


class AnswerPlace(NamedTuple):
    """The tokens of one answer. `stop` is the position at which the model should end it."""

    message: int | None
    positions: range
    stop: int


@dataclass(frozen=True)
class ScoredSequence:
    """One sequence as a trainer gives it to a model. A row of ids has no `request`."""

    tokens: Tokens
    inputs: ModelInputs
    mask: list[int]
    part: Part | None
    request: Json | None = None
    is_served: bool = False
    name: str | None = None
    conversion: Conversion | None = None
    findings: list[Finding] = field(default_factory=list)
    answers: list[AnswerPlace] = field(default_factory=list)


@dataclass(frozen=True)
class SequenceMaker:
    """All that it takes to turn a row into sequences for one model."""

    setup: ModelSetup
    recipe: Recipe
    protocol: str | None = None

    @cached_property
    def template(self) -> Template:
        return self.setup.assets.template(self.setup.template)

    @property
    def stop_findings(self) -> list[Finding]:
        """A finding for each end of a turn that is none of the model's stop tokens."""
        return self._turn_ends[1]

    def sequences(self, row: object) -> list[ScoredSequence]:
        """A row's sequence, or for a preference pair its two. An unusable row raises."""
        columns = answered_columns(row, "The row", self.protocol)
        given = token_row(columns, self.recipe.mode)
        if given is not None:
            return [self._finished(self._of_ids(sequence)) for sequence in given.sequences]
        example, conversion = self._example(columns)
        return [
            self._finished(replace(sequence, conversion=conversion))
            for sequence in self._of_example(example)
        ]

    def of_request(self, request: Json, *, is_served: bool) -> ScoredSequence:
        """The sequence of a conversation in OpenAI's form, whatever its length."""
        side = ExampleSide(request, is_served=is_served)
        return self._of_example(TrainingExample("messages", (side,), "assistant"))[0]

    def _example(self, columns: Mapping[str, object]) -> tuple[TrainingExample, Conversion | None]:
        body = dict(columns)
        protocol = "openai_chat" if isinstance(columns, ServedChat) else self.protocol
        if protocol is None and request_dialect(body)[1] is None:
            shape = shape_of(columns, expects="examples")
            if isinstance(shape, TrainingExample):
                return shape, None
            body = getattr(shape, "request", body)
        chat, conversion = read_request(body, protocol)
        request = chat.model_dump(include=_RENDER_FIELDS, exclude_none=True)
        side = ExampleSide({**request, "add_generation_prompt": False}, is_served=True)
        return TrainingExample("messages", (side,), "assistant"), conversion

    def _of_ids(self, given: TokenSequence) -> ScoredSequence:
        vocabulary = self.setup.assets.vocabulary
        given.require_usable(vocabulary)
        tokens = replace(tokenize({"input_ids": given.ids}, vocabulary), assistant_mask=given.mask)
        inputs = ModelInputs(tokens.text, tokens.ids)
        return ScoredSequence(tokens, inputs, given.mask, None, name=given.name)

    def _of_example(self, example: TrainingExample) -> list[ScoredSequence]:
        policy = self.setup.media or MediaPolicy()
        if any(
            Tracker(as_request(side.request).messages, policy).references for side in example.sides
        ):
            part = self.recipe.part_of(example)
            return [self._with_media(side, part) for side in example.sides]
        template = self._template_for(example)
        if template is not None and self.setup.runner is not IN_PROCESS:
            self.setup.runner.run(_try_template, template, example, budget=_TEMPLATE_BUDGET)
        uncut = Recipe(self.recipe.mode)
        return [
            _sequence(labelled.side, labelled.prepared, labelled.mask, labelled.part)
            for labelled in label(example, self.setup.assets, template, uncut)
        ]

    def _template_for(self, example: TrainingExample) -> Template | None:
        """The template that the trainer renders an example with. Plain strings get none."""
        if example.sides[0].is_plain:
            return None
        if self.recipe.mode == "assistant" and example.kind == "chat":
            return self._training_template
        return self.template

    @cached_property
    def _training_template(self) -> Template:
        swapped = trl_training_template(self.template)
        return self.template if swapped is None else self.setup.assets.template(swapped)

    def _with_media(self, side: ExampleSide, part: Part) -> ScoredSequence:
        """A conversation with its media loaded and expanded. Their tokens are never trained."""
        setup = self.setup
        prepared = prepare(
            side.request,
            setup.assets,
            template=self.template,
            media=setup.media,
            runner=setup.runner,
        )
        if prepared.tokens is None or prepared.inputs is None:
            return _sequence(side, prepared, [], part)
        mask = [1] * len(prepared.tokens)
        if part != "whole":
            left_out = {*range(side.prompt_messages or 0), *unweighted_turns(prepared)}
            owners = zip(prepared.tokens.assistant_mask, prepared.tokens.messages, strict=True)
            mask = [int(is_answer and owner not in left_out) for is_answer, owner in owners]
        for item in prepared.inputs.media.token_ranges if prepared.inputs.media else ():
            mask[item.start : item.stop] = [0] * len(item)
        return _sequence(side, prepared, mask, part)

    def _finished(self, sequence: ScoredSequence) -> ScoredSequence:
        """The sequence cut to the maximum length, with its answers."""
        assets = self.setup.assets
        length = len(sequence.mask[: self.recipe.max_length])
        if assets.context_length is not None and length > assets.context_length:
            raise ContextLengthError(
                f"It has {length:,} tokens, and the context length of {assets.name} is "
                f"{assets.context_length:,}. Give the trainer's maximum length."
            )
        mask = [0, *sequence.mask[1:length]]  # Nothing predicts the first token.
        if not any(mask):
            raise RequestError(_nothing_trained(sequence, length))
        answers = [place for place in self._answers(sequence) if place.positions.start < length]
        inputs = replace(sequence.inputs, ids=sequence.inputs.ids[:length])
        return replace(sequence, inputs=inputs, mask=mask, answers=answers)

    def _answers(self, sequence: ScoredSequence) -> list[AnswerPlace]:
        tokens = sequence.tokens
        is_chat = sequence.request is not None
        answers = []
        marks = tokens.assistant_mask if is_chat else sequence.mask
        for is_answer, group in groupby(range(len(tokens)), marks.__getitem__):
            if not is_answer:
                continue
            run = list(group)
            owners = [tokens.messages[place] for place in run if tokens.roles[place] == "assistant"]
            positions = range(run[0], run[-1] + 1)
            message = owners[0] if owners and is_chat else None
            answers.append(
                AnswerPlace(message, positions, self._stop_position(sequence, positions))
            )
        return answers

    def _stop_position(self, sequence: ScoredSequence, positions: range) -> int:
        """The position of the token that ends an answer, or else the one after the answer."""
        tokens = sequence.tokens
        vocabulary = self.setup.assets.vocabulary
        ending_ids = set(vocabulary.eos_ids)
        if sequence.request is not None:
            ending_ids.update(vocabulary.added_ids.get(text, -1) for text in self._turn_ends[0])
        words = [place for place in positions if tokens.paths[place]]
        # A mask that leaves the stop token out ends just before it.
        tail = range(words[-1] if words else positions.start, min(positions.stop + 1, len(tokens)))
        endings = [place for place in tail if tokens.ids[place] in ending_ids]
        # A marker may close the words before the stop token does, as in Command R7B's template.
        endings = [place for place in endings if tokens.ids[place] in vocabulary.eos_ids] or endings
        if endings:
            return endings[0] if words else endings[-1]
        if sequence.request is not None and tokens.ids[positions[-1]] in vocabulary.special:
            return positions[-1]
        return positions.stop

    @cached_property
    def _turn_ends(self) -> tuple[list[str], list[Finding]]:
        return self.setup.runner.run(_turn_ends, self.template, budget=_TEMPLATE_BUDGET)


def _sequence(side: ExampleSide, prepared: Prepared, mask: list[int], part: Part) -> ScoredSequence:
    if prepared.error is not None:
        raise prepared.error
    if prepared.tokens is None or prepared.inputs is None or not mask:
        raise RequestError("The other side of this pair can't be rendered. Audit the row.")
    return ScoredSequence(
        prepared.tokens,
        prepared.inputs,
        mask,
        part,
        request=None if side.is_plain else side.request,
        is_served=side.is_served,
        name=side.name,
        findings=[finding for finding in prepared.findings if finding.severity != "info"],
    )


def _nothing_trained(sequence: ScoredSequence, length: int) -> str:
    if any(sequence.mask[length:]):
        return f"No trained token is among the first {length:,}. Raise the maximum length."
    if sequence.part is None:
        return "Its labels and masks leave no token to score. `workbench audit` says why."
    return (
        "It has no answer to score. End it with the assistant's message that you expect, "
        'or score every token with the mode "whole".'
    )


def _try_template(template: Template, example: TrainingExample) -> None:
    """Render all that labelling will. In a worker, this keeps an endless template from the app."""
    for side in example.sides:
        request = as_request(side.request)
        asking = {
            "messages": request.messages[: side.prompt_messages],
            "add_generation_prompt": True,
        }
        for rendered in (request, request.model_copy(update=asking)):
            with suppress(WorkbenchError):  # Labelling reports it.
                unchecked_prompt(rendered, template, adapt=side.is_served)


def _turn_ends(template: Template) -> tuple[list[str], list[Finding]]:
    """The markers that end an answer, and the findings for those that stop no model."""
    check = stop_check(template)
    if check is None:
        return answer_ends(template), []
    terminators = [end.terminator for end in check.turn_ends]
    return [*answer_ends(template), *terminators], list(check.findings(where_rescued="info"))
