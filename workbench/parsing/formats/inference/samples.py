"""What a model would write for a message, as its template shows it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from workbench.core.values import Json
from workbench.protocol.response import Function, Message, ToolCall
from workbench.templates import masks
from workbench.templates.capabilities import probe
from workbench.templates.engine.program import Program, compiled
from workbench.templates.engine.source_map import Span
from workbench.templates.prober import OTHER_SHORT_ID, SHORT_ID, TOOL, Prober, stand_in_tokens

NAMES = ("get_tide", "get_wind")
CONTENT = "One moment."
REASONING = "The table will say."

_REASONING_KEYS = ("reasoning_content", "reasoning", "tool_plan", "thought")
_DUMPED_PART = re.compile(r"""["']type["']: ["'](text|thinking)["']""")
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}

NamedArguments = tuple[str, Json]


@dataclass(frozen=True)
class Sample:
    """One answer as the template writes it, and the message that a parser should make of it."""

    text: str
    message: Message
    tools: list[Json]
    lead: str
    """What stands between the user's words and `text`: the generation prompt, more or less."""
    request: Json = field(repr=False)
    """What renders it."""
    spans: list[Span] = field(repr=False)
    """Those of the message's own fields."""
    thinking: bool | None = None
    """True if `lead` has opened reasoning."""


class _CallForm(NamedTuple):
    """One way to give a template calls. Templates differ in what they need."""

    has_text_arguments: bool
    has_null_content: bool
    is_flat: bool
    has_results: bool


class _ReasoningForm(NamedTuple):
    """One way to give a template reasoning. Without a key, it is a part of the content."""

    key: str | None
    variables: Json


def with_needed_variables(program: Program) -> Program:
    """The template, with empty text in each variable without which it renders no chat at all."""
    prober = Prober(program)
    chat = [prober.message("user")]
    if prober.render(chat) is not None:
        return program

    def renders_with(names: set[str]) -> bool:
        return prober.render(chat, variables=dict.fromkeys(names, "")) is not None

    extra = set(prober.extra_variables)
    if not renders_with(extra):
        return program
    needed = [name for name in sorted(extra) if not renders_with(extra - {name})]
    # On the template's first line, so that its lines keep their numbers.
    return compiled("".join(f"{{% set {name} = '' %}}" for name in needed) + program.source)


class SampleWriter:
    """Renders answers with one template, in the forms that it turns out to need."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._prober = Prober(program)
        self._capabilities = probe(program)

    def ids(self, names: Sequence[str]) -> list[str]:
        """The ids that calls with these names get."""
        if self._capabilities.call_ids == "name":
            return [f"functions.{name}:{index}" for index, name in enumerate(names)]
        return [SHORT_ID, OTHER_SHORT_ID][: len(names)]

    def write(
        self, calls: Sequence[NamedArguments] = (), *, content: str = "", reasoning: str = ""
    ) -> Sample | None:
        """The sample with these parts, or None if the template refuses it or leaves one out."""
        if (calls and self._call_form is None) or (reasoning and self._reasoning_form is None):
            return None
        return self._attempt(calls, content, reasoning, self._call_form, self._reasoning_form)

    @cached_property
    def _call_form(self) -> _CallForm | None:
        if "tool_calls" not in self.program.source:
            return None
        prefers_text = self._capabilities.arguments == ["string"]
        calls = [(NAMES[0], {"port": "Brest"})]
        both = (False, True)
        for has_results, is_flat, is_null, is_other in product(both, repeat=4):
            form = _CallForm(prefers_text != is_other, is_null, is_flat, has_results)
            if self._attempt(calls, "", "", form, None):
                return form
        return None

    @cached_property
    def _reasoning_form(self) -> _ReasoningForm | None:
        calls = [(NAMES[0], {"port": "Brest"})]
        for form in self._reasoning_forms():
            if self._attempt((), CONTENT, REASONING, None, form):
                return form
            if self._call_form and self._attempt(calls, "", REASONING, self._call_form, form):
                return form
        return None

    def _reasoning_forms(self) -> Iterator[_ReasoningForm]:
        source = self.program.source
        keys: list[str | None] = [key for key in _REASONING_KEYS if key in source]
        if "thinking" in source:  # It is an alias of the first key, or the type of a part.
            keys += [_REASONING_KEYS[0], None]
        switches = dict.fromkeys(self._capabilities.reasoning_switches, True)
        for key in dict.fromkeys(keys):
            yield _ReasoningForm(key, {})
            if switches:
                yield _ReasoningForm(key, switches)

    def _attempt(
        self,
        calls: Sequence[NamedArguments],
        content: str,
        reasoning: str,
        call_form: _CallForm | None,
        reasoning_form: _ReasoningForm | None,
    ) -> Sample | None:
        prober = self._prober
        names = [name for name, _ in calls]
        ids = self.ids(names)
        answer = self._answer(content)
        messages = [prober.message("user"), answer]
        if calls and call_form is not None:
            answer["tool_calls"] = [
                _call(*call, call_id, call_form) for call, call_id in zip(calls, ids, strict=True)
            ]
            if call_form.has_null_content and not content:
                answer["content"] = None
            if call_form.has_results:
                messages += map(prober.result_message, ids)
        variables = reasoning_form.variables if reasoning_form else {}
        if reasoning and reasoning_form is not None:
            _add_reasoning(answer, reasoning, reasoning_form.key)
        tools = [_tool(*call) for call in calls]
        listed = tools
        rendering = prober.render(messages, listed or None, variables=variables)
        if rendering is None and tools:  # It may be only the schema that the template can't list.
            listed = [TOOL]
            rendering = prober.render(messages, listed, variables=variables)
        if rendering is None:
            return None
        roles = [message["role"] for message in messages]
        eos_token = stand_in_tokens(self.program)["eos_token"]
        ranges = masks.infer(rendering, self.program, roles, [eos_token], False)
        if not ranges:
            return None
        start, end = ranges[0][0], ranges[-1][1]
        text = rendering.text[start:end]
        if not all(part in text for part in (*names, content, reasoning)):
            return None
        if _DUMPED_PART.search(text):
            return None
        asked = [span.end for span in rendering.spans if _is_words(span) and span.end <= start]
        request = {
            "messages": messages,
            "tools": list(map(prober.tool, listed)) or None,
            "add_generation_prompt": False,
            "chat_template_kwargs": {**stand_in_tokens(self.program), **variables},
        }
        return Sample(
            text=text,
            message=_message(calls, ids, content, reasoning),
            tools=tools,
            lead=rendering.text[max(asked, default=0) : start],
            request=request,
            spans=[span for span in rendering.spans if span.path and start <= span.start < end],
        )

    def _answer(self, content: str) -> Json:
        if self._capabilities.content["assistant"] == ["parts"]:
            return {"role": "assistant", "content": [{"type": "text", "text": content}]}
        return {"role": "assistant", "content": content}


def _is_words(span: Span) -> bool:
    return span.path is not None and not span.path.endswith(".role")


def _call(name: str, arguments: Json, call_id: str, form: _CallForm) -> Json:
    given = json.dumps(arguments, ensure_ascii=False) if form.has_text_arguments else arguments
    function = {"name": name, "arguments": given}
    call = {"id": call_id, "type": "function", "function": function}
    return call | function if form.is_flat else call


def _add_reasoning(answer: Json, reasoning: str, key: str | None) -> None:
    if key is not None:
        answer[key] = reasoning
        return
    parts = answer["content"] or []
    if isinstance(parts, str):
        parts = [{"type": "text", "text": parts}]
    answer["content"] = [{"type": "thinking", "thinking": reasoning}, *parts]


def _tool(name: str, arguments: Json) -> Json:
    function = {"name": name, "description": "Look it up.", "parameters": _schema(arguments)}
    return {"type": "function", "function": function}


def _schema(value: object) -> Json:
    """A schema for a value, with all that a template may insist on."""
    if isinstance(value, dict):
        properties = {key: {**_schema(item), "description": key} for key, item in value.items()}
        return {"type": "object", "properties": properties, "required": list(value)}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0])}
    return {"type": _TYPES[type(value)]}


def _message(
    calls: Sequence[NamedArguments], ids: list[str], content: str, reasoning: str
) -> Message:
    tool_calls = []
    for (name, arguments), call_id in zip(calls, ids, strict=True):
        function = Function(name=name, arguments=json.dumps(arguments, ensure_ascii=False))
        tool_calls.append(ToolCall(id=call_id, function=function))
    return Message(content=content or None, reasoning=reasoning or None, tool_calls=tool_calls)
