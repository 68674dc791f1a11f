"""What a template is given, prepared as `apply_chat_template` prepares it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.core.errors import RenderError, RequestError
from workbench.core.values import Json
from workbench.templates.engine.inputs import (
    Fields,
    Items,
    fields,
    items,
    trace_list,
    trace_messages,
    trace_value,
)
from workbench.templates.engine.program import Program, Rendering
from workbench.templates.engine.traced import from_field

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")

NO_TOKEN = from_field("", None)
"""A special token that nothing supplied. An undefined one could fail the render."""

# transformers' own tag: a template that measures or changes the text must see the same one.
_CONTINUE_TAG = "CONTINUE_FINAL_MESSAGE_TAG "


@dataclass(slots=True)
class Chat:
    """A private, traced copy of a request. Adaptations change it in place.

    `continued` is true, or the name of a field, if the final message is to be continued.
    `is_plain` says that each message came as a role and some text, and nothing else.
    `renderer` runs in the template's place, for a model that has code of its own for that.
    """

    messages: Items
    tools: Items | None
    variables: Json
    generation_prompt: bool
    continued: bool | str
    is_plain: bool
    renderer: Callable[["Chat", Program], Rendering] | None = None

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
        """The chat for these messages and tools. `variables` are passed on as they are."""
        traced, elaborate = trace_messages(messages)
        for index in elaborate:
            traced[index] = with_reasoning_aliases(traced[index])
        traced_tools = trace_list(tools, "tools")
        is_plain = not elaborate
        return cls(traced, traced_tools, variables or {}, generation_prompt, continued, is_plain)

    def until(self, end: int, *, generation_prompt: bool) -> "Chat":
        """The chat as it stood before the message at `end`."""
        earlier = items(self.messages[:end], "messages", None)
        return replace(self, messages=earlier, generation_prompt=generation_prompt, continued=False)

    def template_variables(self) -> Json:
        """All that a template can read."""
        return {
            "documents": None,
            **self.variables,
            "messages": self.messages,
            "tools": self.tools,
            "add_generation_prompt": self.generation_prompt,
        }

    def render(self, program: Program) -> Rendering:
        """Run a template on the chat."""
        if self.renderer is not None:
            return self.renderer(self, program)
        variables = self.template_variables()
        if not self.continued:
            return program.render(variables)
        field = "content" if self.continued is True else self.continued
        last = _tagged(self.messages[-1], field)
        variables["messages"] = items([*self.messages[:-1], last], "messages", None)
        return _cut_at_tag(program.render(variables), last._path)


def trace_variables(values: Json) -> Json:
    """Traced `chat_template_kwargs`. Special tokens count as the template's own text."""
    variables = {}
    for name, value in values.items():
        if name.endswith("_token") and isinstance(value, str):
            variables[name] = value
        else:
            variables[name] = trace_value(value, f"chat_template_kwargs.{name}", None)
    return variables


def copy_of(original: Fields, changes: Json) -> Fields:
    """A traced object with some fields replaced."""
    return fields([*dict.items(original), *changes.items()], original._path, original._scope)


def with_reasoning_aliases(message: Fields) -> Fields:
    """The message with its reasoning, if it has any, under each name that templates read."""
    for name in REASONING_FIELDS:
        if name in message:
            reasoning = message[name]
            pairs = [
                ("thinking", reasoning),
                *dict.items(message),
                ("reasoning_content", reasoning),
            ]
            return fields(pairs, message._path, message._scope)
    return message


def _tagged(message: Fields, field: str) -> Fields:
    """The message with a tag at the end of the text to continue."""
    value = message.get(field)
    if isinstance(value, str):
        names = [field]
        if field != "content":
            names += [name for name in REASONING_FIELDS if message.get(name) == value]
        return copy_of(message, dict.fromkeys(names, value + _CONTINUE_TAG))
    if isinstance(value, Items):
        parts = list(value)
        for index, part in reversed(list(enumerate(parts))):
            if isinstance(part, Fields) and "text" in part:
                parts[index] = copy_of(part, {"text": part["text"] + _CONTINUE_TAG})
                return copy_of(message, {field: parts})
    raise RequestError(
        f"continue_final_message is set, but {message._path} has no text in {field!r} to continue.",
        path=message._path,
    )


def _cut_at_tag(rendering: Rendering, path: str) -> Rendering:
    """The rendering up to the tag, where the model goes on."""
    end = rendering.text.rfind(_CONTINUE_TAG.strip())
    if end < 0:
        raise RenderError(
            f"continue_final_message is set, but the template does not write the end of {path}.",
            path=path,
        )
    template_trims = not rendering.text.startswith(_CONTINUE_TAG, end)
    if template_trims:
        end = len(rendering.text[:end].rstrip())
    spans = [span._replace(end=min(span.end, end)) for span in rendering.spans if span.start < end]
    generated = [(start, min(stop, end)) for start, stop in rendering.generated if start < end]
    return Rendering(rendering.text[:end], spans, generated, rendering.run)
