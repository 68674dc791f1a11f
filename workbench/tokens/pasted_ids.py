"""Ids, labels and masks as people paste them: what Python, torch, numpy or a server printed."""

import re

from workbench.core.errors import RequestError
from workbench.core.text import listing

ID_KEYS = ("input_ids", "prompt_token_ids", "token_ids", "ids", "tokens")
MASK_KEYS = ("labels", "assistant_masks", "completion_mask", "loss_mask")

_KEY = re.compile(r"""["']([\w.-]{1,80})["']\s{0,80}:|\b([A-Za-z_]\w{0,80})\s{0,80}[:=]""")
_ARRAY_OPTION = re.compile(
    r"\b(?:device|dtype|shape|size|grad_fn|requires_grad)="
    r"(?:\([^()]{0,80}\)|'[^']{0,80}'|<[^<>]{0,80}>|[\w.]+)"
    r"|<tf\.Tensor:|\bnumpy="
)
_CONSTRUCTOR = re.compile(r"\b[A-Za-z_][\w.]{0,80}\(")
_BRACKET = re.compile(r"[\[\]]")
_INNERMOST_LIST = re.compile(r"\[[^\[\]]*\]")
_WORD = re.compile(r"[^\s,\[\]()>]+")
_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})(?:\.0*)?")
_TRUTHS = {"True": 1, "true": 1, "False": 0, "false": 0}


def read_pasted(text: str, name: str) -> list[int] | dict[str, list[int]]:
    """The one list of numbers in a text or, if it has keys, the lists of ids and masks by key.

    >>> read_pasted("tensor([[  9, 707]], device='cuda:0')", "The ids")
    [9, 707]
    >>> read_pasted("{'input_ids': array([9, 707]), 'labels': [-100, 707], 'n': 2}", "The ids")
    {'input_ids': [9, 707], 'labels': [-100, 707]}

    `name` is what errors call the text. Nothing in it is run.
    """
    bare = _CONSTRUCTOR.sub("(", _ARRAY_OPTION.sub("", text))
    keys = list(_KEY.finditer(bare))
    if not keys:
        return _numbers(bare, name)
    lists: dict[str, list[int]] = {}
    for match in keys:
        key = match[1] or match[2]
        value = _list_at(bare, match.end()) if key in (*ID_KEYS, *MASK_KEYS) else None
        if value is None:
            continue
        if "'" in value or '"' in value:  # `tokens` may hold their texts.
            continue
        if key in lists:
            raise RequestError(f"{name}: {key} is there more than once. Give one sequence.")
        lists[key] = _numbers(value, f"{name}, {key}")
    if not lists:
        wanted = listing([*ID_KEYS, *MASK_KEYS], most=10)
        raise RequestError(f"{name}: there is no list under any of the keys {wanted}.")
    return lists


def _list_at(text: str, start: int) -> str | None:
    """The list that is the value at `start`, or None if the value is of another kind."""
    opener = re.compile(r"[\s(,]*\[").match(text, start)
    if opener is None:
        return None
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return text[start : bracket.end()]
    return text[start:]


def _numbers(text: str, name: str) -> list[int]:
    if "..." in text or "…" in text:
        raise RequestError(
            f"{name}: the numbers were cut short with '...' when they were printed. "
            "Print them with .tolist()."
        )
    if text.count("[") > text.count("]"):
        raise RequestError(f"{name}: a list is not closed, so numbers may be missing at its end.")
    numbers = [_number(word, name) for word in _WORD.findall(text)]
    sequences = len(_INNERMOST_LIST.findall(text))
    if sequences > 1:
        raise RequestError(f"{name}: this is a batch of {sequences} sequences. Give one of them.")
    return numbers


def _number(word: str, name: str) -> int:
    if word in _TRUTHS:
        return _TRUTHS[word]
    number = _WHOLE_NUMBER.fullmatch(word)
    if number is None:
        raise RequestError(
            f"{name}: {word[:30]!r} is not a whole number. Give numbers such as [1, 2, 3]."
        )
    return int(number[1])
