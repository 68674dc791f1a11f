"""Which format a template writes."""

import tomllib
from functools import lru_cache

from workbench.core.finding import Finding
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.formats.load import FormatLike, load_format, shipped, write_format
from workbench.parsing.formats.spec import Format
from workbench.protocol.request import ChatRequest
from workbench.templates.capabilities import probe
from workbench.templates.render import Prompt
from workbench.templates.template import Template


def format_for(
    request: ChatRequest, template: Template, named: FormatLike | None
) -> tuple[Format, list[Finding]]:
    """The format in which to read the answer to a request, and a finding if that is a guess."""
    given = load_format(named) if named is not None else format_of_code(template)
    if given is not None:
        return given, []
    program = template.program(tools=bool(request.tools))
    may_call = bool(request.tools) and request.tool_choice != "none"
    examined = examine(program)
    spec = examined.format or shipped()["think"]
    if not may_call:
        return _without_unmarked_calls(spec), []
    if examined.is_mentioned:
        text = (
            f"The template writes no calls, but it spells out the markers of {spec.name}, "
            "so that format is used."
        )
        return spec, [Finding("detected-format", "info", text, "parser")]
    # If the model is never told of the tools, that is the finding, and a template check's.
    if examined.reads_calls or not probe(program).tools:
        return spec, []
    cause = "The template writes no calls, so it can't show their format"
    if examined.writes_calls:
        cause = "No format reads back this template's calls, as lint explains"
    text = f"{cause}. They will stay in content, unless you name a format."
    return spec, [Finding("no-format", "warning", text, "parser")]


def format_of_code(template: Template) -> Format | None:
    """The format that mistral-common's models all write, if that code renders for this one."""
    if template.code is not None and template.code.is_mistral:
        return shipped()["mistral"]
    return None


@lru_cache(maxsize=128)
def _without_unmarked_calls(spec: Format) -> Format:
    """The format for an answer that may hold no calls: JSON in it must not be taken for one."""
    start = spec.states[spec.start]
    # Besides "*", the first state peeks for a character that begins a call, such as "{".
    if len(start.peek) <= 1 and not any(move.unproved for move in start.on.values()):
        return spec
    if spec.name in shipped():
        return shipped()["think"]
    data = tomllib.loads(spec.source)
    del data["calls"]
    return write_format({"content": {}, **data})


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
