"""A trainer's rows, as its collator really yields them. The trainer is left as it was."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Protocol, TypeGuard

from workbench.auditing.batches import sequences_of
from workbench.auditing.given_labels import Batching
from workbench.auditing.report import Audit, Cause
from workbench.auditing.rows import RowChecker
from workbench.auditing.token_rows import CHAT_COLUMNS, SIDES
from workbench.core.errors import WorkbenchError
from workbench.core.text import count, listing
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.model_cache import load_assets
from workbench.templates.chat_code import inner_tokenizer
from workbench.templates.template import Template, TemplateLike
from workbench.tokens.adapters import ModelLimits, TransformersVocabulary
from workbench.tokens.label_checks import IGNORED_LABEL, Collation
from workbench.tokens.vocabulary import Vocabulary, context_length_of

_MEDIA_COLUMNS = ("image", "images", "audio", "video", "videos", "pixel_values")
_MARKER_ATTRIBUTES = ("response_token_ids", "response_template", "response_marker", "marker")
_SPARE_PAD_HINTS = ("pad", "unk", "endoftext", "reserved")
_NO_TURNS = "{% for message in messages %}{{ message.content }}{% endfor %}"


Collator = Callable[[list[Any]], object]
CheckerMaker = Callable[[Template], RowChecker]


class TrainerLike(Protocol):
    """transformers' `Trainer`, or one of TRL's. Those libraries are not typed here."""

    args: Any
    model: Any
    train_dataset: Any
    data_collator: Any
    processing_class: Any

    def _get_collator_with_removed_columns(self, collator: Collator, /) -> Collator: ...


def is_trainer(value: object) -> TypeGuard[TrainerLike]:
    """Whether a value is a trainer. Nothing is imported to find out."""
    return all(hasattr(value, name) for name in ("train_dataset", "data_collator", "args"))


def refuse_options(**options: object) -> None:
    """Refuse those of an audit's options that are given, since a trainer has settled them."""
    for name, value in options.items():
        if value:
            raise WorkbenchError(
                f"{name} is for a dataset, and a trainer's batches are audited as they are. "
                "Leave it out, or audit the dataset."
            )


class TrainerRows:
    """The sequences of one pass over a trainer's dataset, in the dataset's order, as rows.

    A packed line gives a row for each sequence in it, and a preference pair gives one row. Each
    pass gives the same rows, even if the collator draws random numbers.
    """

    def __init__(self, trainer: TrainerLike, split: str | None, subset: str | None) -> None:
        self._is_eval = split == "eval"
        self._dataset = dataset = _dataset_of(trainer, split or "train", subset)
        if isinstance(dataset, Iterator):
            raise WorkbenchError(
                "The trainer's dataset can be read only once, so an audit would use it up. "
                "Give the trainer one that starts anew each time."
            )
        self._trainer = trainer

    def __iter__(self) -> Iterator[Json]:
        for examples, batch in self._batches():
            yield from _rows_of(examples, batch)

    # The model

    def assets(self, model: object, *, trust_remote_code: bool) -> ModelAssets:
        """The named model's assets, or else the trainer's tokenizer, as it is set up now."""
        if model is not None:
            return load_assets(model, trust_remote_code=trust_remote_code)
        tokenizer: Any = inner_tokenizer(self._processor)
        config: Any = getattr(self._trainer.model, "config", None)
        listed = getattr(
            getattr(self._trainer.model, "generation_config", None), "eos_token_id", []
        )
        eos_ids = listed if isinstance(listed, list) else [listed]
        limits = ModelLimits(
            frozenset(token_id for token_id in eos_ids if isinstance(token_id, int)),
            context_length_of(config.to_dict()) if hasattr(config, "to_dict") else None,
        )
        return ModelAssets(TransformersVocabulary(tokenizer, limits))

    def checker(
        self, assets: ModelAssets, template: TemplateLike | None, checker_of: CheckerMaker
    ) -> RowChecker:
        """The checker for these rows. `template` names the one that made them, if it is another."""
        made_with, served = self._templates(assets)
        if template is not None:
            made_with, served = assets.template(template), None
        batching = self._batching(assets.vocabulary)
        return replace(checker_of(made_with), served_template=served, batching=batching)

    def completed(self, report: Audit) -> Audit:
        """The report with what the rows themselves can't tell."""
        name = type(self._trainer).__name__
        notes = [f"The rows are the sequences that {name}'s collator yields, without padding."]
        if self.packing is not None:
            notes.append(
                f"Packed by {self.packing}, they have lost their messages, so they were not "
                "checked for lost text, or against serving. Audit the dataset too."
            )
        if self._is_eval:
            notes.append("They are those of its evaluation set.")
        elif getattr(self._trainer, "eval_dataset", None) is not None:
            notes.append('Its evaluation set is not among them. Audit that with split="eval".')
        findings = report.findings
        if dropped := self._dropped_rows:
            message = (
                f"{name} has dropped {count(dropped, 'row')}, of which its maximum length left "
                "nothing to train. Raise max_length, or audit the dataset to see which they are."
            )
            cause = Cause("skipped-rows", "error", dropped, examples={0: message})
            findings = [cause, *findings]
        notes += report.notes
        return replace(report, source=name, findings=findings, packing=self.packing, notes=notes)

    def _templates(self, assets: ModelAssets) -> tuple[Template, Template | None]:
        """The template that made the rows, and the model's own if TRL has swapped that out."""
        try:
            own = assets.template(Template.from_tokenizer(self._processor))
        except WorkbenchError:
            try:
                own = assets.template()
            except WorkbenchError:  # A base model has none.
                own = assets.template(Template(_NO_TURNS, name="no template"))
        swapped = getattr(self._trainer, "chat_template", None)
        if not isinstance(swapped, str) or swapped == own.source:
            return own, None
        return assets.template(Template(swapped, name="TRL's training template")), own

    @property
    def _processor(self) -> Any:
        collator = self._trainer.data_collator
        holders = [(self._trainer, "processing_class"), (collator, "processor")]
        for holder, name in [*holders, (collator, "tokenizer")]:
            if getattr(holder, name, None) is not None:
                return getattr(holder, name)
        raise WorkbenchError("The trainer has no tokenizer. Give the model too.")

    # What the trainer does to its rows

    def _batching(self, vocabulary: Vocabulary) -> Batching:
        """Where the trainer cuts, and what its collator is seen to do."""
        args = self._trainer.args
        collator = self._trainer.data_collator
        splits = self.packing not in (None, "bfd")
        limit = getattr(collator, "max_length", None) or getattr(args, "max_length", None)
        padder = getattr(collator, "tokenizer", collator)
        pad_id = getattr(padder, "pad_token_id", None)
        collation = Collation(
            pad_id=pad_id,
            ignores_pad=pad_id is not None and self._ignores(pad_id),
            spare_pad=_spare_pad(vocabulary),
            marker_ids=_marker_ids(collator, vocabulary),
        )
        examples, _ = next(self._batches(), ([], None))
        return Batching(limit, splits, any(map(_has_media, examples)), collation)

    @property
    def packing(self) -> str | None:
        """The strategy by which the trainer has packed its dataset, if it has."""
        args = self._trainer.args
        packs = getattr(args, "packing", False)
        if self._is_eval and getattr(args, "eval_packing", None) is not None:
            packs = args.eval_packing
        if not packs or self._skips_preparing:
            return None
        return str(args.packing_strategy)

    @property
    def _skips_preparing(self) -> bool:
        return bool(getattr(self._trainer, "_skip_prepare_dataset", False))

    @property
    def _dropped_rows(self) -> int:
        """How many rows TRL has filtered out, as no trained token of them was left.

        Its filter only hides rows of the table that it has just made, so they can be counted.
        """
        dataset = self._dataset
        is_prepared = hasattr(self._trainer, "_prepare_dataset") and not self._skips_preparing
        is_cut = getattr(self._trainer.args, "max_length", None) is not None and not self.packing
        if not is_prepared or not is_cut or not hasattr(getattr(dataset, "data", None), "num_rows"):
            return 0
        if dataset._indices is None or len(dataset) >= dataset.data.num_rows:
            return 0
        hidden = set(range(dataset.data.num_rows))
        hidden.difference_update(dataset._indices.column(0).to_pylist())
        return sum(map(self._has_nothing_left, hidden))

    def _has_nothing_left(self, index: int) -> bool:
        """Whether TRL would drop a row. The user may have hidden others since."""
        (row,) = self._dataset.data.slice(index, 1).to_pylist()
        if "prompt_ids" in row:
            return bool(len(row["prompt_ids"]) >= self._trainer.args.max_length)
        return set(row.get("labels") or [0]) == {IGNORED_LABEL}

    def _ignores(self, pad_id: int) -> bool:
        """Whether the collator takes the label from a pad token that an example has."""
        for examples, batch in islice(self._batches(), 1):
            rows = zip(examples, _rows_of(examples, batch), strict=False)
            for example, row in rows:
                before = example.get("labels") if isinstance(example, Mapping) else None
                if before is not None and pad_id not in _as_list(before):
                    continue
                if pad_id in row.get("input_ids", ()) and pad_id not in row["labels"]:
                    return True
        return False

    # Batches

    def _batches(self) -> Iterator[tuple[list[Any], object]]:
        """Each batch, after the examples that it was made of."""
        from workbench.generation.local.randomness import OwnRandomness

        args = self._trainer.args
        randomness = OwnRandomness(args.seed)
        collate = self._own_collator()
        size = getattr(args, "train_batch_size", args.per_device_train_batch_size)
        if self._is_eval:
            size = args.eval_batch_size
        with randomness.in_use():
            remaining = self._examples(size)
        while True:
            with randomness.in_use():
                examples = list(islice(remaining, size))
                if not examples:
                    return
                batch = _collated(collate, examples, is_fresh=self._makes_fresh_examples)
            yield examples, batch

    def _examples(self, batch_size: int) -> Iterator[Any]:
        dataset = self._dataset
        is_streamed = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
        if hasattr(dataset, "__len__") and not is_streamed:
            return (dataset[index] for index in range(len(dataset)))
        args = self._trainer.args
        stream: Iterable[Any] = copy.copy(dataset)  # It notes how far it has been read.
        if args.max_steps <= 0 or self._is_eval:
            return iter(stream)
        # It may be endless.
        steps = args.max_steps * args.gradient_accumulation_steps * args.world_size
        return islice(stream, steps * batch_size)

    @cached_property
    def _makes_fresh_examples(self) -> bool:
        return type(self._dataset).__module__.startswith("datasets.")

    def _own_collator(self) -> Collator:
        """A copy of the collator, which gets the columns that the trainer would give it."""
        trainer = self._trainer
        collator = trainer.data_collator
        shared = [trainer, trainer.model, trainer.processing_class]
        shared += [getattr(collator, name, None) for name in ("tokenizer", "processor", "model")]
        try:
            collator = copy.deepcopy(collator, {id(value): value for value in shared})
        except (TypeError, RuntimeError):  # It holds a lock, a file or the like.
            collator = copy.copy(collator)
        # The trainer notes the columns when it is first asked, so a copy of it is asked.
        return copy.copy(trainer)._get_collator_with_removed_columns(collator)


def _dataset_of(trainer: TrainerLike, split: str, subset: str | None) -> Any:
    """The set for training or evaluation. Of several of the latter, `subset` names one."""
    if split not in ("train", "eval"):
        raise WorkbenchError(f"A trainer has the splits train and eval, and not {split!r}.")
    dataset = getattr(trainer, f"{split}_dataset", None)
    if dataset is None:
        raise WorkbenchError(f"The trainer has no {split}_dataset. Give it one.")
    if isinstance(dataset, dict):
        if subset not in dataset:
            raise WorkbenchError(f"It has the sets {listing(list(dataset))}. Name one as subset.")
        return dataset[subset]
    if subset is not None:
        raise WorkbenchError(f"The trainer has one {split}_dataset. Leave subset out.")
    return dataset


def _collated(collate: Collator, examples: list[Any], *, is_fresh: bool) -> object:
    """The batch of copies of the examples, since a collator may change them in place."""
    copies = [_copy_of(example) for example in examples] if is_fresh else copy.deepcopy(examples)
    try:
        return collate(copies)
    except Exception as error:
        raise WorkbenchError(
            f"The trainer's collator fails, as it would in training: {error!r}. Mend that first."
        ) from error


def _copy_of(example: Mapping[str, object]) -> Json:
    return {key: copy.copy(value) for key, value in example.items()}


def _rows_of(examples: list[Any], batch: object) -> Iterator[Json]:
    lines = sequences_of(batch, list(map(_own_ids, examples)))
    has_pairs = any(
        isinstance(example, Mapping) and not {"chosen", "chosen_ids"}.isdisjoint(example)
        for example in examples[:1]
    )
    rows = [sequence for line in lines for sequence in line]
    if has_pairs and len(rows) == 2 * len(examples):  # All the chosen sides come first.
        rows = list(map(_pair, rows[: len(examples)], rows[len(examples) :]))
    if len(rows) != len(examples):
        yield from rows
        return
    for example, row in zip(examples, rows, strict=True):
        yield _chat_columns(example) | row


def _pair(*sides: Json) -> Json:
    named = zip(SIDES, sides, strict=True)
    return {f"{name}_{key}": value for name, side in named for key, value in side.items()}


def _has_media(example: object) -> bool:
    return isinstance(example, Mapping) and any(name in example for name in _MEDIA_COLUMNS)


def _chat_columns(example: object) -> Json:
    """The columns that an example's ids were made from. With media, a processor had a part too."""
    if not isinstance(example, Mapping) or _has_media(example):
        return {}
    return {name: example[name] for name in CHAT_COLUMNS if name in example}


def _own_ids(example: object) -> list[int] | None:
    """An example's ids without any padding, if it has been tokenized."""
    if not isinstance(example, Mapping) or example.get("input_ids") is None:
        return None
    ids = _as_list(example["input_ids"])
    if example.get("attention_mask") is None:
        return ids
    attention = _as_list(example["attention_mask"])
    return [token_id for token_id, bit in zip(ids, attention, strict=False) if bit]


def _as_list(values: Any) -> list[int]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, list | tuple) else []


def _spare_pad(vocabulary: Vocabulary) -> str | None:
    """A special token that neither ends an answer nor begins a text."""
    taken = {*vocabulary.eos_ids, vocabulary.bos_id}
    spare = [vocabulary.token_text(token_id) for token_id in sorted(vocabulary.special - taken)]
    return next((text for hint in _SPARE_PAD_HINTS for text in spare if hint in text.lower()), None)


def _marker_ids(collator: object, vocabulary: Vocabulary) -> tuple[int, ...]:
    """The ids by which a collator finds an answer, if it keeps them under a usual name."""
    for name in _MARKER_ATTRIBUTES:
        marker = getattr(collator, name, None)
        if isinstance(marker, str):
            return tuple(vocabulary.encode_ids(marker))
        if isinstance(marker, list | tuple) and all(isinstance(one, int) for one in marker):
            return tuple(marker)
    return ()
