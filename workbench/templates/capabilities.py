"""What a template can express."""

from dataclasses import dataclass
from typing import Annotated

from workbench.core.errors import RenderLimitError
from workbench.core.record import UNLESS_EMPTY, Record
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.program import Program
from workbench.templates.prober import FORMS, ArgumentForm, CallIds, Form, Prober

_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True)
class Capabilities(Record):
    """What a template writes and what it needs, as found by rendering small chats.

    `content` lists the forms that work for each role, and `arguments` those that work in a call.
    `call_ids` is "nine characters" where others are refused, and "name" where the id is written in
    place of the function's name. `media` maps a modality to the part type that gets a placeholder.
    `needs_flat_tools` says that it reads `tool.name` for OpenAI's `tool.function.name`, and
    `needs_reasoning_key` that it reads only `reasoning`, a key that transformers never fills.
    """

    view = "Capabilities"

    system_role: bool
    developer_role: bool
    tools: bool
    tool_calls: bool
    parallel_calls: bool
    tool_results: bool
    arguments: list[ArgumentForm]
    call_ids: CallIds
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
    needs_flat_tools: Annotated[bool, UNLESS_EMPTY] = False
    needs_reasoning_key: Annotated[bool, UNLESS_EMPTY] = False

    @property
    def images(self) -> bool:
        """Whether the template writes a placeholder for an image."""
        return "image" in self.media


@program_cache
def probe(program: Program) -> Capabilities:
    """A program's capabilities. The record is shared, so users must be given a copy."""
    prober = Prober(program)
    return Capabilities(
        system_role=bool(prober.forms("system")),
        # ChatML prints any role, but a model knows only those that its template names.
        developer_role="developer" in program.source and bool(prober.forms("developer")),
        tools=prober.writes_tools(),
        tool_calls=bool(prober.argument_forms),
        parallel_calls=prober.writes_parallel_calls(),
        tool_results=bool(prober.forms("tool")),
        arguments=prober.argument_forms,
        call_ids=prober.call_ids(),
        content={role: prober.forms(role) for role in _ROLES},
        needs_content=prober.needs_content(),
        needs_tool_list=prober.needs_tool_list(),
        needs_tool_details=prober.needs_tool_details(),
        needs_result_name=prober.needs_result_name(),
        reasoning=prober.reasoning_field is not None,
        reasoning_switches=prober.reasoning_switches(),
        media=prober.media_types(),
        extra_variables=prober.extra_variables,
        generation_tags=program.has_generation_tags,
        needs_flat_tools=prober.needs_flat_tools,
        needs_reasoning_key=prober.reasoning_field == "reasoning",
    )


@program_cache
def renders_plain_chat(program: Program) -> bool:
    """Whether the template gets through one user message, in either form of content."""
    prober = Prober(program)
    try:
        return any(prober.render([prober.message("user", form)]) for form in FORMS)
    except RenderLimitError:
        return False
