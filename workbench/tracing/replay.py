"""A saved trace's model and template, and a request with some of its fields changed."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.text import count, quote
from workbench.core.values import Json, private_copy
from workbench.protocol.read import RequestLike, as_request
from workbench.protocol.request import ChatRequest
from workbench.templates.template import Template
from workbench.tracing.trace import Trace

_STEP = re.compile(r"\[(-?\d{1,9})\]|(?:^|\.)([^.\[\]]+)")


def model_of(trace: Trace, url: str | None) -> str | None:
    """The model on which to replay a trace, or with a `url` its reference.

    A file may come from anyone, so the server that it names is never asked unbidden.
    """
    if trace.upstream is None:
        return trace.model or None
    if url is None:
        raise WorkbenchError(
            f"This trace was answered by {trace.upstream}. To replay it there, give that as the "
            "URL. To run it here, give a model."
        )
    return trace.server.reference if trace.server else None


def template_of(trace: Trace) -> Template | None:
    """The template with which a trace was made, if that was not its model's own."""
    model = trace.model
    if trace.upstream is not None:
        model = (trace.server and trace.server.reference) or ""
    prompt = trace.prompt
    if not model or prompt is None or prompt.template_name == model:
        return None
    return Template(prompt.template_source, name=prompt.template_name)


def parse_setting(setting: str) -> tuple[str, object]:
    """The path and the value of `--set`. A value that is no JSON is text.

    >>> parse_setting("temperature=0"), parse_setting("messages[0].content=Hi")
    (('temperature', 0), ('messages[0].content', 'Hi'))
    """
    path, equals, text = setting.partition("=")
    if not equals:
        raise WorkbenchError(f"--set takes KEY=VALUE, such as temperature=0, not {quote(path)}.")
    with suppress(ValueError, RecursionError):
        return path.strip(), json.loads(text, parse_constant=str)
    if text.lstrip().startswith(("{", '["', "[{")):
        raise WorkbenchError(
            f"--set {path}: the value begins as JSON, but is none. Quote it for the shell, "
            "or write it as a JSON string if it is text."
        )
    return path.strip(), text


def with_changes(request: RequestLike, changes: Mapping[str, object]) -> Json:
    """A copy of the request with a new value at each path. None removes what is there.

    >>> request = {"messages": [{"role": "user", "content": "Hi"}], "seed": 1}
    >>> with_changes(request, {"messages[-1].content": "Ahoy", "seed": None, "a.b": 2})
    {'messages': [{'role': 'user', 'content': 'Ahoy'}], 'a': {'b': 2}}
    """
    if not isinstance(changes, Mapping):
        raise WorkbenchError("set should be a dict of paths, such as {'temperature': 0}.")
    if isinstance(request, ChatRequest) or not isinstance(request, Mapping):
        request = as_request(request).model_dump()
    changed: Json = private_copy(dict(request))
    for path, value in changes.items():
        _set(changed, str(path), value)
    return changed


def _steps(path: str) -> list[str | int]:
    found = list(_STEP.finditer(path))
    if not found or "".join(step[0] for step in found) != path:
        raise RequestError(f"{quote(path)} is no path. Write one such as messages[0].content.")
    return [int(step[1]) if step[1] else step[2] for step in found]


def _set(request: Json, path: str, value: object) -> None:
    *parents, last = _steps(path)
    owner: Any = request
    for step in parents:
        step = _checked(owner, step, path, may_append=False)
        if isinstance(owner, dict) and owner.get(step) is None:
            if value is None:
                return
            owner[step] = {}
        owner = owner[step]
    last = _checked(owner, last, path, may_append=value is not None)
    if value is None:
        with suppress(KeyError):
            del owner[last]
    elif isinstance(owner, list) and last == len(owner):
        owner.append(value)
    else:
        owner[last] = value


def _checked(owner: object, step: str | int, path: str, *, may_append: bool) -> str | int:
    """The step, if it leads somewhere in `owner`. In a list, `.0` does as well as `[0]`."""
    if isinstance(owner, dict) and isinstance(step, str):
        return step
    if isinstance(owner, list) and re.fullmatch(r"-?\d{1,9}", str(step)):
        if -len(owner) <= int(step) < len(owner) + may_append:
            return int(step)
        reason = f"the list has {count(len(owner), 'item')}, counted from 0"
    elif isinstance(owner, list):
        reason = f"what comes before {step!r} is a list, which takes an index such as [0]"
    else:
        kind = "list" if isinstance(step, int) else "object"
        reason = f"what comes before {step!r} is no {kind}"
    raise RequestError(f"Cannot set {path}: {reason}.", path=path)
