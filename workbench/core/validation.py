"""Saying what is wrong with a value."""

from typing import SupportsIndex

from pydantic import ValidationError

from workbench.core.errors import RequestError

_SWITCH_WORDS = {
    **dict.fromkeys(("on", "yes", "true", "1"), True),
    **dict.fromkeys(("off", "no", "false", "0"), False),
}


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


def as_switch(name: str, value: object) -> bool:
    """A bool, or a word for one, as a bool. To Python, the word "off" would be true."""
    is_on = _SWITCH_WORDS.get(str(value).lower())
    if is_on is None:
        raise RequestError(f"{name} is {value!r}. Use on or off, true or false, yes or no, 1 or 0.")
    return is_on
