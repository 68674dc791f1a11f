"""What a template can express."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from workbench.core.record import Record
from workbench.templates.engine.program import Program
from workbench.templates.prober import SHORT_ID, TOOL, Form, Prober, shows


@dataclass(frozen=True)
class Capabilities(Record):
    """`content` lists the forms that work for each role, and `arguments` those that work in a call.

    `call_ids` is "nine characters" where others are refused, and "name" where the id is written in place of the
    function's name. `media` maps a modality to the part type that gets a placeholder.
    """

    view = "Capabilities"

    system_role: bool
    developer_role: bool
    tools: bool
    tool_calls: bool
    parallel_calls: bool
    tool_results: bool
    arguments: list[Literal["object", "string"]]
    call_ids: Literal["any", "nine characters", "name"]
    content: dict[str, list[Form]]
    needs_content: bool
    needs_tool_list: bool
    needs_tool_details: bool
    needs_result_name: bool
    reasoning: bool
    reasoning_switches: list[str]
    media: dict[str, str]
    extra_variables: list[str]
    generation_tags: bool

    @property
    def images(self) -> bool:
        return "image" in self.media


@lru_cache(maxsize=128)
def probe(program: Program) -> Capabilities:
    prober = Prober(program)
    two_calls = prober.with_call(prober.argument_form, SHORT_ID, SHORT_ID[::-1])
    return Capabilities(
        system_role=bool(prober.forms("system")),
        # ChatML prints any role, but a model knows only those that its template names.
        developer_role="developer" in program.source and bool(prober.forms("developer")),
        tools=shows(prober.render([prober.say("user")], [TOOL], prompt=True), "tools[0]"),
        tool_calls=bool(prober.arguments),
        parallel_calls=shows(two_calls, "messages[1].tool_calls[1]"),
        tool_results=bool(prober.forms("tool")),
        arguments=prober.arguments,
        call_ids=prober.call_ids(),
        content={
            role: prober.forms(role)
            for role in ("system", "developer", "user", "assistant", "tool")
        },
        needs_content=prober.needs_content(),
        needs_tool_list=prober.needs_tool_list(),
        needs_tool_details=prober.needs_tool_details(),
        needs_result_name=prober.needs_result_name(),
        reasoning=prober.reasoning(),
        reasoning_switches=prober.switches(),
        media={
            modality: kind
            for modality in ("image", "audio", "video")
            if (kind := prober.part_type(modality))
        },
        extra_variables=prober.extra_variables,
        generation_tags=program.has_generation_tags,
    )
