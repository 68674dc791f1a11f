"""Whether a finished call names a real tool, and its arguments fit that tool's schema."""

import json
from collections.abc import Mapping
from typing import Any

from workbench.core.finding import Finding, Stage
from workbench.core.text import suggestion
from workbench.protocol.response import Function


def _reject(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def json_problem(arguments: str) -> str | None:
    try:
        value = json.loads(arguments, parse_constant=_reject)
    except (ValueError, RecursionError) as error:
        return f"are not valid JSON ({error})"
    return None if isinstance(value, dict) else f"are a JSON {type(value).__name__}, not an object"


def check_call(
    function: Function,
    schemas: Mapping[str, Any] | None,
    offset: int | None,
    stage: Stage = "parser",
) -> Finding | None:
    """`schemas` is None when the tools aren't known."""
    if schemas is not None and function.name not in schemas:
        hint = suggestion(function.name, list(schemas)) if schemas else "The request has none."
        text = f"The model called {function.name[:80]!r}, which is not among the tools. {hint}"
        return Finding("unknown-tool", "error", text, stage, offset=offset)
    schema = (schemas or {}).get(function.name)
    problem = json_problem(function.arguments) or schema_problem(
        json.loads(function.arguments), schema
    )
    if problem is None:
        return None
    text = f"The arguments of {function.name[:80]} {problem}. Constrain the output with tool_choice, or retry."
    return Finding("invalid-arguments", "error", text, stage, offset=offset)


def schema_problem(arguments: Any, schema: Any) -> str | None:
    if not schema:
        return None
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    try:
        # An empty registry, so that a `$ref` to a URL is never fetched.
        validator = validators.validator_for(schema, Draft202012Validator)(
            schema, registry=Registry()
        )
        error = exceptions.best_match(validator.iter_errors(arguments))
    except Exception:  # The schema itself is faulty, which says nothing about the model's call.
        return None
    return error and f"fail its schema at {error.json_path}: {error.message[:200]}"
