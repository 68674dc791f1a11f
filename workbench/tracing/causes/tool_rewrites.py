"""A request's tools as a server may have rewritten them before its template got them."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from workbench.core.values import Json

_USUAL_KEYS = ("name", "description", "parameters")
_MOST_BRACES = 200  # How many objects may begin between a tool's own brace and its name.


def rewritten_tools(tools: list[Json], prompt_text: str) -> Iterator[list[Json]]:
    """Each candidate. The first is read back from the prompt, if that has the tools as JSON."""
    yield [_read_back(tool, prompt_text) for tool in tools]
    for rewrite in _REWRITES:
        yield [_with_function(tool, rewrite) for tool in tools]
    yield json.loads(json.dumps(tools, sort_keys=True))


def _with_function(tool: Json, rewrite: Callable[[Json], Json]) -> Json:
    function = tool.get("function")
    return {**tool, "function": rewrite(function)} if isinstance(function, dict) else tool


def _usual_keys_only(function: Json) -> Json:
    return {key: value for key, value in function.items() if key in _USUAL_KEYS}


def _in_usual_order(function: Json) -> Json:
    return {key: function[key] for key in _USUAL_KEYS if key in function} | function


def _with_nulls(function: Json) -> Json:
    return dict.fromkeys(_USUAL_KEYS) | function


def _with_empty_values(function: Json) -> Json:
    return {"name": "", "description": "", "parameters": {}} | function


def _with_strict(function: Json) -> Json:
    return function | {"strict": function.get("strict", False)}


_REWRITES = (_usual_keys_only, _in_usual_order, _with_nulls, _with_empty_values, _with_strict)


def _read_back(tool: Json, text: str) -> Json:
    """The tool as the text has it, or else as it was."""
    function = tool.get("function")
    if not isinstance(function, dict):
        return tool
    name = function.get("name")
    naming = re.search(rf'"name":\s*{re.escape(json.dumps(name, ensure_ascii=False))}', text)
    if naming is None:
        return tool
    enclosing = _enclosing_objects(text, naming.start())
    written = next(enclosing, {})
    if written.get("name") != name or "arguments" in written:  # The latter is a call.
        return tool
    wrapper = next(enclosing, {})
    return wrapper if wrapper.get("function") == written else {**tool, "function": written}


def _enclosing_objects(text: str, offset: int) -> Iterator[Json]:
    """The JSON objects in the text that hold this offset, innermost first."""
    decoder = json.JSONDecoder()
    start = offset
    for _ in range(_MOST_BRACES):
        start = text.rfind("{", 0, start)
        if start < 0:
            return
        with suppress(ValueError, RecursionError):
            value, end = decoder.raw_decode(text, start)
            if end > offset:
                yield value
