"""The comparison of a trainer's mask, labels or ids with ours."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.text import common_prefix, count, listing
from workbench.tokens.label_checks import IGNORED_LABEL, LabelCheck, index_of
from workbench.tokens.pasted_ids import MASK_KEYS, read_pasted

if TYPE_CHECKING:
    from workbench.tokens.tokenize import Tokens

__all__ = ["IGNORED_LABEL", "ArrayLike", "compare_masks", "first_difference"]

_SOUGHT_TOKENS = 3  # So many in a row show where two sequences meet again.
_SHOWN_TOKENS = 8


class ArrayLike(Protocol):
    """A torch tensor or a numpy array."""

    def tolist(self) -> object: ...


def compare_masks(given: object, tokens: "Tokens") -> list[Finding]:
    """How a mask of zeros and ones, or a list of labels, differs from what should be trained."""
    if tokens.mask_method in (None, "labels") and not tokens.expected_mask:
        raise RequestError(
            "These tokens have no roles, so there is no mask to compare with. "
            "Give the request, or ids in which the model's template marks the turns."
        )
    expected = tokens.expected_mask or tokens.assistant_mask
    check = LabelCheck(tokens, expected, is_exact=not tokens.expected_mask)
    values, their_ids = _values_and_ids(given)
    are_labels = not set(values) <= {0, 1}
    mask = values
    if are_labels:
        mask = [int(value != IGNORED_LABEL) for value in values]

    length = len(tokens)
    if their_ids is not None and len(their_ids) == len(values):
        padding = index_of(tokens.ids, their_ids) if length else 0
        if padding and _is_second_bos(their_ids, tokens.ids):
            return [_second_bos(check)]
        if padding is None and common_prefix(their_ids, tokens.ids) < len(their_ids):
            return [_other_tokens(check, tokens, their_ids, "ids")]
        if padding and not any(mask[:padding]):
            values = values[padding:]
            mask = mask[padding:]
    elif are_labels and (padding := _left_padding(tokens.ids, values)):
        values = values[padding:]
        mask = mask[padding:]
    if len(mask) < length or any(mask[length:]):  # Padding on the right is fine.
        return [_wrong_length(check, tokens, values, are_labels)]
    if are_labels:
        wrong_labels = list(check.wrong_labels(values))
        if wrong_labels and _lacked(tokens.ids, values):  # Padding has made up the length.
            return [_other_tokens(check, tokens, values, "labels")]
        if wrong_labels:
            return wrong_labels
    return list(check.of_mask(mask[:length]))


def first_difference(tokens: "Tokens", theirs: list[int]) -> tuple[int, str, bool]:
    """Where other ids or labels part from the tokens, and how, and whether they lack reasoning."""
    check = LabelCheck(tokens, tokens.assistant_mask, is_exact=True)
    start = _first_other(tokens.ids, theirs)
    lacked = _lacked(tokens.ids, theirs)
    if lacked:
        words = f"they lack {count(len(lacked), 'token')}, {check.quoted(lacked)}"
        return start, words, check.is_reasoning(lacked)
    ours = range(start, min(start + _SHOWN_TOKENS, len(tokens)))
    known = {token_id: position for position, token_id in enumerate(tokens.ids)}
    shown = f"id {theirs[start]}" if start < len(theirs) else "nothing"
    if start < len(theirs) and theirs[start] in known:
        shown = check.quoted([known[theirs[start]]])
    words = f"they have {shown} where the request has {check.quoted(ours)}"
    return start, words, check.is_reasoning(ours)


def _values_and_ids(given: object) -> tuple[list[int], list[int] | None]:
    """A mask or labels, and any ids that came with them in a dict, or in the text of one."""
    if isinstance(given, str):
        given = read_pasted(given, "The mask")
    if not isinstance(given, Mapping):
        return _numbers(given), None
    keys = [key for key in MASK_KEYS if key in given]
    if not keys:
        raise RequestError(f"The mask has none of the keys {listing(MASK_KEYS)}.")
    ids = _numbers(given["input_ids"]) if "input_ids" in given else None
    return _numbers(given[keys[0]]), ids


def _numbers(given: object) -> list[int]:
    """The numbers in a list, a tensor or a batch of one."""
    values = given
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, Sequence) and len(values) == 1 and isinstance(values[0], Sequence):
        values = values[0]
    if isinstance(values, Sequence) and all(isinstance(value, int | float) for value in values):
        return [int(value) for value in values]
    raise RequestError(
        "A mask is one list of zeros and ones, and labels are one list of ids and -100."
    )


def _first_other(ids: list[int], theirs: list[int]) -> int:
    """The first position whose label is neither ignored nor its token's id."""
    for position, (own, label) in enumerate(zip(ids, theirs, strict=False)):
        if label not in (own, IGNORED_LABEL):
            return position
    return min(len(ids), len(theirs))


def _lacked(ids: list[int], theirs: list[int]) -> range | None:
    """The tokens that other ids or labels skip, if they go on with later ones.

    A skip of one is left to the check for labels that are shifted.
    """
    start = _first_other(ids, theirs)
    sought = theirs[start : start + _SOUGHT_TOKENS]
    if IGNORED_LABEL in sought:
        sought = sought[: sought.index(IGNORED_LABEL)]
    found = index_of(sought, ids, start) if sought else None
    if found is None or found <= start + 1:
        return None
    return range(start, found)


def _left_padding(ids: list[int], labels: list[int]) -> int:
    """How many ignored labels precede those of the ids. A single one may be a second BOS."""
    extra = len(labels) - len(ids)
    if extra < 2 or set(labels[:extra]) != {IGNORED_LABEL}:
        return 0
    return extra if _first_other(ids, labels[extra:]) == len(ids) > _first_other(ids, labels) else 0


def _is_second_bos(their_ids: list[int], ids: list[int]) -> bool:
    return their_ids[0] == ids[0] and their_ids[1 : len(ids) + 1] == ids


def _second_bos(check: LabelCheck) -> Finding:
    message = (
        f"Your ids begin with {check.quoted([0])} twice: the template writes it, and the "
        "tokenizer adds another. Tokenize with add_special_tokens=False."
    )
    return check.finding("double-bos", "second BOS", message, 0, severity="error")


def _other_tokens(
    check: LabelCheck, tokens: "Tokens", theirs: list[int], what: str, lead: str = ""
) -> Finding:
    start, words, lacks_reasoning = first_difference(tokens, theirs)
    token = min(start, len(tokens) - 1) if len(tokens) else None
    message = f"{lead}Your {what} first differ at token {start}: {words}. "
    if not lacks_reasoning:
        message += "Make them with this template and tokenizer."
        return check.finding("mask-mismatch", "other tokens", message, token)
    message += (
        "That is the reasoning, so it is not trained. Make them from messages that have it, with "
        "a template that writes it."
    )
    return check.finding("untrained-reasoning", "reasoning", message, token)


def _wrong_length(
    check: LabelCheck, tokens: "Tokens", values: list[int], are_labels: bool
) -> Finding:
    length = len(values)
    lengths = f"Your mask has {count(length, 'value')} for {count(len(tokens), 'token')}. "
    if are_labels and _first_other(tokens.ids, values) < min(length, len(tokens)):
        if _first_other(tokens.ids, values[1:]) < len(tokens):
            return _other_tokens(check, tokens, values, "labels", lengths)
        message = (
            f"{lengths}The labels fit after one more token at the start, as a second BOS makes "
            "it. Tokenize with add_special_tokens=False."
        )
        return check.finding("mask-mismatch", "length", message)
    roles = [role for role in tokens.roles if role]
    ends_with_answer = roles[-1:] == ["assistant"] and not any(tokens.roles[length:])
    if 0 < length < len(tokens) and ends_with_answer:
        message = (
            f"{lengths}The rest, {check.quoted(range(length, len(tokens)))}, follows the last "
            "answer. For training, set add_generation_prompt to false."
        )
        return check.finding("mask-mismatch", "length", message, blame="client")
    message = f"{lengths}Check truncation, left padding, a second BOS and the template."
    return check.finding("mask-mismatch", "length", message)
