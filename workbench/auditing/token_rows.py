"""Rows that are tokens already: `input_ids`, with `labels` or masks. They are read as they are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from workbench.auditing.example import Mode
from workbench.auditing.json_rows import decode_json
from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.tokens import size_limits
from workbench.tokens.label_checks import IGNORED_LABEL
from workbench.tokens.vocabulary import Vocabulary

SIDES = ("chosen", "rejected")
CHAT_COLUMNS = (
    "messages",
    "conversations",
    "prompt",
    "completion",
    *SIDES,
    "tools",
    "chat_template_kwargs",
)
"""The columns from which a trainer may have made a row's ids."""

_MASK_COLUMNS = ("completion_mask", "assistant_masks", "loss_mask")
_LIKE_A_MASK = re.compile(
    r"labels?|targets?|(?:assistant|completion|loss|label|train|response)_masks?"
)
_ID_COLUMNS = frozenset(("input_ids", "chosen_input_ids", "chosen_ids"))


class TokenSequence(NamedTuple):
    """Ids with a label for each, and without the padding that is not trained.

    `unattended` lists the trained positions that the attention mask hides, and `next_pad` is the
    id of the padding that followed. `name` is "chosen" or "rejected" in a pair. `unread` names
    a column that looks like labels or a mask, in a row that has neither.
    """

    ids: list[int]
    labels: list[int]
    name: str | None = None
    unattended: Sequence[int] = ()
    next_pad: int | None = None
    unread: str | None = None

    @property
    def mask(self) -> list[int]:
        return [int(label != IGNORED_LABEL) for label in self.labels]

    def unread_masks(self) -> Iterator[Finding]:
        """A finding if all is trained because the labels or the mask have another name."""
        if self.unread is not None:
            name = "assistant_masks" if "mask" in self.unread else "labels"
            text = (
                f"The column {self.unread} is not read, so every token counts as trained. "
                f"Name it {name}."
            )
            yield Finding("ignored-field", "warning", text, "request", path=self.unread)

    def require_usable(self, vocabulary: Vocabulary) -> None:
        """Refuse ids and labels that a model with this vocabulary would fail on."""
        if not self.ids:
            raise RequestError("The row has no ids, or only padding. Drop it.", path="input_ids")
        size_limits.require_tokens(len(self.ids))
        if not 0 <= min(self.ids) <= max(self.ids) < vocabulary.size:
            vocabulary.check_ids(self.ids)
        for label in set(self.labels):
            if label != IGNORED_LABEL and not 0 <= label < vocabulary.size:
                raise RequestError(
                    f"The label {label} is no id of {vocabulary.name}. The loss ignores only -100, "
                    "so give that to a token that is not trained.",
                    path="labels",
                )


class TokenRow(NamedTuple):
    """One sequence, or the two of a pair. `source` has any columns that they were made from."""

    sequences: tuple[TokenSequence, ...]
    source: Json

    @property
    def kind(self) -> str:
        """What the report counts it as."""
        return "preference" if len(self.sequences) > 1 else "tokens"


def token_row(columns: Mapping[str, object], mode: Mode | None) -> TokenRow | None:
    """The row's tokens, or None if it has none. Lists that don't fit each other raise."""
    if _ID_COLUMNS.isdisjoint(columns):
        return None
    given = {key: value for key, value in columns.items() if value is not None}
    source = {key: given[key] for key in CHAT_COLUMNS if key in given}
    if "input_ids" in given:
        return TokenRow((_sequence(given, None, mode),), source)
    if all(f"{side}_input_ids" in given for side in SIDES):
        return TokenRow(tuple(_sequence(given, side, mode) for side in SIDES), source)
    if all(f"{side}_ids" in given for side in ("prompt", *SIDES)):
        return TokenRow(tuple(_after_prompt(given, side) for side in SIDES), source)
    return None


def _after_prompt(given: Json, side: str) -> TokenSequence:
    prompt = _numbers(given, "prompt_ids")
    answer = _numbers(given, f"{side}_ids")
    return TokenSequence(prompt + answer, [IGNORED_LABEL] * len(prompt) + answer, side)


def _sequence(given: Json, side: str | None, mode: Mode | None) -> TokenSequence:
    prefix = f"{side}_" if side else ""
    ids = _numbers(given, f"{prefix}input_ids")

    def column(name: str) -> list[int] | None:
        if prefix + name not in given:
            return None
        values = _numbers(given, prefix + name)
        if len(values) != len(ids):
            raise RequestError(
                f"{prefix}{name} has {len(values):,} values for {len(ids):,} ids. Give one for "
                "each id, with -100 as the label of a token that is not trained.",
                path=prefix + name,
            )
        return values

    attention = column("attention_mask")
    labels = column("labels")
    if labels is None:  # As in TRL, a token is trained if every mask has it.
        names = [name for name in _MASK_COLUMNS if (name, mode) != ("completion_mask", "whole")]
        masks = [mask for mask in (attention, *map(column, names)) if mask is not None]
        rows = zip(ids, *masks, strict=True)
        labels = [token_id if all(bits) else IGNORED_LABEL for token_id, *bits in rows]
    if "seq_lengths" in given:  # Nothing before a packed sequence predicts its first token.
        for start in accumulate(_numbers(given, "seq_lengths"), initial=0):
            if 0 <= start < len(labels):
                labels[start] = IGNORED_LABEL
    sequence = TokenSequence(ids, labels, side, unread=_unread_mask(given, len(ids)))
    return sequence if attention is None else _without_padding(sequence, attention)


def _unread_mask(given: Json, length: int) -> str | None:
    if not given.keys().isdisjoint(("labels", *_MASK_COLUMNS)):
        return None
    lists = (
        key for key, value in given.items() if isinstance(value, list) and len(value) == length
    )
    return next((key for key in lists if _LIKE_A_MASK.fullmatch(str(key))), None)


def _without_padding(padded: TokenSequence, attention: list[int]) -> TokenSequence:
    ids, labels, name, _, _, unread = padded
    mask = padded.mask
    used = [position for position in range(len(ids)) if attention[position] or mask[position]]
    start, end = (used[0], used[-1] + 1) if used else (0, 0)
    unattended = [position - start for position in used if not attention[position]]
    next_pad = ids[end] if end < len(ids) else None
    return TokenSequence(ids[start:end], labels[start:end], name, unattended, next_pad, unread)


def _numbers(given: Json, key: str) -> list[int]:
    """A column as a new list of whole numbers. It may be an array, a batch of one, or JSON text."""
    values = given[key]
    if isinstance(values, str):
        values = decode_json(values, key)
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, list | tuple) and len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if isinstance(values, list | tuple):
        if set(map(type, values)) <= {int}:
            return list(values)
        if all(isinstance(value, int | float) and value % 1 == 0 for value in values):
            return list(map(int, values))
    raise RequestError(f"{key} is not one list of whole numbers. Repair the row.", path=key)
