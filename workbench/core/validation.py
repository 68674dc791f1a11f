"""pydantic's errors, as a place and a reason."""

from pydantic import ValidationError


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The path and the reason of pydantic's first complaint."""
    problem = error.errors()[0]
    # Steps such as "list[str]" name a branch of a union, not a field.
    steps = [step for step in problem["loc"] if isinstance(step, int) or ("[" not in step and step != "str")]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    reason = problem["msg"].removeprefix("Value error, ")
    return path, reason[0].lower() + reason[1:]
