"""Whether an answer has the form that the request's `response_format` demands."""

import json

from workbench.core.codes import Blame
from workbench.core.finding import Severity
from workbench.core.text import quote
from workbench.parsing.arguments import NotChecked, schema_problem
from workbench.parsing.served.early_stop import suspected_stop
from workbench.parsing.served.received import Received
from workbench.parsing.served.symptom import Symptom

STRUCTURE = "response_format"
"""The subject of these symptoms."""

_NOT_ENFORCED = (
    "No model can leave a grammar, so it is not enforced. Check that no gateway drops "
    "response_format, and that the server supports it."
)


def check_response_format(answer: Received) -> Symptom | None:
    """The symptom of a finished answer that is no JSON, or does not fit its schema."""
    request = answer.context.request
    wanted = request.response_format if request else None
    if wanted is None or wanted.type not in ("json_object", "json_schema"):
        return None
    text = answer.content.strip()
    if not text or answer.is_cut or answer.stream.is_excerpt:
        return None
    if answer.message.tool_calls or answer.prefill:
        return None
    described = wanted.json_schema or {}
    severity: Severity = "error"
    causes = _NOT_ENFORCED
    try:
        value = json.loads(text)
        problem = schema_problem(value, described.get("schema", {"type": "object"}))
    except NotChecked:
        return None
    except (ValueError, RecursionError):
        seen = f"the answer is no JSON: {quote(text)}."
        if text.startswith(("{", "[")) and (stop := suspected_stop(answer)):
            seen = f"The JSON of the answer is not whole: {quote(text)}."
            return _symptom("early-stop", "error", seen, stop.causes, stop.blame)
    else:
        if problem is None:
            return None
        seen = f"the answer's values {problem}."
        if wanted.type == "json_schema" and not described.get("strict"):
            severity = "warning"
            causes += " Some enforce a schema only with strict set to true."
    if wanted.type == "json_object":
        causes += ' llama.cpp needs "schema": {"type": "object"} beside the type.'
    seen = f"response_format is {wanted.type}, but {seen}"
    return _symptom("ignored-field", severity, seen, causes, "server")


def _symptom(code: str, severity: Severity, seen: str, causes: str, blame: Blame | None) -> Symptom:
    return Symptom(code, severity, seen, causes, "ending", STRUCTURE, blame, is_settled=True)
