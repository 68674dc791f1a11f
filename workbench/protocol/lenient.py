"""Requests to other people's servers, which may accept what our own endpoint refuses."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.core.validation import first_problem
from workbench.core.values import Json
from workbench.protocol.dialects import named_dialect, request_dialect
from workbench.protocol.read import conversion_notice
from workbench.protocol.request import ChatRequest

_ANY_MESSAGES = [{"role": "user", "content": ""}]


def read_foreign(body: Any, protocol: str | None = None) -> tuple[Any, list[Finding]]:
    """The body without the settings that `ChatRequest` refuses, and a note on each.

    >>> usable, (note,) = read_foreign({"messages": [], "top_p": 0, "seed": 7})
    >>> usable, note.path
    ({'messages': [], 'seed': 7}, 'top_p')

    Its messages stay as they are, and so does anything that is no object. A body in another
    protocol that has such a setting comes back as its `Conversion`, without it.
    """
    if not isinstance(body, dict):
        return body, []
    dialect, evidence = request_dialect(body)
    if protocol is not None:
        dialect, evidence = named_dialect(protocol), None
    try:
        conversion = dialect.convert_request(body)
    except RequestError:
        return body, []
    if conversion is None:
        return _without_refused(body)
    usable, notes = _without_refused(conversion.converted)
    if not notes:
        return body, []
    findings = [conversion_notice(dialect, evidence, conversion.left_out), *conversion.findings]
    conversion = replace(conversion, converted=usable, findings=findings)
    return conversion, list(map(conversion.as_sent, notes))


def _without_refused(body: Json) -> tuple[Json, list[Finding]]:
    usable = dict(body)
    notes = []
    while (refusal := _first_refusal(usable)) is not None:
        key, reason = refusal
        value = usable.pop(key)
        outcome = "The trace does without it"
        if key == "tool_choice" and (mode := _allowed_tools_mode(value)):
            usable[key] = mode
            outcome = f"The trace takes it as {mode!r}"
        message = (
            f"{key} is {_shown(value)}, which the workbench's own endpoint would refuse: {reason}. "
            f"{outcome}. The server got it as it was sent."
        )
        notes.append(Finding("unread-field", "info", message, "request", path=key))
    return usable, notes


def _first_refusal(body: Json) -> tuple[str, str] | None:
    """The key of a setting that does not pass, and why."""
    try:
        ChatRequest.model_validate({**body, "messages": _ANY_MESSAGES})
    except RequestError as error:
        return "tools", str(error).rstrip(".")
    except ValidationError as error:
        place = error.errors()[0]["loc"]
        _, reason = first_problem(error)
        # A rule about two fields has no place, and its reason begins with the first one's name.
        key = str(place[0]) if place else reason.split()[0]
        if key in body:
            return key, reason
    return None


def _allowed_tools_mode(tool_choice: object) -> str | None:
    """What `tool_choice` demands, if it is in a form that has a plain word for it."""
    if not isinstance(tool_choice, dict) or tool_choice.get("type") != "allowed_tools":
        return None
    settings = tool_choice.get("allowed_tools", tool_choice)
    if isinstance(settings, dict) and settings.get("mode") == "required":
        return "required"
    return "auto"


def _shown(value: object) -> str:
    if isinstance(value, dict) and isinstance(value.get("type"), str):
        return f"of type {quote(value['type'])}"
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, dict | list):
        return f"a {type(value).__name__}"
    return str(value)[:60]
