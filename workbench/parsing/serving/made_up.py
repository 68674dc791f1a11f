"""A call for a template that writes none, and only spells out a format's markers."""

import json
from dataclasses import replace

from workbench.parsing.formats.inference.proof import read
from workbench.parsing.formats.inference.samples import Sample
from workbench.parsing.formats.spec import Format
from workbench.parsing.formats.syntax import fill
from workbench.protocol.response import Function, Message, ToolCall

_NAME = "get_tide"
_JSON = json.dumps({"days": 2, "port": "Brest"})
_SCHEMA = {
    "type": "object",
    "properties": {"days": {"type": "integer"}, "port": {"type": "string"}},
}
_PARAMETERS = (
    {"key": "days", "value": "2", "json": "2", "type": "integer", "is_string": "false"},
    {"key": "port", "value": "Brest", "json": '"Brest"', "type": "string", "is_string": "true"},
)


def made_up_call(spec: Format, plain: Sample) -> Sample | None:
    """A plain answer's sample with a call in its place, or None if the format can't write one."""
    writing = spec.writing
    calls = spec.syntax.calls if spec.syntax else None
    if writing is None or calls is None:
        return None
    parameters = [fill(calls.parameter, **slots) for slots in _PARAMETERS]
    arguments = {
        "json": _JSON,
        "python": 'days=2, port="Brest"',
        "object": f"{{days:2,port:{calls.quote}Brest{calls.quote}}}",
        "parameters": calls.between_parameters.join(parameters),
    }
    frame = calls if calls.opener_is_optional else writing  # This template knows the markers.
    begin = fill(writing.begin, name=_NAME, index="0")
    call = ToolCall(id="call_0", function=Function(name=_NAME, arguments=_JSON))
    sample = replace(
        plain,
        text=frame.before + begin + arguments[calls.style] + writing.end + frame.after,
        message=Message(tool_calls=[call]),
        tools=[{"type": "function", "function": {"name": _NAME, "parameters": _SCHEMA}}],
        thinking=None,
    )
    return sample if read(spec, sample).is_right else None
