"""What a template is given, prepared as `apply_chat_template` prepares it."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.core.errors import RenderError, RequestError
from workbench.core.values import Json
from workbench.templates.engine.inputs import (
    Fields,
    Items,
    fields,
    items,
    trace_list,
    trace_message,
    trace_value,
)
from workbench.templates.engine.program import Program, Rendering
from workbench.templates.engine.traced import from_field

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
# transformers' own tag: a template that measures or changes the text must see the same one.
_CONTINUE_TAG = "CONTINUE_FINAL_MESSAGE_TAG "


# Stands for a special token that nothing supplied, where an undefined one could fail the render.
NO_TOKEN = from_field("", None)


@dataclass(slots=True)
class Chat:
    """A private, traced copy of a request. Adaptations change it in place."""

    messages: Items
    tools: Items | None
    variables: dict[str, Any]
    generation_prompt: bool
    continued: bool | str = False

    @classmethod
    def of(
        cls,
        messages: list[Json],
        tools: list[Json] | None = None,
        variables: Json | None = None,
        *,
        generation_prompt: bool = False,
        continued: bool | str = False,
    ) -> "Chat":
        copies = items(
            [trace_message(message, index) for index, message in enumerate(messages)],
            "messages",
            None,
        )
        for index, message in enumerate(copies):
            if "reasoning_content" in message or "reasoning" in message or "thinking" in message:
                copies[index] = _alias_reasoning(message)
        return cls(
            copies, trace_list(tools, "tools"), variables or {}, generation_prompt, continued
        )

    def until(self, end: int, *, generation_prompt: bool) -> "Chat":
        earlier = items(self.messages[:end], "messages", None)
        return replace(self, messages=earlier, generation_prompt=generation_prompt, continued=False)

    def render(self, program: Program) -> Rendering:
        given = {
            "messages": self.messages,
            "tools": self.tools,
            "add_generation_prompt": self.generation_prompt,
        }
        variables = {"documents": None, **self.variables, **given}
        if not self.continued:
            return program.render(variables)
        last = _tagged(self.messages[-1], "content" if self.continued is True else self.continued)
        variables["messages"] = items([*self.messages[:-1], last], "messages", None)
        return _cut_at_tag(program.render(variables), last._path)


def trace_variables(values: Json) -> Json:
    """Special tokens count as the template's own text, wherever they were supplied."""
    return {
        name: value
        if name.endswith("_token") and isinstance(value, str)
        else trace_value(value, f"chat_template_kwargs.{name}", None)
        for name, value in values.items()
    }


def copy_of(original: Fields, **changes: Any) -> Fields:
    return fields([*dict.items(original), *changes.items()], original._path, original._scope)


def reasoning_of(message: Json) -> Any:
    return next((message[name] for name in REASONING_FIELDS if message.get(name) is not None), None)


def _alias_reasoning(message: Fields) -> Fields:
    reasoning = reasoning_of(message)
    pairs = [("thinking", reasoning), *dict.items(message), ("reasoning_content", reasoning)]
    return fields(pairs, message._path, message._scope)


def _tagged(message: Fields, field: str) -> Fields:
    value = message.get(field)
    if isinstance(value, str):
        names = (
            [name for name in REASONING_FIELDS if message.get(name) == value]
            if field != "content"
            else []
        )
        return copy_of(message, **dict.fromkeys([field, *names], value + _CONTINUE_TAG))
    parts = value if isinstance(value, Items) else []
    for index in reversed(range(len(parts))):
        if isinstance(parts[index], Fields) and "text" in parts[index]:
            tagged = copy_of(parts[index], text=parts[index]["text"] + _CONTINUE_TAG)
            return copy_of(message, **{field: [*parts[:index], tagged, *parts[index + 1 :]]})
    raise RequestError(
        f"continue_final_message is set, but {message._path} has no text in {field!r} to continue.",
        path=message._path,
    )


def _cut_at_tag(rendering: Rendering, path: str) -> Rendering:
    end = rendering.text.rfind(_CONTINUE_TAG.strip())
    if end < 0:
        raise RenderError(
            f"continue_final_message is set, but the template does not write the end of {path}.",
            path=path,
        )
    if not rendering.text.startswith(
        _CONTINUE_TAG, end
    ):  # The template trims, and would have trimmed this.
        end = len(rendering.text[:end].rstrip())
    spans = [span._replace(end=min(span.end, end)) for span in rendering.spans if span.start < end]
    generated = [(start, min(stop, end)) for start, stop in rendering.generated if start < end]
    return Rendering(rendering.text[:end], spans, generated, rendering.run)
