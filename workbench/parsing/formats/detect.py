"""Which format a template writes."""

import json

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.parsing.formats.load import FormatLike, load_format, shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.stream_parser import StreamParser
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import Message, assemble
from workbench.templates.capabilities import probe
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.program import Program
from workbench.templates.masks import frame_of
from workbench.templates.prober import TOOL, stand_in_tokens
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template

_TRIAL_NAME = "get_tide"
_TRIAL_ARGUMENTS = {"port": "Brest", "days": 2}


def format_for(
    request: ChatRequest, template: Template, named: FormatLike | None
) -> tuple[Format, list[Finding]]:
    """The format in which to read the answer to a request, and a finding if that is a guess."""
    if named is not None:
        return load_format(named), []
    program = template.program(tools=bool(request.tools))
    may_call = bool(request.tools) and request.tool_choice != "none"
    exact = round_trip_format(program)
    spec = exact or mentioned_format(program)

    if spec is None:
        # If the model is never told of the tools, that is the finding, and a template check's.
        if may_call and probe(program).tools:
            text = (
                "No shipped format reads this template's calls, so they will stay in content. "
                "Give a format of your own."
            )
            return shipped()["think"], [Finding("no-format", "warning", text, "parser")]
        return shipped()["think"], []

    # Besides "*", the first state peeks for a character that begins a call, such as "{".
    has_unmarked_calls = len(spec.states[spec.start].peek) > 1
    if has_unmarked_calls and not may_call:
        # An answer in JSON must not be taken for a call that nobody asked for.
        return shipped()["think"], []
    if may_call and exact is None:
        text = (
            f"The template writes no calls, but it spells out the markers of {spec.name}, "
            "so that format is used."
        )
        return spec, [Finding("detected-format", "info", text, "parser")]
    return spec, []


@program_cache
def round_trip_format(program: Program) -> Format | None:
    """The format that reads the template's own rendering of a call back into that call."""
    if not probe(program).tool_calls:
        return None
    function = {"name": _TRIAL_NAME, "arguments": _TRIAL_ARGUMENTS}
    call = {"id": "call_0", "type": "function", "function": function}
    message = {"role": "assistant", "content": "", "tool_calls": [call]}
    text = completion_of(program, message, [TOOL]) or ""
    for spec in shipped().values():
        # A recorded parse would check the call's schema, and importing jsonschema can take seconds.
        parser = StreamParser(spec, tools=[TOOL])
        if _is_trial_call(assemble([*parser.feed(text), *parser.finish()])):
            return spec
    return None


def _is_trial_call(message: Message) -> bool:
    """Whether a message holds the call that was rendered, and nothing else."""
    if len(message.tool_calls) != 1 or (message.content or "").strip():
        return False
    function = message.tool_calls[0].function
    try:
        arguments = json.loads(function.arguments)
    except ValueError:
        return False
    return function.name == _TRIAL_NAME and arguments == _TRIAL_ARGUMENTS


def completion_of(program: Program, message: Json, tools: list[Json]) -> str | None:
    """What the model would write for a message, by the template, without the stop token."""
    special_tokens = stand_in_tokens(program)
    request = {
        "messages": [{"role": "user", "content": "Go on."}, message],
        "add_generation_prompt": False,
        "tools": tools,
    }
    prompt = render(request, Template(program.source, special_tokens=special_tokens))
    if not prompt.assistant_spans:
        return None
    start, end = prompt.assistant_spans[0]
    text = prompt.text[start:end].rstrip()
    frame = frame_of(program)
    if prompt.mask_method == "generation tags":
        text = text.removeprefix(frame.header)
    for ending in (special_tokens["eos_token"], frame.terminator, frame.ending):
        text = text.removesuffix(ending)
    return text


@program_cache
def mentioned_format(program: Program) -> Format | None:
    """The format whose markers a template spells out, if it describes calls but writes none."""
    best = None
    most_markers = 0
    for spec in shipped().values():
        markers = [text for name, text in spec.markers.items() if name not in spec.think_markers]
        if len(markers) > most_markers and all(text in program.literals for text in markers):
            best = spec
            most_markers = len(markers)
    if best is None or probe(program).tool_calls:
        return None
    return best


def thinking_of(prompt: Prompt, request: ChatRequest, spec: Format) -> bool | None:
    """Whether the answer starts inside a think block, or None if nothing says.

    It does if the prompt's tail leaves a block open. It does not if the tail closes one, or if the
    request turns thinking off.
    """
    if spec.thinking is None:
        return None
    tail_start = _tail_start(prompt)
    opened = prompt.text.rfind(spec.spellings[spec.thinking.open], tail_start)
    closed = prompt.text.rfind(spec.spellings[spec.thinking.close], tail_start)
    if opened != closed:
        return opened > closed
    options = request.chat_template_kwargs or {}
    switches = [options.get("thinking"), options.get("enable_thinking")]
    is_set = any(switch is not None for switch in switches)
    if is_set and not any(switches):
        return False
    return None


def _tail_start(prompt: Prompt) -> int:
    """Where the request's text ends in the prompt. A message being continued is in the tail."""
    spans = [span for span in prompt.spans if span.path]
    if prompt.continued:
        spans = [span for span in spans if span.message != len(prompt.roles) - 1]
    return max((span.end for span in spans), default=0)
