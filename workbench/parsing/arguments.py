"""Whether a finished call names a real tool, and its arguments fit that tool's schema."""

import json
from typing import Any

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Stage
from workbench.core.text import suggestion
from workbench.core.values import Json
from workbench.parsing.readers.base import Schemas
from workbench.protocol.response import Function


def check_call(
    function: Function,
    schemas: Schemas | None,
    *,
    stage: Stage,
    offset: int | None = None,
    blame: Blame | None = None,
) -> Finding | None:
    """The finding for what is wrong with a call, if anything is.

    `schemas` is None when the tools are not known. `blame` is who answers for the call's text.
    """
    name = function.name[:80]
    if schemas is not None and function.name not in schemas:
        hint = "The request has none."
        if schemas:
            hint = suggestion(function.name, list(schemas))
        text = f"The model called {name!r}, which is not among the tools. {hint}"
        return Finding(
            "unknown-tool", "error", text, stage, offset=offset, blame=blame, subject=name
        )

    problem = json_problem(function.arguments)
    if problem is None and schemas is not None:
        problem = schema_problem(json.loads(function.arguments), schemas[function.name])
    if problem is None:
        return None
    return Finding(
        "invalid-arguments",
        "error",
        f"The arguments of {name} {problem}. Constrain the output with tool_choice, or retry.",
        stage,
        offset=offset,
        blame=blame,
        subject=f"{name}: {problem}",
    )


def json_problem(arguments: str) -> str | None:
    """Why the text is no JSON object, in words that follow "The arguments"; or None."""
    try:
        value = json.loads(arguments, parse_constant=_reject_constant)
    except (ValueError, RecursionError) as error:
        return f"are not valid JSON ({error})"
    if not isinstance(value, dict):
        return f"are a JSON {type(value).__name__}, not an object"
    return None


def schema_problem(arguments: Any, schema: Json | None) -> str | None:
    """How decoded arguments fail a schema, in words that follow "The arguments"; or None."""
    if not schema:
        return None
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    try:
        validator_class = validators.validator_for(schema, Draft202012Validator)
        # The registry is empty, so that a `$ref` to a URL is never fetched.
        validator = validator_class(schema, registry=Registry())
        error = exceptions.best_match(validator.iter_errors(arguments))
    except Exception:  # The schema itself is faulty, which says nothing about the model's call.
        return None
    if error is None:
        return None
    return f"fail its schema at {error.json_path}: {error.message[:200]}"


def _reject_constant(constant: str) -> None:
    """Refuse NaN and Infinity, which Python's reader would accept."""
    raise ValueError(f"{constant} is not JSON")
