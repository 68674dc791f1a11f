"""The comparison of a trainer's loss mask with ours."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from workbench.core.codes import Blame
from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.text import count, listing, quote
from workbench.tokens.characters import whole_text
from workbench.tokens.pasted_ids import MASK_KEYS, read_pasted

if TYPE_CHECKING:
    from workbench.tokens.tokenize import Tokens

IGNORED_LABEL = -100


class ArrayLike(Protocol):
    """A torch tensor or a numpy array."""

    def tolist(self) -> object: ...


def compare_masks(given: object, tokens: "Tokens") -> list[Finding]:
    """How a mask of zeros and ones, or a list of labels, differs from `tokens.assistant_mask`."""
    if tokens.mask_method in (None, "labels"):
        raise RequestError(
            "Plain text and ids have no roles, so there is no mask to compare with. "
            "Give the request."
        )
    values = _numbers(given)
    are_labels = not set(values) <= {0, 1}
    mask = values
    if are_labels:
        mask = [int(value != IGNORED_LABEL) for value in values]

    length = len(tokens)
    if len(mask) < length or any(mask[length:]):  # Padding on the right is fine.
        return [_wrong_length(tokens, len(mask))]
    if are_labels:
        wrong_labels = list(_wrong_labels(tokens, values))
        if wrong_labels:
            return wrong_labels
    if any(tokens.assistant_mask) and not any(mask):
        message = "Your mask is empty, so this example trains nothing. Check its generation tags."
        return [_finding(tokens, "empty-mask", "nothing", message)]
    return list(_differences(tokens, mask))


def _numbers(given: object) -> list[int]:
    """The numbers in a list, a tensor, a batch of one or a dict, or in the text that prints one."""
    values = given
    if isinstance(values, str):
        values = read_pasted(values, "The mask")
    if isinstance(values, Mapping):
        keys = [key for key in MASK_KEYS if key in values]
        if not keys:
            raise RequestError(f"The mask has none of the keys {listing(MASK_KEYS)}.")
        values = values[keys[0]]
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, Sequence) and len(values) == 1 and isinstance(values[0], Sequence):
        values = values[0]
    if isinstance(values, Sequence) and all(isinstance(value, int | float) for value in values):
        return [int(value) for value in values]
    raise RequestError(
        "A mask is one list of zeros and ones, and labels are one list of ids and -100."
    )


def _finding(
    tokens: "Tokens",
    code: str,
    aspect: str,
    message: str,
    token: int | None = None,
    blame: Blame | None = "trainer",
) -> Finding:
    """A finding about the given mask. Its subject keeps it from merging with others."""
    line = None if token is None else tokens.lines[token]
    subject = f"given mask: {aspect}"
    return Finding(
        code, "warning", message, "tokens", line, token=token, blame=blame, subject=subject
    )


def _wrong_length(tokens: "Tokens", length: int) -> Finding:
    lengths = f"Your mask has {count(length, 'value')} for {count(len(tokens), 'token')}."
    roles = [role for role in tokens.roles if role]
    ends_with_answer = roles[-1:] == ["assistant"] and not any(tokens.roles[length:])
    if 0 < length < len(tokens) and ends_with_answer:
        rest = quote(whole_text(_spelled(tokens), length, len(tokens)), 40)
        message = (
            f"{lengths} The rest, {rest}, follows the last answer. "
            "For training, set add_generation_prompt to false."
        )
        return _finding(tokens, "mask-mismatch", "length", message, blame="client")
    message = f"{lengths} Check truncation, left padding, a second BOS and the template."
    return _finding(tokens, "mask-mismatch", "length", message)


def _wrong_labels(tokens: "Tokens", labels: list[int]) -> Iterator[Finding]:
    """A finding if any label is neither ignored nor its token's id."""
    ids = tokens.ids
    wrong = [index for index in range(len(ids)) if labels[index] not in (IGNORED_LABEL, ids[index])]
    if not wrong:
        return
    cause = "Check the tokenizer"
    if all(labels[index] == ids[index + 1] for index in wrong if index + 1 < len(ids)):
        cause = "They are shifted by one, and the model shifts them again"
    message = f"Your labels differ from the ids at {count(len(wrong), 'token')}. {cause}."
    yield _finding(tokens, "mask-mismatch", "labels", message, wrong[0])


def _differences(tokens: "Tokens", theirs: list[int]) -> Iterator[Finding]:
    """One finding for each way in which a mask of the right length differs from ours."""
    ours = tokens.assistant_mask
    extra_stops: list[int] = []
    missing_stops: list[int] = []
    missing: list[int] = []
    extra: list[int] = []
    for position, token_id in enumerate(tokens.ids):
        is_special = token_id in tokens.special_ids
        if theirs[position] > ours[position]:
            follows_answer = position > 0 and ours[position - 1]
            if is_special and follows_answer:
                extra_stops.append(position)
            else:
                extra.append(position)
        elif theirs[position] < ours[position]:
            ends_answer = not any(ours[position + 1 : position + 2])
            if is_special and ends_answer:
                missing_stops.append(position)
            else:
                missing.append(position)

    if extra_stops:
        message = (
            f"Your mask ends an answer with {_describe(tokens, extra_stops)}, "
            "and the template's does not. Keep a stop token."
        )
        # Here the given mask is the better one.
        blame: Blame | None = None
        if tokens.mask_method == "generation tags":
            blame = "template"
        yield _finding(tokens, "mask-mismatch", "extra stop", message, extra_stops[0], blame)
    if missing_stops:
        message = (
            f"Your mask leaves out {_describe(tokens, missing_stops)}, "
            "so the model never learns to stop. Check pad_token."
        )
        yield _finding(tokens, "stop-token-untrained", "missing stop", message, missing_stops[0])
    if missing:
        message = f"Your mask leaves out {_describe(tokens, missing)} that the assistant wrote."
        yield _finding(tokens, "mask-mismatch", "missing tokens", message, missing[0])
    if extra:
        message = (
            f"Your mask trains on {_describe(tokens, extra)} that the assistant did not write."
        )
        yield _finding(tokens, "mask-mismatch", "extra tokens", message, extra[0])


def _spelled(tokens: "Tokens") -> list[bytes]:
    return [tokens.token_bytes(position) for position in range(len(tokens))]


def _describe(tokens: "Tokens", positions: list[int]) -> str:
    """Some tokens in words, such as "2 tokens ('hi there' in the user turn)"."""
    spelled = _spelled(tokens)
    runs: list[list[int]] = []
    for position in positions[:12]:
        if runs and runs[-1][1] == position:
            runs[-1][1] += 1
        else:
            runs.append([position, position + 1])
    sample = quote("".join(whole_text(spelled, start, end) for start, end in runs), 40)
    role = tokens.roles[positions[0]]
    if role:
        sample += f" in the {role} turn"
    return f"{count(len(positions), 'token')} ({sample})"
