"""Questions put to a template by rendering small chats and reading their source maps."""

import json
import re
from functools import cached_property
from typing import Any, Literal

from workbench.core.errors import RenderLimitError, WorkbenchError
from workbench.core.values import Json
from workbench.templates.chat import Chat
from workbench.templates.engine.program import Program, Rendering

Form = Literal["string", "parts"]
_FORMS: tuple[Form, ...] = ("string", "parts")
_STANDARD = {"messages", "tools", "documents", "add_generation_prompt"}
_SWITCH = re.compile("think|reason")
SHORT_ID, _LONG_ID = "a1b2c3d4e", "call_0123456789abcdef"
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


def stand_in_tokens(program: Program) -> dict[str, str]:
    """Values for the special tokens that a template reads, for when it has no model."""
    names = {
        "bos_token",
        "eos_token",
        *(name for name in program.variables if name.endswith("_token")),
    }
    return {name: f"<|{name}|>" for name in names}


def shows(rendering: Rendering | None, path: str) -> bool:
    """Whether a field reached the prompt, other than inside a dump of a message or its parts."""
    if rendering is None or not any(
        span.path and span.path.startswith(path) for span in rendering.spans
    ):
        return False
    dumped = (
        outer
        for kind, outer in rendering.run.notes
        if kind in ("repr", "json") and path.startswith(outer)
    )
    return not any(outer.endswith("content") or ".content[" in outer for outer in dumped)


class Prober:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._found_forms: dict[str, list[Form]] = {}

    def render(
        self, messages: list[Json], tools: list[Json] | None = None, **options: Any
    ) -> Rendering | None:
        """A template written for tools alone fails without them, so that is tried too."""
        return self._attempt(messages, tools, **options) or (
            None if tools else self._attempt(messages, [], **options)
        )

    def _attempt(
        self,
        messages: list[Json],
        tools: list[Json] | None,
        *,
        prompt: bool = False,
        **variables: Any,
    ) -> Rendering | None:
        variables = {**stand_in_tokens(self.program), **variables}
        try:
            return Chat.of(messages, tools, variables, generation_prompt=prompt).render(
                self.program
            )
        except RenderLimitError:
            raise  # Dozens of probes must not each wait out the limit.
        except WorkbenchError:
            return None

    def say(self, role: str, form: Form | None = None, **more: Any) -> Json:
        form = form or (self.forms(role) or ["string"])[0]
        text = f"Words of the {role}."
        return {
            "role": role,
            "content": text if form == "string" else [{"type": "text", "text": text}],
            **more,
        }

    def forms(self, role: str) -> list[Form]:
        if role not in self._found_forms:
            self._found_forms[role] = [form for form in _FORMS if self._accepts(role, form)]
        return self._found_forms[role]

    def forms_with_tools(self) -> list[Form]:
        paths = {"string": "messages[0].content", "parts": "messages[0].content[0].text"}
        return [
            form
            for form in _FORMS
            if shows(self.render([self.say("user", form)], [TOOL]), paths[form])
        ]

    def _accepts(self, role: str, form: Form) -> bool:
        message = self.say(role, form)
        if (
            role == "user"
        ):  # Some templates write the first user turn differently when there are tools.
            index, rendering = 0, self.render([message])
            if form == "parts" and self.forms_with_tools() == ["string"]:
                return False
        elif role == "assistant":
            index, rendering = 1, self.render([self.say("user"), message])
        elif role == "tool":
            index, rendering = (
                2,
                self.after_call({**message, "tool_call_id": SHORT_ID, "name": "get_tide"}),
            )
        else:
            index, rendering = 0, self.render([message, self.say("user")])
        return shows(
            rendering, f"messages[{index}].content" + ("[0].text" if form == "parts" else "")
        )

    def calling(self, form: str, *ids: str, content: bool = True) -> Json:
        arguments = {"port": "Brest"} if form == "object" else json.dumps({"port": "Brest"})
        function = {"name": "get_tide", "arguments": arguments}
        calls = [{"id": each, "type": "function", "function": function} for each in ids]
        empty: Any = "" if "string" in self.forms("assistant") else [{"type": "text", "text": ""}]
        return {"role": "assistant", "content": empty if content else None, "tool_calls": calls}

    def with_call(self, form: str, *ids: str, content: bool = True) -> Rendering | None:
        return self.render([self.say("user"), self.calling(form, *ids, content=content)], [TOOL])

    def after_call(self, result: Json) -> Rendering | None:
        return self.render(
            [self.say("user"), self.calling(self.argument_form, SHORT_ID), result], [TOOL]
        )

    @cached_property
    def arguments(self) -> list[Literal["object", "string"]]:
        path = "messages[1].tool_calls[0].function.arguments"
        found: list[Literal["object", "string"]] = []
        as_object, as_string = (
            self.with_call("object", SHORT_ID),
            self.with_call("string", SHORT_ID),
        )
        if (
            as_object
            and shows(as_object, f"{path}.port")
            and ("repr", path) not in as_object.run.notes
        ):
            found.append("object")
        if as_string and shows(as_string, path) and '{"port": "Brest"}' in as_string.text:
            found.append("string")
        return found

    @property
    def argument_form(self) -> str:
        return (self.arguments or ["object"])[0]

    def call_ids(self) -> Literal["any", "nine characters", "name"]:
        short, call = self.with_call(self.argument_form, SHORT_ID), "messages[1].tool_calls[0]"
        if short and not self.with_call(self.argument_form, _LONG_ID):
            return "nine characters"
        return (
            "name"
            if shows(short, f"{call}.id") and not shows(short, f"{call}.function.name")
            else "any"
        )

    def needs_content(self) -> bool:
        calls = [
            self.calling(self.argument_form, SHORT_ID, content=content) for content in (True, False)
        ]
        for rest in ([], [self.result()]):
            empty, absent = (self.render([self.say("user"), call, *rest], [TOOL]) for call in calls)
            if empty and (absent is None or absent.text.count("None") > empty.text.count("None")):
                return True
        return False

    def result(self) -> Json:
        return self.say("tool", tool_call_id=SHORT_ID, name="get_tide")

    def needs_tool_list(self) -> bool:
        return (
            self._attempt([self.say("user")], None) is None
            and self._attempt([self.say("user")], []) is not None
        )

    def needs_tool_details(self) -> bool:
        bare: Json = {"name": "ping"}
        undescribed = {
            "name": "ping",
            "description": "",
            "parameters": {"properties": {"host": {"type": "string"}}},
        }
        tools = [
            [TOOL],
            *([{"type": "function", "function": function}] for function in (bare, undescribed)),
        ]
        full, *others = [self.render([self.say("user")], each) for each in tools]
        return full is not None and None in others

    def needs_result_name(self) -> bool:
        unnamed = self.after_call(self.say("tool", tool_call_id=SHORT_ID))
        return unnamed is None and self.after_call(self.result()) is not None

    def reasoning(self) -> bool:
        replies = (self.say("assistant"), self.calling(self.argument_form, SHORT_ID))
        chats = ([self.say("user"), {**reply, "reasoning_content": "Hmm."}] for reply in replies)
        return any(shows(self.render(chat), "messages[1].reasoning_content") for chat in chats)

    def switches(self) -> list[str]:
        def prompts(name: str) -> set[str]:
            values = (True, False, "low", "high", 0, 512)
            tries = (
                self.render([self.say("user")], None, prompt=True, **{name: value})
                for value in values
            )
            return {rendering.text for rendering in tries if rendering}

        return [
            name for name in self.extra_variables if _SWITCH.search(name) and len(prompts(name)) > 1
        ]

    def part_type(self, modality: str) -> str | None:
        """The spelling of a media part for which the template writes something, other than a dump of the part."""
        text = {"type": "text", "text": "Look."}
        without = self.render([{"role": "user", "content": [text]}])
        for kind in (modality, f"{modality}_url"):
            given = self.render(
                [{"role": "user", "content": [text, {"type": kind, kind: {"url": "x"}}]}]
            )
            if (
                given
                and without
                and shows(given, "messages[0].content[0].text")
                and given.text != without.text
            ):
                unknown = self.render([{"role": "user", "content": [text, {"type": "other"}]}])
                if unknown is None or unknown.text != given.text:
                    return kind
        return None

    @cached_property
    def extra_variables(self) -> list[str]:
        return sorted(
            name for name in self.program.variables - _STANDARD if not name.endswith("_token")
        )
