"""A trainer's loss mask against ours."""

from collections.abc import Sequence
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.text import count, quote

_IGNORED = -100


def compare_masks(
    given: Any,
    ids: list[int],
    ours: list[int],
    pieces: list[str],
    roles: list[str | None],
    lines: list[int | None],
    special_ids: list[int],
) -> list[Finding]:
    def finding(code: str, message: str, token: int | None = None) -> Finding:
        return Finding(code, "warning", message, "tokens", token=token, line=None if token is None else lines[token])

    values = _numbers(given)
    is_labels = not set(values) <= {0, 1}
    theirs = [int(value != _IGNORED) for value in values] if is_labels else values
    if len(theirs) < len(ids) or any(theirs[len(ids) :]):
        lengths = f"Your mask has {count(len(theirs), 'value')} for {count(len(ids), 'token')}."
        return [finding("mask-mismatch", f"{lengths} Check truncation, left padding, a second BOS and the template.")]
    if is_labels and (wrong := [at for at, token_id in enumerate(ids) if values[at] not in (_IGNORED, token_id)]):
        is_shifted = all(values[at] == ids[at + 1] for at in wrong if at + 1 < len(ids))
        cause = "They are shifted by one, and the model shifts them again" if is_shifted else "Check the tokenizer"
        text = f"Your labels differ from the ids at {count(len(wrong), 'token')}. {cause}."
        return [finding("mask-mismatch", text, wrong[0])]
    if any(ours) and not any(theirs):
        return [finding("empty-mask", "Your mask is empty, so this example trains nothing. Check its generation tags.")]
    extra = [at for at in range(len(ids)) if theirs[at] > ours[at]]
    missing = [at for at in range(len(ids)) if theirs[at] < ours[at]]
    stops = [at for at in missing if ids[at] in special_ids and not any(ours[at + 1 : at + 2])]
    missing = sorted(set(missing) - set(stops))
    problems = (
        ("stop-token-untrained", stops, "leaves out {}, so the model never learns to stop. Check pad_token."),
        ("mask-mismatch", missing, "leaves out {} that the assistant wrote."),
        ("mask-mismatch", extra, "trains on {} that the assistant did not write."),
    )
    return [
        finding(code, "Your mask " + form.format(_describe(tokens, pieces, roles)), tokens[0])
        for code, tokens, form in problems
        if tokens
    ]


def _numbers(given: Any) -> list[int]:
    values = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(values, Sequence) and len(values) == 1 and isinstance(values[0], Sequence):
        values = values[0]
    if not isinstance(values, Sequence) or not all(isinstance(value, int | float) for value in values):
        raise RequestError("A mask is one list of zeros and ones, and labels are one list of ids and -100.")
    return [int(value) for value in values]


def _describe(tokens: list[int], pieces: list[str], roles: list[str | None]) -> str:
    owner = f" in the {roles[tokens[0]]} turn" if roles[tokens[0]] else ""
    return f"{count(len(tokens), 'token')} ({quote(''.join(pieces[at] for at in tokens[:12]), 40)}{owner})"
