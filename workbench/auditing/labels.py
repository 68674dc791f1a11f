"""From an example to its ids and labels, as TRL's SFTTrainer and DPOTrainer make them."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

from workbench.auditing.example import ExampleSide, Part, Recipe, TrainingExample
from workbench.core.text import common_prefix
from workbench.generation.assets import ModelAssets
from workbench.protocol.read import read_request
from workbench.templates.template import Template
from workbench.tokens.mask_comparison import IGNORED_LABEL
from workbench.tokens.tokenize import Tokens, encode_prompt
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.run import Prepared, Purpose, prepare
from workbench.tracing.template_work import unchecked_prompt

_JOINED = "{% for message in messages %}{{ message.content }}{% endfor %}"
_ENDED = (
    "{% if not add_generation_prompt and eos_token"
    " and not messages[-1].content.endswith(eos_token) %}{{ eos_token }}{% endif %}"
)


@dataclass(frozen=True, slots=True)
class LabelledSide:
    """One sequence as the trainer gets it. If a stage failed, it has no ids.

    `mask` has a 1 for each trained token, before any is cut off. `prompt_ids` are those of the
    prompt alone, where the mask depends on them. `kept` counts the tokens that reach a batch.
    """

    side: ExampleSide
    prepared: Prepared
    part: Part
    ids: list[int]
    mask: list[int]
    prompt_ids: list[int] | None
    kept: int

    @property
    def kept_mask(self) -> list[int]:
        return self.mask[: self.kept]

    @property
    def labels(self) -> list[int]:
        """The kept ids, with -100 in place of each that is not trained."""
        pairs = zip(self.ids, self.kept_mask, strict=False)
        return [token_id if is_trained else IGNORED_LABEL for token_id, is_trained in pairs]


def label(
    example: TrainingExample,
    assets: ModelAssets,
    template: Template | None,
    recipe: Recipe,
    *,
    purpose: Purpose = "audit",
    protocol: str | None = None,
) -> list[LabelledSide]:
    """Each side's ids and mask. An invalid request raises, as does a prompt that won't render.

    Each side is rendered and tokenized once. A prompt of its own is rendered once more, since
    the completion starts where its ids end, and only its last turn is tokenized again.
    """
    part = recipe.part_of(example)
    prepared_sides = [_prepare(side, assets, template, purpose, protocol) for side in example.sides]
    tokenized = [prepared.tokens for prepared in prepared_sides if prepared.tokens is not None]
    if len(tokenized) < len(prepared_sides):
        return [
            LabelledSide(side, prepared, part, [], [], None, 0)
            for side, prepared in zip(example.sides, prepared_sides, strict=True)
        ]

    prompt_ids = None
    start = 0
    if part == "completion" or (part == "assistant" and example.part == "completion"):
        prompt_ids = _prompt_ids(example.sides[0], prepared_sides[0], tokenized[0], protocol)
        start = min(common_prefix(prompt_ids, tokens.ids) for tokens in tokenized)

    labelled = []
    for side, prepared, tokens in zip(example.sides, prepared_sides, tokenized, strict=True):
        mask = _mask(tokens, part, start)
        if part != "whole":
            _leave_out(mask, tokens, unweighted_turns(prepared))
        kept = len(mask[: recipe.cut])
        labelled.append(LabelledSide(side, prepared, part, tokens.ids, mask, prompt_ids, kept))
    if _is_left_out(example, labelled, recipe):
        return [replace(side, kept=0) for side in labelled]
    if recipe.packing is not None and len(labelled) == 1:
        _leave_out_starts(labelled[0].mask, recipe)
    return labelled


def unweighted_turns(prepared: Prepared) -> list[int]:
    """The messages that have `weight: 0`, by which OpenAI's format keeps a turn out of the loss."""
    messages = prepared.request.messages
    return [index for index, message in enumerate(messages) if message.get("weight") == 0]


def _prepare(
    side: ExampleSide,
    assets: ModelAssets,
    template: Template | None,
    purpose: Purpose,
    protocol: str | None,
) -> Prepared:
    if side.is_plain:
        plain_assets, template = _without_template(assets.vocabulary)
        return prepare(side.request, plain_assets, purpose=purpose, template=template, adapt=False)
    run = partial(prepare, side.request, assets, purpose=purpose, protocol=protocol)
    prepared = run(template=template, adapt=side.is_served)
    if prepared.conversion is None or side.is_served:
        return prepared
    # Its forms, such as lists of parts, are now the conversion's and not the dataset's.
    return run(template=template, adapt=True)


def _prompt_ids(
    side: ExampleSide, whole: Prepared, tokens: Tokens, protocol: str | None
) -> list[int]:
    """The ids of a side's prompt alone, with the generation prompt."""
    vocabulary = whole.assets.vocabulary
    messages = side.request["messages"][: side.prompt_messages]
    if side.is_plain:
        text = "".join(message["content"] for message in messages)
        return vocabulary.encode(text, add_special_tokens=True)[0]
    asking = {"messages": messages, "add_generation_prompt": True, "continue_final_message": None}
    if whole.conversion is None and messages:
        request = whole.request.model_copy(update=asking)
    else:
        request, _ = read_request(side.request | asking, protocol)
    prompt = unchecked_prompt(request, whole.template, adapt=whole.conversion is not None)
    if whole.prompt is not None and whole.template.code is None and not prompt.add_special_tokens:
        ids = _ids_by_reuse(prompt.text, whole.prompt.text, tokens, vocabulary)
        if ids is not None:
            return ids
    return encode_prompt(prompt, vocabulary)[0]


def _ids_by_reuse(
    text: str, whole_text: str, tokens: Tokens, vocabulary: Vocabulary
) -> list[int] | None:
    """The ids of a text that begins as one that is tokenized, or None if none can be reused.

    A tokenizer first cuts a text at its added tokens, so the ids before one are settled.
    """
    shared_chars = common_prefix(text, whole_text)
    for position in reversed(range(len(tokens.ids))):
        start, end = tokens.offsets[position]
        if end <= shared_chars and tokens.ids[position] in vocabulary.added:
            tail, _ = vocabulary.encode(text[start:])
            if tail[:1] != [tokens.ids[position]]:
                return None
            return tokens.ids[:position] + tail
    return None


def _mask(tokens: Tokens, part: Part, start: int) -> list[int]:
    """The mask for a part of the tokens, with none trained before `start`."""
    if part == "nothing":
        return [0] * len(tokens)
    if part == "assistant":
        return [0] * start + tokens.assistant_mask[start:]
    return [0] * start + [1] * (len(tokens) - start)


def _leave_out(mask: list[int], tokens: Tokens, turns: list[int]) -> None:
    """Clear the mask over some messages, each with the stop token that follows it."""
    if not turns:
        return
    is_left_out = False
    owners = zip(tokens.messages, tokens.roles, tokens.assistant_mask, strict=True)
    for position, (message, role, is_answer) in enumerate(owners):
        if role == "assistant" or not is_answer:
            is_left_out = message in turns
        if is_left_out:
            mask[position] = 0


def _leave_out_starts(mask: list[int], recipe: Recipe) -> None:
    """Clear the mask at the start of each packed sequence, which nothing before it predicts."""
    if recipe.packing == "wrapped":  # It keeps no boundaries.
        return
    for position in range(0, len(mask[: recipe.cut]), recipe.max_length or 1):
        mask[position] = 0


def _is_left_out(example: TrainingExample, sides: list[LabelledSide], recipe: Recipe) -> bool:
    """Whether TRL removes the row, as it does if the cut leaves nothing of it to train."""
    if recipe.max_length is None or example.part == "nothing":
        return False
    if recipe.packing is not None and len(sides) == 1:
        return False
    if recipe.mode is None and example.part == "assistant":  # No trainer has been named.
        return False
    return not any(1 in side.kept_mask for side in sides)


@lru_cache(maxsize=1)
def _without_template(vocabulary: Vocabulary) -> tuple[ModelAssets, Template]:
    """A model whose template only joins strings and ends them with EOS, as trainers do."""
    assets = ModelAssets(vocabulary)
    template = assets.template(Template(_JOINED + _ENDED, name="no template"))
    template.code = None  # The tokenizer's own `apply_chat_template` is not called either.
    return assets, template
