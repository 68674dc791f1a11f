"""Questions put to a template by rendering small chats and reading their source maps."""

import json
import re
from functools import cached_property
from itertools import product
from typing import Literal

from workbench.core.errors import RenderLimitError, WorkbenchError
from workbench.core.values import Json
from workbench.templates.chat import Chat
from workbench.templates.engine.budget import SeriesBudget
from workbench.templates.engine.program import Program, Rendering

Form = Literal["string", "parts"]
"""How a message's content is given."""

ArgumentForm = Literal["object", "string"]
CallIds = Literal["any", "nine characters", "name"]

FORMS: tuple[Form, ...] = ("string", "parts")
SHORT_ID = "a1b2c3d4e"
OTHER_SHORT_ID = "e4d3c2b1a"
_LONG_ID = "call_0123456789abcdef"
TOOL: Json = {
    "type": "function",
    "function": {
        "name": "get_tide",
        "description": "Get the next high tide.",
        "parameters": {
            "type": "object",
            "properties": {"port": {"type": "string", "description": "The port's name."}},
            "required": ["port"],
        },
    },
}
_STANDARD_VARIABLES = {"messages", "tools", "documents", "add_generation_prompt"}
_SWITCH_NAME = re.compile("think|reason")
_SWITCH_VALUES = (True, False, "low", "high", 0, 512)


def stand_in_tokens(program: Program) -> dict[str, str]:
    """Values for the special tokens that a template reads, for when it has no model."""
    names = {name for name in program.variables if name.endswith("_token")}
    return {name: f"<|{name}|>" for name in {"bos_token", "eos_token", *names}}


def _shows(rendering: Rendering | None, path: str) -> bool:
    """Whether a field reached the prompt, other than inside a dump of content or of a part."""
    if rendering is None:
        return False
    for kind, dumped in rendering.run.notes:
        is_content = dumped.endswith("content") or ".content[" in dumped
        if kind in ("repr", "json") and is_content and path.startswith(dumped):
            return False
    return any(span.path and span.path.startswith(path) for span in rendering.spans)


def _text_path(index: int, form: Form) -> str:
    if form == "parts":
        return f"messages[{index}].content[0].text"
    return f"messages[{index}].content"


def _content(text: str, form: Form) -> str | list[Json]:
    if form == "parts":
        return [{"type": "text", "text": text}]
    return text


class Prober:
    """Builds messages as one template likes them, and tries them on it."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._budget = SeriesBudget()
        self._forms_by_role: dict[str, list[Form]] = {}

    # Rendering

    def render(
        self,
        messages: list[Json],
        tools: list[Json] | None = None,
        *,
        generation_prompt: bool = False,
        variables: Json | None = None,
    ) -> Rendering | None:
        """The rendering of a chat, or None if the template fails on it."""
        if tools:
            tools = list(map(self.tool, tools))
        rendering = self._attempt(messages, tools, generation_prompt, variables)
        if rendering is None and not tools:  # A template written for tools needs at least a list.
            return self._attempt(messages, [], generation_prompt, variables)
        return rendering

    def _attempt(
        self,
        messages: list[Json],
        tools: list[Json] | None,
        generation_prompt: bool = False,
        variables: Json | None = None,
    ) -> Rendering | None:
        try:
            with self._budget.spending():
                variables = {**stand_in_tokens(self.program), **(variables or {})}
                chat = Chat.of(messages, tools, variables, generation_prompt=generation_prompt)
                return chat.render(self.program)
        except RenderLimitError as error:
            error.blame = "template"  # The chat is tiny.
            raise  # Dozens of probes must not each wait out the limit.
        except WorkbenchError:
            return None

    def _render_calls(self, form: ArgumentForm, *ids: str) -> Rendering | None:
        return self.render([self.message("user"), self.call_message(form, *ids)], [TOOL])

    def _render_result(self, result: Json) -> Rendering | None:
        call = self.call_message(self.argument_form, SHORT_ID)
        return self.render([self.message("user"), call, result], [TOOL])

    # Messages

    def message(self, role: str, form: Form | None = None, **more: object) -> Json:
        """A message with some text, by default in a form that works for its role."""
        if form is None:
            form = next(iter(self.forms(role)), "string")
        return {"role": role, "content": _content(f"Words of the {role}.", form), **more}

    def call_message(
        self, form: ArgumentForm, *ids: str, has_content: bool = True, port: str = "Brest"
    ) -> Json:
        """An assistant message with a call for each id, and empty or null content."""
        arguments: Json | str = {"port": port}
        if form == "string":
            arguments = json.dumps(arguments)
        function = {"name": "get_tide", "arguments": arguments}
        calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
        content = None
        if has_content:
            content = _content("", "string" if "string" in self.forms("assistant") else "parts")
        return {"role": "assistant", "content": content, "tool_calls": calls}

    def result_message(self, call_id: str = SHORT_ID, form: Form | None = None) -> Json:
        """A tool's answer to a call."""
        return self.message("tool", form, tool_call_id=call_id, name="get_tide")

    # Content

    def forms(self, role: str) -> list[Form]:
        """The forms in which a role's content reaches the prompt."""
        if role not in self._forms_by_role:
            self._forms_by_role[role] = [form for form in FORMS if self._accepts(role, form)]
        return self._forms_by_role[role]

    def _accepts(self, role: str, form: Form) -> bool:
        message = self.message(role, form)
        if role == "user":
            # Some templates write the first user turn differently when there are tools.
            if form == "parts" and self._user_forms_with_tools() == ["string"]:
                return False
            return _shows(self.render([message]), _text_path(0, form))
        if role == "assistant":
            return _shows(self.render([self.message("user"), message]), _text_path(1, form))
        if role == "tool":
            rendering = self._render_result(self.result_message(form=form))
            return _shows(rendering, _text_path(2, form))
        return _shows(self.render([message, self.message("user")]), _text_path(0, form))

    def _user_forms_with_tools(self) -> list[Form]:
        forms = []
        for form in FORMS:
            rendering = self.render([self.message("user", form)], [TOOL])
            if _shows(rendering, _text_path(0, form)):
                forms.append(form)
        return forms

    def media_types(self) -> dict[str, str]:
        """For each modality, the part type for which the template writes a placeholder."""
        types = {}
        for modality in ("image", "audio", "video"):
            for part_type in (modality, f"{modality}_url"):
                if self._writes_placeholder(part_type):
                    types[modality] = part_type
                    break
        return types

    def _writes_placeholder(self, part_type: str) -> bool:
        """Whether a part of this type changes the prompt, and otherwise than an unknown part."""

        def render_beside_text(*parts: Json) -> Rendering | None:
            content = [{"type": "text", "text": "Look."}, *parts]
            return self.render([{"role": "user", "content": content}])

        given = render_beside_text({"type": part_type, part_type: {"url": "x"}})
        if given is None or not _shows(given, _text_path(0, "parts")):
            return False
        without = render_beside_text()
        if without is None or without.text == given.text:
            return False
        unknown = render_beside_text({"type": "other"})
        return unknown is None or unknown.text != given.text

    # Tools

    def tool(self, tool: Json) -> Json:
        """An OpenAI tool in the shape that the template reads."""
        if self.needs_flat_tools:
            return dict(tool.get("function", tool))
        return tool

    @cached_property
    def needs_flat_tools(self) -> bool:
        """Whether the template reads `tool.name`, and nothing of OpenAI's `tool.function`."""
        if "tools" not in self.program.variables:
            return False
        for form in FORMS:
            messages = [self.message("user", form)]
            if _shows(self._attempt(messages, [TOOL], True), "tools[0].function"):
                return False
            if _shows(self._attempt(messages, [TOOL["function"]], True), "tools[0].name"):
                return True
        return False

    def writes_tools(self) -> bool:
        rendering = self.render([self.message("user")], [TOOL], generation_prompt=True)
        return _shows(rendering, "tools[0]")

    def needs_tool_list(self) -> bool:
        """Whether the template fails when `tools` is null, but not when it is empty."""
        messages = [self.message("user")]
        return self._attempt(messages, None) is None and self._attempt(messages, []) is not None

    def needs_tool_details(self) -> bool:
        """Whether the template fails on a tool that lacks parameters or descriptions."""
        messages = [self.message("user")]
        if self.render(messages, [TOOL]) is None:
            return False
        bare: Json = {"name": "ping"}
        parameters = {"properties": {"host": {"type": "string"}}}
        undescribed = {"name": "ping", "description": "", "parameters": parameters}
        tools = [{"type": "function", "function": function} for function in (bare, undescribed)]
        return any(self.render(messages, [tool]) is None for tool in tools)

    # Calls and their results

    @cached_property
    def argument_forms(self) -> list[ArgumentForm]:
        """The forms in which a call's arguments reach the prompt unspoilt."""
        path = "messages[1].tool_calls[0].function.arguments"
        forms: list[ArgumentForm] = []
        rendering = self._render_calls("object", SHORT_ID)
        is_repr = rendering is not None and ("repr", path) in rendering.run.notes
        if _shows(rendering, f"{path}.port") and not is_repr:
            forms.append("object")
        rendering = self._render_calls("string", SHORT_ID)
        if rendering and _shows(rendering, path) and '{"port": "Brest"}' in rendering.text:
            forms.append("string")
        return forms

    @property
    def argument_form(self) -> ArgumentForm:
        """The form in which to give arguments."""
        return next(iter(self.argument_forms), "object")

    def writes_parallel_calls(self) -> bool:
        rendering = self._render_calls(self.argument_form, SHORT_ID, OTHER_SHORT_ID)
        return _shows(rendering, "messages[1].tool_calls[1]")

    def call_ids(self) -> CallIds:
        """What the template wants of a call's id."""
        rendering = self._render_calls(self.argument_form, SHORT_ID)
        if rendering and not self._render_calls(self.argument_form, _LONG_ID):
            return "nine characters"
        call = "messages[1].tool_calls[0]"
        if _shows(rendering, f"{call}.id") and not _shows(rendering, f"{call}.function.name"):
            return "name"
        return "any"

    def needs_content(self) -> bool:
        """Whether null content beside a call fails, or is printed as 'None'."""
        user = self.message("user")
        with_empty = self.call_message(self.argument_form, SHORT_ID)
        with_null = self.call_message(self.argument_form, SHORT_ID, has_content=False)
        for later in ([], [self.result_message()]):
            empty = self.render([user, with_empty, *later], [TOOL])
            null = self.render([user, with_null, *later], [TOOL])
            if empty and (null is None or null.text.count("None") > empty.text.count("None")):
                return True
        return False

    def needs_result_name(self) -> bool:
        """Whether the template fails on a tool's result that has no `name`."""
        unnamed = self._render_result(self.message("tool", tool_call_id=SHORT_ID))
        return unnamed is None and self._render_result(self.result_message()) is not None

    # Reasoning and other variables

    @cached_property
    def reasoning_field(self) -> str | None:
        """The name under which a message's reasoning reaches the prompt, if any."""
        replies = (self.message("assistant"), self.call_message(self.argument_form, SHORT_ID))
        for name, reply in product(("reasoning_content", "reasoning"), replies):
            rendering = self.render([self.message("user"), {**reply, name: "Hmm."}])
            if _shows(rendering, f"messages[1].{name}"):
                return name
        return None

    def reasoning_switches(self) -> list[str]:
        """The variables that are named for reasoning, and that change the prompt."""
        candidates = filter(_SWITCH_NAME.search, self.extra_variables)
        return [name for name in candidates if self._changes_prompt(name)]

    def _changes_prompt(self, variable: str) -> bool:
        messages = [self.message("user")]
        texts = set()
        for value in _SWITCH_VALUES:
            rendering = self.render(messages, generation_prompt=True, variables={variable: value})
            if rendering:
                texts.add(rendering.text)
        return len(texts) > 1

    @cached_property
    def extra_variables(self) -> list[str]:
        """The variables that only `chat_template_kwargs` can set."""
        names = self.program.variables - _STANDARD_VARIABLES
        return sorted(name for name in names if not name.endswith("_token"))
