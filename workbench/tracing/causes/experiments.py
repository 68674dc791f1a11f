"""The changes that servers make to a request. Each is tried by rendering the changed request."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from workbench.core.finding import Severity
from workbench.core.values import Json
from workbench.templates.adapt import decode_arguments
from workbench.tracing.causes.omissions import Omission, without_system, without_tools
from workbench.tracing.causes.tool_rewrites import rewritten_tools

TOOLS_REWRITTEN = "tools"

_REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")
_THINKING_SWITCHES = ("enable_thinking", "thinking")
_END_FIELDS = ("add_generation_prompt", "continue_final_message")
_DATE_STRING = re.compile(r"\b\d\d [A-Z][a-z]{2} \d{4}\b")


@dataclass(frozen=True)
class Variant:
    """A request, and how to render it. `suffix` is put after the prompt."""

    request: Json
    adapt: bool = True
    suffix: str = ""

    def with_fields(self, **fields: object) -> "Variant":
        """A copy with these fields. One that is None is left out."""
        request = self.request | fields
        kept = {name: value for name, value in request.items() if value is not None}
        return replace(self, request=kept)

    def with_messages(self, change: Callable[[Json], Json]) -> "Variant":
        return self.with_fields(messages=list(map(change, self.request["messages"])))


@dataclass(frozen=True)
class Experiment:
    """One change. `what` says it in words that follow "The server"."""

    name: str
    variant: Variant
    what: str = ""
    path: str | None = None
    advice: str = ""
    severity: Severity = "warning"
    is_like_a_template: bool = False
    """Whether another template is the likelier cause of the same effect."""

    @classmethod
    def of_omission(cls, omission: Omission, base: Variant) -> "Experiment":
        return cls(
            omission.name,
            replace(base, request=omission.request),
            omission.what,
            omission.path,
            omission.advice,
            omission.severity,
            is_like_a_template=omission.severity != "info",
        )


def experiments(base: Variant, prompt_text: str) -> Iterator[Experiment]:
    """The changes that make a difference to this request. `prompt_text` is the server's."""
    groups = (
        _on_tools(base, prompt_text),
        _on_the_end(base),
        _on_variables(base),
        _on_the_date(base, prompt_text),
        _on_chat(base),
    )
    unchanged = _spelled(base)
    for group in groups:
        yield from (one for one in group if _spelled(one.variant) != unchanged)


def _spelled(variant: Variant) -> tuple[str, bool, str]:
    return json.dumps(variant.request), variant.adapt, variant.suffix  # Key order counts.


def _on_tools(base: Variant, prompt_text: str) -> Iterator[Experiment]:
    tools = base.request.get("tools")
    if not tools:
        return
    for rewritten in rewritten_tools(tools, prompt_text):
        yield Experiment(TOOLS_REWRITTEN, base.with_fields(tools=rewritten))
    choice = base.request.get("tool_choice")
    if omission := without_tools(base.request):
        yield Experiment.of_omission(omission, base)
    if isinstance(choice, dict):
        name = choice["function"]["name"]
        named = [tool for tool in tools if tool.get("function", tool).get("name") == name]
        what = "shows the model only the tool that tool_choice names"
        yield Experiment("one tool", base.with_fields(tools=named), what, "tools", severity="info")


def _on_the_end(base: Variant) -> Iterator[Experiment]:
    request = base.request
    *earlier, last = request["messages"]
    plain_end = base.with_fields(**dict.fromkeys(_END_FIELDS))
    for name in _END_FIELDS:
        if request.get(name) is not None:
            yield Experiment("end", plain_end, f"ignores {name}", name)
    if last["role"] != "assistant" or request.get("continue_final_message"):
        return
    what = "takes the final assistant message for a prefill, and has the model continue it"
    path = f"messages[{len(earlier)}]"
    advice = (
        "If that is meant, set continue_final_message to true and add_generation_prompt to false, "
        "so that other servers do it too."
    )
    yield Experiment("end", plain_end.with_fields(continue_final_message=True), what, path, advice)
    if earlier and isinstance(last.get("content"), str):
        appended = replace(plain_end.with_fields(messages=earlier), suffix=last["content"])
        yield Experiment("end", appended, what, path, advice)


def _on_variables(base: Variant) -> Iterator[Experiment]:
    variables = base.request.get("chat_template_kwargs") or {}
    advice = "Set it where the server is started."
    for name in variables:
        others = {key: value for key, value in variables.items() if key != name}
        path = f"chat_template_kwargs.{name}"
        variant = base.with_fields(chat_template_kwargs=others)
        yield Experiment(name, variant, f"keeps {path} from the template", path, advice)
    for name in ("reasoning_effort", "documents"):
        if base.request.get(name) is not None:
            variant = base.with_fields(**{name: None})
            yield Experiment(name, variant, f"keeps {name} from the template", name)
    for name in _THINKING_SWITCHES:
        for value in (True, False) if name not in variables else ():
            variant = base.with_fields(chat_template_kwargs=variables | {name: value})
            what = f"gives the template {name}={json.dumps(value)}"
            advice = "To choose, set it in chat_template_kwargs."
            yield Experiment(name, variant, what, advice=advice, severity="info")


def _on_the_date(base: Variant, prompt_text: str) -> Iterator[Experiment]:
    """llama.cpp gives every template today's date, which Llama 3's write in place of their own."""
    variables = base.request.get("chat_template_kwargs") or {}
    date = _DATE_STRING.search(prompt_text)
    if date is None or "date_string" in variables:
        return
    variant = base.with_fields(chat_template_kwargs=variables | {"date_string": date[0]})
    what = f"gives the template a date_string, {date[0]}"
    advice = "To choose, set it in chat_template_kwargs."
    yield Experiment("date_string", variant, what, advice=advice, severity="info")


def _on_chat(base: Variant) -> Iterator[Experiment]:
    def of_messages(name: str, change: Callable[[Json], Json], what: str) -> Experiment:
        variant = base.with_messages(change)
        pairs = zip(base.request["messages"], variant.request["messages"], strict=True)
        index = next((index for index, (old, new) in enumerate(pairs) if old != new), 0)
        return Experiment(name, variant, what, f"messages[{index}]")

    yield of_messages("reasoning", _without_reasoning, "drops the reasoning of earlier turns")
    yield of_messages("role", _as_system, "turns the role developer into system")
    for separator in ("", "\n", " "):
        what = f"joins a message's text parts with {separator!r}"
        yield replace(of_messages("parts", _joiner(separator), what), severity="info")
    for separators in ((",", ":"), (", ", ": ")):
        what = "writes the arguments of earlier calls anew, with other spaces"
        yield replace(of_messages("arguments", _respacer(separators), what), severity="info")
    what = "hands the messages to the template as they were sent, without fitting them to it"
    advice = "Send them in the form that the template takes."
    yield Experiment("unadapted", replace(base, adapt=False), what, "messages", advice)
    first, *others = base.request["messages"]
    if omission := without_system(base.request):
        yield Experiment.of_omission(omission, base)
    if first["role"] == "system" and others:
        yield from _system_in_first_turn(base)


def _system_in_first_turn(base: Variant) -> Iterator[Experiment]:
    """What a server does for a template without a system role. Each has its own separator."""
    system, first, *later = base.request["messages"]
    texts = [system.get("content"), first.get("content")]
    if not all(isinstance(text, str) for text in texts):
        return
    for separator in ("\n", "\n\n"):
        variant = base.with_fields(messages=[{**first, "content": separator.join(texts)}, *later])
        what = f"puts the system message before the next one's text, with {separator!r} between"
        advice = "For the same prompt everywhere, join them yourself."
        yield Experiment("system", variant, what, "messages[0]", advice, "info")


def _without_reasoning(message: Json) -> Json:
    return {key: value for key, value in message.items() if key not in _REASONING_KEYS}


def _as_system(message: Json) -> Json:
    return {**message, "role": "system"} if message["role"] == "developer" else message


def _joiner(separator: str) -> Callable[[Json], Json]:
    def join(message: Json) -> Json:
        parts = message.get("content")
        if not isinstance(parts, list):
            return message
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        if not all(isinstance(text, str) for text in texts):
            return message
        return {**message, "content": separator.join(map(str, texts))}

    return join


def _respacer(separators: tuple[str, str]) -> Callable[[Json], Json]:
    def respace_call(call: Json) -> Json:
        function = call.get("function", {})
        text = function.get("arguments")
        values = decode_arguments(text) if isinstance(text, str) else None
        if values is None:
            return call
        arguments = json.dumps(values, ensure_ascii=False, separators=separators)
        return {**call, "function": {**function, "arguments": arguments}}

    def respace(message: Json) -> Json:
        if not message.get("tool_calls"):
            return message
        return {**message, "tool_calls": list(map(respace_call, message["tool_calls"]))}

    return respace
