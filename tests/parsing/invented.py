"""Chat templates in syntaxes that no model has, each made from a seed."""

import json
import random
from typing import NamedTuple

_WORDS = [
    "act",
    "do",
    "run",
    "use",
    "job",
    "ask",
    "task",
    "step",
    "deed",
    "plan",
    "memo",
    "note",
    "say",
    "tell",
    "item",
    "slot",
    "part",
    "bit",
]
_MARKER_STYLES = [
    ("<{}>", "</{}>"),
    ("<x:{}>", "</x:{}>"),
    ("<|{}_start|>", "<|{}_end|>"),
    ("<|begin_of_{}|>", "<|end_of_{}|>"),
    ("<|{}>", "<{}|>"),
    ("<｜{}▁begin｜>", "<｜{}▁end｜>"),
    ("[{}]", "[/{}]"),
    ("⟦{}⟧", "⟦/{}⟧"),
    ("<<{}>>", "<</{}>>"),
    ("<|open|>{}<|sep|>", "<|close|>{}<|sep|>"),
    ("@@{}@@", "@@end_{}@@"),
]
_TURNS = [
    ("<|im_start|>ROLE\n", "<|im_end|>", "\n"),
    ("<|head|>ROLE<|body|>\n\n", "<|eot|>", ""),
    ("<ROLE>", "</s>", ""),
    ("### ROLE:\n", "</s>", "\n\n"),
]
_ARGUMENTS = "{{ f.arguments | tojson }}"
_NAME = "{{ f.name }}"
_TEXT_OR_JSON = "{{ v if v is string else v | tojson }}"
_TYPE = (
    "{{ 'string' if v is string else 'boolean' if v is boolean else 'number' if v is number"
    " else 'object' if v is mapping else 'array' }}"
)


class Invented(NamedTuple):
    source: str
    stop: str
    style: str
    has_reasoning: bool
    opens_reasoning: bool


def invent(seed):
    return _Inventor(random.Random(seed)).template()


def _text(value):
    """Jinja that writes exactly this text."""
    return "{{ " + json.dumps(value, ensure_ascii=False) + " }}" if value else ""


def _each(body, between=""):
    loop = "{% for k, v in f.arguments.items() %}"
    return loop + body + "{% if not loop.last %}" + _text(between) + "{% endif %}{% endfor %}"


class _Inventor:
    def __init__(self, chance):
        self.choose = chance.choice
        self.words = chance.sample(_WORDS, len(_WORDS))
        self.marker_style = chance.choice(_MARKER_STYLES)
        self.gap = _text(chance.choice(["", "\n", "\n  "]))
        self.macros = ""

    def pair(self):
        word = self.words.pop()
        if self.marker_style[0].startswith("["):
            word = word.upper()
        return [_text(marker.format(word)) for marker in self.marker_style]

    def wrapped(self, inner, gap=""):
        opening, closing = self.pair()
        return opening + gap + inner + gap + closing

    def template(self):
        header, stop, after = self.choose(_TURNS)
        style = self.choose(["objects", "listed", "named", "tagged", "elements", "python", "bare"])
        calls = getattr(self, style)()
        content = "{{ m.content }}"
        if self.choose([0, 0, 1]):
            content = "{% if m.content %}" + self.wrapped(content) + "{% endif %}"
        has_reasoning = self.choose([True, False])
        opens_reasoning = has_reasoning and self.choose([True, False])
        prompt = _text(header.replace("ROLE", "assistant"))
        reasoning = ""
        if has_reasoning:
            opening, closing = self.pair()
            reasoning = opening + self.gap + "{{ m.reasoning_content }}" + self.gap + closing
            if not opens_reasoning:
                reasoning = "{% if m.reasoning_content %}" + reasoning + "{% endif %}"
        start, end = map(_text, header.split("ROLE"))
        source = (
            self.macros
            + "{% if tools %}Tools: {{ tools | tojson }}{% endif %}{% for m in messages %}"
            + (start + "{{ m.role }}" + end)
            + ("{% if m.role == 'assistant' %}" + reasoning + content)
            + ("{% if m.tool_calls %}" + calls + "{% endif %}")
            + ("{% else %}{{ m.content }}{% endif %}" + _text(stop + after) + "{% endfor %}")
            + ("{% if add_generation_prompt %}" + prompt)
            + (opening if opens_reasoning else "")
            + "{% endif %}"
        )
        return Invented(source, stop, style, has_reasoning, opens_reasoning)

    def loop(self, call, between):
        return "{% for c in m.tool_calls %}{% set f = c.function %}" + (
            call + "{% if not loop.last %}" + _text(between) + "{% endif %}{% endfor %}"
        )

    def section(self, call):
        """Calls that have markers of their own, perhaps inside a section."""
        calls = self.loop(call, self.choose(["", "\n", "\n\n", ", "]))
        return self.choose([calls, self.wrapped(calls, self.gap), self.pair()[0] + calls])

    def call_object(self):
        name_key = self.choose(["name", "tool", "function_name", "action"])
        arguments_key = self.choose(["arguments", "args", "input", "parameters"])
        fields = [f'"{name_key}": "{_NAME}"', f'"{arguments_key}": {_ARGUMENTS}']
        fields = self.choose([fields, fields, fields[::-1], [f'"{_NAME}": {_ARGUMENTS}']])
        if len(fields) == 2:
            extra = self.choose([[], [], ['"call_id": "{{ c.id }}"'], ['"n": {{ loop.index }}']])
            fields = extra + fields
        text = _text("{") + ", ".join(fields) + _text("}")
        wrapped = _text('{"type": "function", "function": ') + text + _text("}")
        return self.choose([text, text, text, wrapped])

    def objects(self):
        call = self.call_object()
        fenced = _text("```json\n") + call + _text("\n```")
        return self.section(self.wrapped(self.choose([call, call, fenced]), self.gap))

    def listed(self):
        calls = "[" + self.loop(self.call_object(), ", ") + "]"
        return self.choose(
            [
                self.wrapped(calls, self.gap),
                self.pair()[0] + calls,
                calls,
                _text("Actions:\n```json\n") + calls + _text("\n```"),
                _text('{"calls": ') + calls + _text("}"),
            ]
        )

    def heading(self):
        """The start of a call up to its arguments, and its end."""
        opening, closing = self.pair()
        word = self.words.pop()
        call_id = self.wrapped("{{ c.id }}")
        return self.choose(
            [
                (opening + _NAME + self.pair()[0], closing),
                (opening + _NAME + _text("\n"), closing),
                (opening + self.gap + self.wrapped(_NAME) + self.gap, closing),
                (opening + call_id + self.wrapped(_NAME), closing),
                (opening + self.wrapped(_NAME) + self.gap + call_id, closing),
                (f"<{word}={_NAME}>" + self.gap, f"</{word}>"),
                (f'<{word} name="{_NAME}">' + self.gap, f"</{word}>"),
                (f'<{word} id="{{{{ c.id }}}}" tool="{_NAME}">', f"</{word}>"),
                (f'<{word} name="{_NAME}" n="{{{{ loop.index0 }}}}">', f"</{word}>"),
            ]
        )

    def named(self):
        start, end = self.heading()
        fenced = _text("```json\n") + _ARGUMENTS + _text("\n```")
        arguments = self.choose([_ARGUMENTS, fenced, self.wrapped(_ARGUMENTS)])
        return self.section(start + arguments + self.gap + end)

    def tagged(self):
        start, end = self.heading()
        word = self.words.pop()
        newline = _text("\n")
        value = self.choose([_TEXT_OR_JSON, newline + _TEXT_OR_JSON + newline, "{{ v | tojson }}"])
        key = "{{ k }}"
        parameter = self.choose(
            [
                f"<{word}={key}>{value}</{word}>",
                f'<{word} name="{key}">{value}</{word}>',
                f'<{word} name="{key}" type="{_TYPE}">{value}</{word}>',
                f'<{word} type="{_TYPE}" key="{key}">{value}</{word}>',
                f'<{word} k="{key}" text="{{{{ (v is string) | tojson }}}}">{value}</{word}>',
                self.wrapped(key) + self.gap + self.wrapped(value),
                self.wrapped(key + self.pair()[0] + value),
            ]
        )
        return self.section(start + _each(parameter + self.gap) + end)

    def elements(self):
        start, end = self.heading()
        self.macros = (
            "{% macro xml(v) %}{% if v is mapping %}{% for k, x in v.items() %}"
            "<{{ k }}>{{ xml(x) }}</{{ k }}>{% endfor %}"
            "{% elif v is string %}{{ v }}{% elif v is iterable %}{% for x in v %}"
            "<item>{{ xml(x) }}</item>{% endfor %}{% else %}{{ v | tojson }}{% endif %}"
            "{% endmacro %}"
        )
        value = self.choose([_TEXT_OR_JSON, "{{ xml(v) }}"])
        return self.section(start + _each("<{{ k }}>" + value + "</{{ k }}>" + self.gap) + end)

    def python(self):
        call = _NAME + "(" + _each("{{ k }}={{ v | tojson }}", ", ") + ")"
        return self.choose(
            [
                self.wrapped("[" + self.loop(call, ", ") + "]"),
                "[" + self.loop(call, ", ") + "]",
                self.wrapped(self.loop(call, "\n"), self.gap),
                self.section(self.wrapped(call)),
                _text("```tool_code\n") + self.loop(f"print(api.{call})", "\n") + _text("\n```"),
            ]
        )

    def bare(self):
        quote = _text(f"<{self.words.pop()}>")
        self.macros = (
            "{% macro bare(v) %}{% if v is mapping %}{{ '{' }}{% for k, x in v.items() %}"
            "{{ k }}:{{ bare(x) }}{{ '' if loop.last else ',' }}{% endfor %}}"
            "{% elif v is string %}" + quote + "{{ v }}" + quote + "{% elif v is iterable %}"
            "[{% for x in v %}{{ bare(x) }}{{ '' if loop.last else ',' }}{% endfor %}]"
            "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
        )
        return self.section(self.wrapped("call:" + _NAME + "{{ bare(f.arguments) }}"))
