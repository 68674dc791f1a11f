"""Saying what is wrong with a value."""

from typing import Any

from pydantic import ValidationError

from workbench.core.errors import RequestError


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The path and the reason of pydantic's first complaint."""
    problem = error.errors()[0]
    # Steps such as "list[str]" name a branch of a union, not a field.
    steps = [
        step
        for step in problem["loc"]
        if isinstance(step, int) or ("[" not in step and step != "str")
    ]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(
        "."
    )
    reason = problem["msg"].removeprefix("Value error, ")
    return path, reason[0].lower() + reason[1:]


def require_count(name: str, value: Any, *, least: int = 1, most: int | None = None) -> None:
    if not hasattr(value, "__index__") or value < least or (most is not None and value > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise RequestError(f"{name} is {value!r}. It should be a whole number, {bounds}.")
