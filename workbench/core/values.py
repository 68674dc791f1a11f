"""JSON values, and private copies of them."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

Json = dict[str, Any]
"""A JSON object."""

Value = TypeVar("Value")

_ATOMS = frozenset({str, int, float, bool, type(None)})


def private_copy(value: Value) -> Value:
    """A copy that shares no list or dict with the original. Images and tensors are not copied.

    Any other mapping becomes a dict. A value that is nested too deeply, or holds itself, raises
    `RecursionError`.
    """
    if isinstance(value, dict):
        copied = dict(value)
        for key, item in copied.items():
            if type(item) not in _ATOMS:
                copied[key] = private_copy(item)
        return cast(Value, copied)
    if isinstance(value, list):
        return cast(Value, [private_copy(item) for item in value])
    if isinstance(value, tuple):
        return cast(Value, tuple(private_copy(item) for item in value))
    if type(value) not in _ATOMS and isinstance(value, Mapping):
        return cast(Value, private_copy(dict(value)))
    return value
