"""A call for a template that writes none, and only spells out a format's markers."""

import json
from dataclasses import replace

from workbench.parsing.formats.inference.proof import read
from workbench.parsing.formats.inference.samples import Sample
from workbench.parsing.formats.spec import Format
from workbench.parsing.formats.syntax import fill
from workbench.protocol.response import Function, Message, ToolCall

_NAME = "get_tide"
_JSON = json.dumps({"port": "Brest"})
_SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}


def made_up_call(spec: Format, plain: Sample) -> Sample | None:
    """A plain answer's sample with a call in its place, or None if the format can't write one."""
    writing = spec.writing
    calls = spec.syntax.calls if spec.syntax else None
    if writing is None or calls is None:
        return None
    arguments = {
        "json": _JSON,
        "python": 'port="Brest"',
        "object": f"{{port:{calls.quote}Brest{calls.quote}}}",
        "parameters": fill(calls.parameter, key="port", value="Brest"),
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
