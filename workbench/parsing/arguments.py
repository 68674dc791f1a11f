"""Whether a finished call names a real tool, and its arguments fit that tool's schema."""

import json
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Stage
from workbench.core.text import escape_half_characters, suggestion
from workbench.core.values import Json
from workbench.core.worker import loading
from workbench.parsing.allowance import Allowance, OverLimit
from workbench.parsing.readers.base import Schemas
from workbench.protocol.response import Function

if TYPE_CHECKING:
    from jsonschema import ValidationError

_NAME_CHARS = 80
_MOST_SUGGESTIONS = 50  # Each compares a name with every tool's.
_CHARS_FOR_EACH_CALL = 64  # Starting a validation takes about as long as checking these.


class NotChecked(Exception):
    """Arguments could not be checked against a schema. The message says why."""


class CallChecker:
    """The checks of one answer's calls, which share one time limit.

    `schemas` is None when the tools are not known.
    """

    def __init__(self, schemas: Schemas | None, stage: Stage) -> None:
        self._schemas = schemas
        self._stage: Stage = stage
        self._allowance = Allowance()
        self._hints: dict[str, str] = {}

    def check(
        self, function: Function, *, offset: int | None = None, blame: Blame | None = None
    ) -> Finding | None:
        """The finding for what is wrong with a call. `blame` is who answers for its text."""
        schemas = self._schemas
        stage = self._stage
        name = function.name[:_NAME_CHARS]
        if schemas is not None and function.name not in schemas:
            hint = self._hint(name, schemas)
            text = f"The model called {name!r}, which is not among the tools. {hint}"
            return Finding(
                "unknown-tool", "error", text, stage, offset=offset, blame=blame, subject=name
            )

        problem = json_problem(function.arguments)
        if problem is None and schemas is not None:
            self._allowance.allow_for(len(function.arguments) + _CHARS_FOR_EACH_CALL)
            arguments = json.loads(function.arguments)
            try:
                problem = schema_problem(arguments, schemas[function.name], self._allowance)
            except NotChecked as reason:
                return unchecked(name, reason, stage, offset=offset)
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

    def _hint(self, name: str, schemas: Schemas) -> str:
        if not schemas:
            return "The request has none."
        if name not in self._hints and len(self._hints) < _MOST_SUGGESTIONS:
            self._hints[name] = escape_half_characters(suggestion(name, list(schemas)))
        return self._hints.get(name, "Check its name.")


def unchecked(
    name: str,
    reason: NotChecked,
    stage: Stage,
    *,
    offset: int | None = None,
    path: str | None = None,
) -> Finding:
    """The finding for a call whose arguments may or may not fit. It blames nobody."""
    text = f"The arguments of {name} were not checked: {reason}. Mend or simplify the schema."
    return Finding(
        "unchecked-arguments", "warning", text, stage, path=path, offset=offset, subject=name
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


def schema_problem(
    arguments: object, schema: Json | None, allowance: Allowance | None = None
) -> str | None:
    """How decoded arguments fail a schema, in words that follow "The arguments"; or None.

    Raises `NotChecked` if the schema is faulty, or takes more than the allowance.
    """
    if not schema:
        return None
    best_error = _import_validator()
    try:
        error = best_error(arguments, schema, allowance or Allowance())
    except OverLimit as limit:
        raise NotChecked(f"its schema {limit}") from limit
    except RecursionError as cause:
        reason = "its schema refers to itself without end, or the arguments are nested too deeply"
        raise NotChecked(reason) from cause
    except Exception as cause:  # The schema is faulty, which says nothing about the model's call.
        raise NotChecked(_schema_fault(cause)) from cause
    if error is None:
        return None
    problem = f"fail its schema at {error.json_path[:200]}: {error.message[:200]}"
    return escape_half_characters(problem)


@cache
def _import_validator() -> Callable[[object, Json, Allowance], "ValidationError | None"]:
    with loading():  # It can take seconds.
        from workbench.parsing.validator import best_error

    return best_error


def _schema_fault(cause: Exception) -> str:
    """What an exception of jsonschema's says about the schema."""
    from jsonschema.exceptions import UnknownType
    from referencing.exceptions import Unresolvable

    if isinstance(cause, Unresolvable):
        return f"its schema refers to {cause.ref!r:.200}, which is not in it. Nothing is fetched"
    if isinstance(cause, UnknownType):
        return f"its schema has the unknown type {cause.type!r:.80}"
    return f"its schema is faulty ({cause!r:.200})"


def _reject_constant(constant: str) -> None:
    """Refuse NaN and Infinity, which Python's reader would accept."""
    raise ValueError(f"{constant} is not JSON")
