"""A collator's batch, taken apart into its sequences. It may be padded, packed or flattened."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.tokens.label_checks import IGNORED_LABEL


class _Line(NamedTuple):
    """One line of a batch's tensors."""

    ids: list[int]
    labels: list[int]
    attention: list[int] | None
    positions: list[int] | None


def sequences_of(batch: object, own_ids: Sequence[list[int] | None]) -> list[list[Json]]:
    """For each line of a batch, its sequences, as columns. Padding stays only if it is trained.

    `own_ids` are each example's ids from before the collator, where it had any. They tell a stop
    token from the padding after it, which may be the same token.
    """
    lines = _lines(batch)
    known: list[list[int] | None] = [None] * len(lines)
    if len(lines) == len(own_ids):
        known = list(own_ids)
    elif len(lines) == 1 and None not in own_ids:
        known = [[token_id for ids in own_ids for token_id in ids or ()]]
    return [list(_sequences(line, ids)) for line, ids in zip(lines, known, strict=True)]


def table_of(batch: Mapping[str, object], key: str) -> list[list[int]] | None:
    """A tensor as lists, if the batch has one under that key with a number for each token."""
    values = batch.get(key)
    if getattr(values, "ndim", 2) != 2:
        return None
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list) or not all(isinstance(line, list) for line in values):
        return None
    return values


def _lines(batch: object) -> list[_Line]:
    ids = table_of(batch, "input_ids") if isinstance(batch, Mapping) else None
    if not isinstance(batch, Mapping) or ids is None:
        what = list(batch)[:8] if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
        raise WorkbenchError(
            f"The trainer's collator yields no input_ids, but {what}, so there are no labels to "
            "read. Audit its dataset, with the model."
        )
    labels = table_of(batch, "labels")
    mask = table_of(batch, "completion_mask")
    if labels is None and mask is not None:
        labels = [_labels_of(*pair) for pair in zip(ids, mask, strict=True)]
    if labels is None or list(map(len, labels)) != list(map(len, ids)):
        raise WorkbenchError(
            "The trainer's batches have no label for each of their input_ids, so it does not "
            "train a causal language model on them. If it should, have its collator add `labels`."
        )
    nothing = [None] * len(ids)
    attention = table_of(batch, "attention_mask") or nothing
    positions = table_of(batch, "position_ids") or nothing
    if len(positions) != len(ids):  # One line of positions serves the whole batch.
        positions = nothing
    return [_Line(*columns) for columns in zip(ids, labels, attention, positions, strict=True)]


def _labels_of(ids: list[int], mask: list[int]) -> list[int]:
    return [token_id if bit else IGNORED_LABEL for token_id, bit in zip(ids, mask, strict=True)]


def _sequences(line: _Line, own_ids: list[int] | None) -> Iterator[Json]:
    real = _real_range(line, own_ids)
    trained = [place for place, label in enumerate(line.labels) if label != IGNORED_LABEL]
    used = [*real[:1], *real[-1:], *trained[:1], *trained[-1:]] or [0]
    starts = [place for place in real[1:] if _starts_anew(line, place)]
    for start, end in pairwise([min(used), *starts, max(used) + 1]):
        columns = {"input_ids": line.ids[start:end], "labels": line.labels[start:end]}
        if start < real.start or end > real.stop:
            columns["attention_mask"] = [int(place in real) for place in range(start, end)]
        yield columns


def _starts_anew(line: _Line, place: int) -> bool:
    """Whether the positions start over here, or an attention mask that numbers sequences does."""
    if line.positions is not None and line.positions[place] == 0:
        return True
    return line.attention is not None and 0 < line.attention[place - 1] < line.attention[place]


def _real_range(line: _Line, own_ids: list[int] | None) -> range:
    """The part of a line that is no padding."""
    length = len(line.ids)
    real = [place for place, bit in enumerate(line.attention or ()) if bit]
    if own_ids and line.ids[: len(own_ids)] == own_ids:
        real += [0, len(own_ids) - 1]
    elif own_ids and line.ids[-len(own_ids) :] == own_ids:
        real += [length - len(own_ids), length - 1]
    if real:
        return range(min(real), max(real) + 1)
    # With no other sign, a run of one id that is not trained is padding.
    end = length
    while end and line.ids[end - 1] == line.ids[-1] and line.labels[end - 1] == IGNORED_LABEL:
        end -= 1
    return range(length if end == length - 1 else end)
