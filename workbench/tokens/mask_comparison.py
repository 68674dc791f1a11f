"""A trainer's loss mask against ours."""

from collections.abc import Sequence
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.text import count, quote
from workbench.tokens.tokenize import Tokens

_IGNORED = -100


def compare_masks(given: Any, tokens: Tokens) -> list[Finding]:
    def finding(code: str, message: str, token: int | None = None) -> Finding:
        line = None if token is None else tokens.lines[token]
        return Finding(code, "warning", message, "tokens", token=token, line=line)

    if tokens.mask_method is None:
        raise RequestError(
            "Plain text and ids have no roles, so there is no mask to compare with. Give the request."
        )
    ids, ours, values = tokens.ids, tokens.assistant_mask, _numbers(given)
    is_labels = not set(values) <= {0, 1}
    theirs = [int(value != _IGNORED) for value in values] if is_labels else values
    if len(theirs) < len(ids) or any(theirs[len(ids) :]):
        lengths = f"Your mask has {count(len(theirs), 'value')} for {count(len(ids), 'token')}."
        return [finding("mask-mismatch", f"{lengths} {_length_advice(tokens, len(theirs))}")]
    if is_labels and (
        wrong := [at for at, token_id in enumerate(ids) if values[at] not in (_IGNORED, token_id)]
    ):
        is_shifted = all(values[at] == ids[at + 1] for at in wrong if at + 1 < len(ids))
        cause = (
            "They are shifted by one, and the model shifts them again"
            if is_shifted
            else "Check the tokenizer"
        )
        text = f"Your labels differ from the ids at {count(len(wrong), 'token')}. {cause}."
        return [finding("mask-mismatch", text, wrong[0])]
    if any(ours) and not any(theirs):
        return [
            finding(
                "empty-mask",
                "Your mask is empty, so this example trains nothing. Check its generation tags.",
            )
        ]
    extra = [at for at in range(len(ids)) if theirs[at] > ours[at]]
    missing = [at for at in range(len(ids)) if theirs[at] < ours[at]]
    stops = [
        at for at in missing if ids[at] in tokens.special_ids and not any(ours[at + 1 : at + 2])
    ]
    missing = sorted(set(missing) - set(stops))
    endings = [at for at in extra if at and ours[at - 1] and ids[at] in tokens.special_ids]
    extra = sorted(set(extra) - set(endings))
    problems = (
        (
            "mask-mismatch",
            endings,
            "ends an answer with {}, and the template's does not. Keep a stop token.",
        ),
        (
            "stop-token-untrained",
            stops,
            "leaves out {}, so the model never learns to stop. Check pad_token.",
        ),
        ("mask-mismatch", missing, "leaves out {} that the assistant wrote."),
        ("mask-mismatch", extra, "trains on {} that the assistant did not write."),
    )
    return [
        finding(code, "Your mask " + form.format(_describe(tokens, positions)), positions[0])
        for code, positions, form in problems
        if positions
    ]


def _numbers(given: Any) -> list[int]:
    values = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(values, Sequence) and len(values) == 1 and isinstance(values[0], Sequence):
        values = values[0]
    if not isinstance(values, Sequence) or not all(
        isinstance(value, int | float) for value in values
    ):
        raise RequestError(
            "A mask is one list of zeros and ones, and labels are one list of ids and -100."
        )
    return [int(value) for value in values]


def _length_advice(tokens: Tokens, length: int) -> str:
    roles = [role for role in tokens.roles if role]
    if 0 < length < len(tokens) and roles[-1:] == ["assistant"] and not any(tokens.roles[length:]):
        rest = quote("".join(tokens.pieces[length:]), 40)
        return f"The rest, {rest}, follows the last answer. For training, set add_generation_prompt to false."
    return "Check truncation, left padding, a second BOS and the template."


def _describe(tokens: Tokens, positions: list[int]) -> str:
    role, pieces = tokens.roles[positions[0]], tokens.pieces
    sample = quote("".join(pieces[at] for at in positions[:12]), 40)
    return f"{count(len(positions), 'token')} ({sample}{f' in the {role} turn' if role else ''})"
