"""Which format an output, or a template, uses."""

import json
from functools import cache, lru_cache
from typing import Any

from workbench.core.finding import Finding
from workbench.parsing.formats.load import FormatLike, load_format, shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.recorder import Parse, RecordingParser
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import Message
from workbench.templates.capabilities import probe
from workbench.templates.engine.program import Program
from workbench.templates.masks import frame_of
from workbench.templates.prober import TOOL, stand_in_tokens
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template

_SAMPLE_CHARS = 50_000
_ARGUMENTS = {"port": "Brest", "days": 2}


def parse_text(text: str, spec: Format, thinking: bool | None, tools: Any = None) -> Parse:
    parser = RecordingParser(spec, thinking=thinking, tools=tools)
    parser.feed(text)
    return parser.record()


@cache
def call_openers() -> frozenset[str]:
    """The markers with which a call begins, in any shipped format."""
    specs = shipped().values()
    return frozenset(
        text
        for spec in specs
        for name, text in spec.markers.items()
        if spec.opens_call(name, spec.start)
    )


def detect_from_output(text: str, thinking: bool | None = None) -> Format:
    """The format that makes most of the output. On a tie, the simplest."""
    sample = (
        text if len(text) <= 2 * _SAMPLE_CHARS else text[:_SAMPLE_CHARS] + text[-_SAMPLE_CHARS:]
    )

    def score(spec: Format) -> tuple[int, ...]:
        parse = parse_text(sample, spec, thinking)
        chars = dict.fromkeys(("marker", "discarded"), 0)
        for segment in parse.segments:
            if segment.kind in chars:
                chars[segment.kind] += len(sample[segment.start : segment.end].strip())
        faults = sum(finding.severity != "info" for finding in parse.findings)
        return (
            chars["marker"] > 0,
            bool(parse.message.tool_calls),
            -faults,
            chars["marker"],
            -len(spec.states),
        )

    return max(sorted(shipped().values(), key=lambda spec: spec.name != "think"), key=score)


def completion_of(program: Program, message: dict[str, Any], tools: list[Any]) -> str | None:
    """What the model would have to write for this message, as the template renders it, without the stop token."""
    tokens = stand_in_tokens(program)
    request = {
        "messages": [{"role": "user", "content": "Go on."}, message],
        "add_generation_prompt": False,
    }
    prompt = render({**request, "tools": tools}, Template(program.source, special_tokens=tokens))
    if not prompt.assistant_spans:
        return None
    start, end = prompt.assistant_spans[0]
    text = prompt.text[start:end].rstrip()
    frame = frame_of(program)
    if prompt.mask_method == "generation tags":
        text = text.removeprefix(frame.header)
    for ending in (tokens["eos_token"], frame.terminator, frame.ending):
        text = text.removesuffix(ending)
    return text


@lru_cache(maxsize=64)
def round_trip_format(program: Program) -> Format | None:
    """The format that reads the template's own rendering of a call back into that call."""
    if not probe(program).tool_calls:
        return None
    call = {
        "id": "call_0",
        "type": "function",
        "function": {"name": "get_tide", "arguments": _ARGUMENTS},
    }
    text = (
        completion_of(program, {"role": "assistant", "content": "", "tool_calls": [call]}, [TOOL])
        or ""
    )
    fitting = [
        spec
        for spec in shipped().values()
        if _is_the_call(parse_text(text, spec, None, [TOOL]).message)
    ]
    return fitting[0] if fitting else None


def _is_the_call(message: Message) -> bool:
    try:
        calls = [
            (call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls
        ]
    except ValueError:
        return False
    return calls == [("get_tide", _ARGUMENTS)] and not (message.content or "").strip()


@lru_cache(maxsize=64)
def mentioned_format(program: Program) -> Format | None:
    """For a template that only describes calls to the model: the format whose markers it spells out."""

    def call_markers(spec: Format) -> list[str]:
        return [text for name, text in spec.markers.items() if name not in spec.think_markers]

    mentioned = [
        spec
        for spec in shipped().values()
        if all(text in program.literals for text in call_markers(spec))
    ]
    best = max(mentioned, key=lambda spec: len(call_markers(spec)))
    return best if call_markers(best) and not probe(program).tool_calls else None


def format_for(
    request: ChatRequest, template: Template, named: FormatLike | None
) -> tuple[Format, list[Finding]]:
    """The format in which to read the answer to a request, and a finding where that is a guess."""
    if named is not None:
        return load_format(named), []
    program, calls = (
        template.program(tools=bool(request.tools)),
        bool(request.tools) and request.tool_choice != "none",
    )
    exact = round_trip_format(program)
    spec = exact or mentioned_format(program)
    # Where a call has no marker, a JSON answer must not be taken for one that nobody asked for.
    if spec is not None and (calls or len(spec.states[spec.start].peek) <= 1):
        text = f"The template writes no calls, but it spells out the markers of {spec.name}, so that format is used."
        return spec, [
            Finding("detected-format", "info", text, "parser")
        ] if calls and not exact else []
    text = "No shipped format reads this template's calls, so they will stay in content. Give a format of your own."
    is_told = (
        calls and probe(program).tools
    )  # If the model never hears of the tools, that is the finding.
    return shipped()["think"], [Finding("no-format", "warning", text, "parser")] if is_told else []


def thinking_of(prompt: Prompt, request: ChatRequest, spec: Format) -> bool | None:
    """True when the prompt's tail leaves a think block open. False when it closes one, or thinking is turned off."""
    if spec.thinking is None:
        return None
    last = len(prompt.roles) - 1 if prompt.continued else None
    start = max(
        (span.end for span in prompt.spans if span.path and (last is None or span.message != last)),
        default=0,
    )
    opened, closed = (prompt.text.rfind(spec.spellings[name], start) for name in spec.think_markers)
    if opened != closed:
        return opened > closed
    switches = [
        (request.chat_template_kwargs or {}).get(name) for name in ("thinking", "enable_thinking")
    ]
    return False if any(switch is not None for switch in switches) and not any(switches) else None
