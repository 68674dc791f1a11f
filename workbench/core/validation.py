"""Saying what is wrong with a value."""

from typing import SupportsIndex

from pydantic import ValidationError

from workbench.core.errors import RequestError


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The path and the reason of pydantic's first complaint."""
    problem = error.errors()[0]
    path = ""
    for step in problem["loc"]:
        if isinstance(step, int):
            path += f"[{step}]"
        elif "[" not in step and step != "str":  # Those name a branch of a union, not a field.
            path += f".{step}"
    reason = problem["msg"].removeprefix("Value error, ")
    return path.lstrip("."), reason[0].lower() + reason[1:]


def require_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> None:
    """Refuse an argument that is no whole number within the bounds."""
    if isinstance(value, SupportsIndex):
        number = value.__index__()
        if number >= least and (most is None or number <= most):
            return
    bounds = f"at least {least}"
    if most is not None:
        bounds = f"from {least} to {most:,}"
    raise RequestError(f"{name} is {value!r}. It should be a whole number, {bounds}.")
