"""A template's faults, found on a built-in set of conversations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from workbench.core.errors import RenderError, RenderLimitError, TemplateRefusal, WorkbenchError
from workbench.core.finding import Finding, worst_first
from workbench.core.record import Record
from workbench.core.values import Json
from workbench.protocol.read import as_request
from workbench.templates.capabilities import Capabilities, probe
from workbench.templates.engine.program import Program, compiled
from workbench.templates.prober import SHORT_ID, TOOL, Prober, stand_in_tokens
from workbench.templates.render import PromptBuilder
from workbench.templates.template import Template, TemplateLike, as_template

_PLAIN: Json = {"messages": [{"role": "user", "content": "Hello."}]}


@dataclass(frozen=True)
class Lint(Record):
    """`capabilities` is None for a template that can't render a plain chat."""

    view = "Lint"

    template: str
    findings: list[Finding]
    capabilities: Capabilities | None


def report(template: Template) -> Lint:
    found = lint(template)
    is_broken = any(each.severity == "error" for each in found)
    return Lint(template.name, found, None if is_broken else template.capabilities)


def lint(template: TemplateLike) -> list[Finding]:
    """Each finding has its line, and a `request` that shows it when rendered with `adapt=False`.

    Only a template that can't render a plain chat gives an error: the rest depend on what you send.
    """
    template = as_template(template)
    found: dict[tuple[Any, ...], Finding] = {}
    for name, source in template.sources.items():
        try:
            program = compiled(source)
            single = Template(
                source, special_tokens=template.special_tokens, stop_tokens=template.stop_tokens
            )
            has_own_tool_template = name == "default" and "tool_use" in template.sources
            for finding in _lint(single, program, with_tools=not has_own_tool_template):
                found.setdefault((name, *_cause(finding)), _named(finding, name))
        except RenderError as error:
            finding = Finding.from_error(error, "template")
            found[name, "broken"] = _named(replace(finding, request=_PLAIN), name)
    return worst_first(found.values())


def _named(finding: Finding, name: str) -> Finding:
    return (
        finding
        if name == "default"
        else replace(finding, message=f"In the {name} template: {finding.message}")
    )


def _cause(finding: Finding) -> tuple[Any, ...]:
    if finding.code in ("dropped-message", "dropped-field"):
        return finding.code, finding.message.split("]")[-1]
    return (finding.code,) if finding.code == "renderer-dependent" else (finding.code, finding.line)


def _lint(template: Template, program: Program, *, with_tools: bool) -> Iterator[Finding]:
    tokens = {
        name: text for name, text in stand_in_tokens(program).items() if name in program.variables
    }
    extras: Json = {}
    if missing := {
        name: text for name, text in sorted(tokens.items()) if name not in template.special_tokens
    }:
        extras["chat_template_kwargs"] = missing
    for index, (title, chat) in enumerate(
        _conversations(Prober(program), probe(program), with_tools)
    ):
        request = {**extras, **chat}
        try:
            findings = PromptBuilder(as_request(request), template, adapt=False).findings
        except RenderLimitError:
            raise  # The other conversations must not each wait out the limit.
        except WorkbenchError as error:
            findings = [_failure(error, is_plain=index == 0)]
            if index == 0 and Prober(program).forms(
                "user"
            ):  # It was written for requests with tools.
                extras["tools"] = []
                findings = [_failure(error, is_plain=False)]
            elif index == 0:
                yield replace(findings[0], request=request)
                return
        if index == 0 and "messages" not in program.source:
            text = "This never reads `messages`, so it is no chat template. Check that it is the right file."
            yield Finding(
                "dropped-message", "error", text, line=1, path="messages[0]", request=request
            )
            return
        for finding in findings:
            severity = "warning" if finding.severity == "error" else finding.severity
            yield replace(
                finding,
                severity=severity,
                message=f"With {title}: {finding.message}",
                request=request,
            )


def _failure(error: WorkbenchError, *, is_plain: bool) -> Finding:
    finding = Finding.from_error(error, "template")
    return (
        replace(finding, severity="info")
        if isinstance(error, TemplateRefusal) and not is_plain
        else finding
    )


def _conversations(
    prober: Prober, can: Capabilities, with_tools: bool
) -> Iterator[tuple[str, Json]]:
    """Each changes one thing, and spells the rest as the template likes it, so that one cause gives one finding."""
    say = prober.say
    user, assistant = say("user"), say("assistant")
    training = {"add_generation_prompt": False}
    yield "a plain chat", {"messages": [user]}
    yield "a second turn", {"messages": [user, assistant, user]}
    yield "a training example", {"messages": [user, assistant], **training}
    yield "a system message", {"messages": [say("system"), user]}
    if can.system_role:
        yield "a later system message", {"messages": [user, assistant, say("system"), user]}
    yield "a developer message", {"messages": [{**say("system"), "role": "developer"}, user]}
    yield "content as a string", {"messages": [say("user", "string")]}
    yield "content as a list of parts", {"messages": [say("user", "parts")]}
    if can.reasoning:
        thinking = say("assistant", reasoning_content="Let me think.")
        yield "reasoning in an earlier turn", {"messages": [user, thinking, user]}
    if can.images:
        image = {"type": can.media["image"]}
        parts = [{"type": "text", "text": "Old:"}, image, {"type": "text", "text": "New:"}, image]
        yield "text between images", {"messages": [{"role": "user", "content": parts}]}
    if with_tools:
        tool = {
            **TOOL,
            "function": {
                **TOOL["function"],
                "description": "Get the tide (潮, marée) if depth < 5.",
            },
        }
        yield "a tool", {"messages": [user], "tools": [tool]}
        if can.tool_calls:
            yield from _calling(prober, can)


def _calling(prober: Prober, can: Capabilities) -> Iterator[tuple[str, Json]]:
    user, form = prober.say("user"), prober.argument_form
    first, second = (
        ("functions.get_tide:0", "functions.get_tide:1")
        if can.call_ids == "name"
        else (SHORT_ID, SHORT_ID[::-1])
    )
    result = prober.say("tool", tool_call_id=first, name="get_tide")
    call = prober.calling(form, first)
    chats = {
        "a call and its result": [user, call, result],
        "arguments as JSON text, as OpenAI's clients send them": [
            user,
            prober.calling("string", first),
            result,
        ],
        "arguments as an object": [user, prober.calling("object", first), result],
        "null content beside a call": [user, prober.calling(form, first, content=False), result],
        "text beside a call": [
            user,
            {**call, "content": prober.say("assistant")["content"]},
            result,
        ],
        "two calls in one message": [user, prober.calling(form, first, second), result],
    }
    for title, messages in chats.items():
        yield title, {"messages": messages, **({"tools": [TOOL]} if can.tools else {})}
