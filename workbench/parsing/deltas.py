"""Deltas, built without validation, which would take half of the parser's time."""

import copyreg
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from workbench.protocol.response import Delta, FunctionDelta, ToolCallDelta

Model = TypeVar("Model", bound=BaseModel)

_new = object.__new__
_set_values = vars(BaseModel)["__dict__"].__set__
_set_given = vars(BaseModel)["__pydantic_fields_set__"].__set__
_set_extra = vars(BaseModel)["__pydantic_extra__"].__set__
_set_private = vars(BaseModel)["__pydantic_private__"].__set__


def content_delta(text: str) -> Delta:
    """`Delta(content=text)`."""
    return _build(
        Delta, {"role": None, "content": text, "reasoning": None, "tool_calls": []}, {"content"}
    )


def reasoning_delta(text: str) -> Delta:
    """`Delta(reasoning=text)`."""
    return _build(
        Delta, {"role": None, "content": None, "reasoning": text, "tool_calls": []}, {"reasoning"}
    )


def arguments_delta(index: int, text: str) -> Delta:
    """The delta that adds text to the arguments of a call."""
    # This is `_build` three times over. It runs for most tokens of a call, so the calls would show.
    function = _new(FunctionDelta)
    _set_values(function, {"name": None, "arguments": text})
    _set_given(function, {"arguments"})
    _set_extra(function, None)
    _set_private(function, None)

    call = _new(ToolCallDelta)
    _set_values(call, {"index": index, "id": None, "type": None, "function": function})
    _set_given(call, {"index", "function"})
    _set_extra(call, None)
    _set_private(call, None)

    delta = _new(Delta)
    _set_values(delta, {"role": None, "content": None, "reasoning": None, "tool_calls": [call]})
    _set_given(delta, {"tool_calls"})
    _set_extra(delta, None)
    _set_private(delta, None)
    return delta


def opening_delta(index: int, call_id: str, name: str, text: str) -> Delta:
    """The delta that starts a call, with the first text of its arguments."""
    function = _build(FunctionDelta, {"name": name, "arguments": text}, {"name", "arguments"})
    fields = {"index": index, "id": call_id, "type": "function", "function": function}
    call = _build(ToolCallDelta, fields, set(fields))
    values = {"role": None, "content": None, "reasoning": None, "tool_calls": [call]}
    return _build(Delta, values, {"tool_calls"})


def _reduce(delta: Delta) -> Any:
    """How a delta is pickled. One of plain text is only its text, which is much quicker."""
    given = delta.model_fields_set
    if given == {"content"}:
        return content_delta, (delta.content,)
    if given == {"reasoning"}:
        return reasoning_delta, (delta.reasoning,)
    if given == {"tool_calls"} and len(delta.tool_calls) == 1:
        (call,) = delta.tool_calls
        is_plain = call.model_fields_set == {"index", "function"}
        if is_plain and call.function.model_fields_set == {"arguments"}:
            return arguments_delta, (call.index, call.function.arguments)
    return delta.__reduce_ex__(2)


copyreg.pickle(Delta, _reduce)


def _build(model_class: type[Model], values: Mapping[str, object], given: set[str]) -> Model:
    """What `model_construct` does, without its loop over the fields. `values` has every field."""
    model = _new(model_class)
    _set_values(model, values)
    _set_given(model, given)
    _set_extra(model, None)
    _set_private(model, None)
    return model
