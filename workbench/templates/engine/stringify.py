"""Values as traced text: `tojson`, Python's `str` and `repr`, and the two kinds of string formatting."""

import json
import re
from collections.abc import Callable
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any, NamedTuple

from jinja2.sandbox import SandboxedEnvironment, SandboxedFormatter

from workbench.templates.engine.budget import Budget
from workbench.templates.engine.inputs import Fields, Integer, Items, Real
from workbench.templates.engine.traced import (
    Piece,
    Scope,
    Traced,
    carry,
    from_field,
    make,
    pieces_of,
    piecewise,
)

_PERCENT_FIELD = re.compile(r"%(\([^)]*\))?[-#0 +]*(\*|\d*)(\.(\*|\d*))?[hlL]?.", re.DOTALL)
_CONSTANTS = {None: "null", True: "true", False: "false"}


class Style(NamedTuple):
    """JSON's options. Without `escape`, the style is Python's `repr`."""

    escape: Callable[[str], str] | None = None
    comma: str = ", "
    colon: str = ": "
    indent: str | None = None
    sort_keys: bool = False


def json_style(ensure_ascii: Any, indent: Any, separators: Any, sort_keys: Any) -> Style:
    comma, colon = separators if separators is not None else (", " if indent is None else ",", ": ")
    margin = indent if indent is None or isinstance(indent, str) else " " * indent
    return Style(
        encode_basestring_ascii if ensure_ascii else encode_basestring,
        comma,
        colon,
        margin,
        sort_keys,
    )


class Printer:
    """Leaves keep their own paths. Keys, quotes and brackets get their container's."""

    def __init__(self, style: Style, budget: Budget) -> None:
        self._style, self._budget = style, budget
        self._parts: list[str] = []
        self._pieces: list[Piece] = []
        self._chars = 0

    def print(self, value: Any) -> Traced:
        self._value(value, "", None, None, None, 0)
        return make("".join(self._parts), tuple(self._pieces))

    def _write(self, text: str, path: str | None, scope: Scope | None) -> None:
        if text:
            self._parts.append(text)
            self._chars += len(text)
            last = self._pieces[-1] if self._pieces else None
            if last and last[2] is path and last[1] is None and last[3] is scope:
                self._pieces[-1] = (last[0] + len(text), None, path, scope)
            else:
                self._pieces.append((len(text), None, path, scope))

    def _value(
        self, value: Any, lead: str, key: Any, outer: str | None, scope: Scope | None, depth: int
    ) -> None:
        """Write `lead`, which belongs to the container at `outer`, and then the value at its `key`."""
        if isinstance(value, str):
            self._string(value, lead, outer, scope)
            return
        self._write(lead, outer, scope)
        if isinstance(value, dict | list | tuple):
            self._container(value, depth)
            return
        path = getattr(value, "_path", None) if type(value) in (Integer, Real) else None
        if path is None and outer is not None:
            path = f"{outer}[{key}]" if type(key) is int else f"{outer}.{key}"
        if self._style.escape is None:
            self._write(repr(value), path, scope)
        else:
            self._write(
                _CONSTANTS[value] if value is None or type(value) is bool else json.dumps(value),
                path,
                scope,
            )

    def _string(self, value: str, lead: str, outer: str | None, scope: Scope | None) -> None:
        escape = self._style.escape
        text = repr(value) if escape is None else escape(value)
        pieces = pieces_of(value)
        if len(pieces) == 1:
            pieces = ((len(text) - 2, *pieces[0][1:]),)
        elif escape is not None:
            pieces = piecewise(lambda part: escape(part)[1:-1], value)._pieces
        else:
            pieces = pieces_of(carry(text[1:-1], value))
        self._write(lead + text[0], outer, scope)
        self._parts.append(text[1:-1])
        self._pieces += pieces
        self._chars += len(text)
        self._write(text[-1], outer, scope)

    def _container(self, value: Any, depth: int) -> None:
        style = self._style
        is_ours = type(value) is Fields or type(value) is Items
        path, scope = (value._path, value._scope) if is_ours else (None, None)
        is_object = isinstance(value, dict)
        opening, closing = (
            "{}" if is_object else "()" if isinstance(value, tuple) and not style.escape else "[]"
        )
        if closing == ")" and len(value) == 1:
            closing = ",)"
        margin = ""
        if style.indent is not None and value:
            self._budget.allot(len(style.indent) * (depth + 1))
            margin, closing = (
                "\n" + style.indent * (depth + 1),
                "\n" + style.indent * depth + closing,
            )
        entries: Any = dict.items(value) if is_object else enumerate(value)
        lead = opening + margin
        for key, item in sorted(entries) if is_object and style.sort_keys else entries:
            if type(key) is Traced:
                self._string(key, lead, path, scope)
                lead = style.colon
            elif is_object:
                lead += self._key(key) + style.colon
            self._value(item, lead, key, path, scope, depth + 1)
            lead = style.comma + margin
            if self._chars > 100_000:
                self._budget.limit(self._chars, len(self._parts))
        self._write(closing if value else opening + closing, path, scope)

    def _key(self, key: Any) -> str:
        if self._style.escape is None:
            return repr(key)
        return self._style.escape(key) if isinstance(key, str) else json.dumps({key: 0})[1:-4]


def percent_format(
    form: Traced, values: Any, text_of: Callable[[Any], Traced], budget: Budget
) -> str:
    """`form % values`, one field at a time."""
    positional = list(values) if isinstance(values, tuple) else [values]
    parts: list[str] = []
    position = chars = 0
    for field in _PERCENT_FIELD.finditer(form):
        spec = str.__str__(field[0])
        taken = (
            []
            if field[1] or spec == "%%"
            else [positional.pop(0) for _ in positional[: spec.count("*") + 1]]
        )
        budget.allot_widths(spec.rpartition(")")[2] + " ".join(str(width) for width in taken[:-1]))
        argument = values if field[1] else tuple(taken)
        value = values[field[1][1:-1]] if field[1] else taken[-1] if taken else ""
        parts += [
            form[position : field.start()],
            carry(str.__str__(spec % argument), text_of(value)),
        ]
        position, chars = field.end(), chars + len(parts[-1])
        budget.limit(chars)
    str.__mod__(form, values)  # Raises as Python does for too many or too few values.
    return from_field("", None).join([*parts, form[position:]])


class TracingFormatter(SandboxedFormatter):
    """`str.format`, with the sandbox's checks on attribute access."""

    def __init__(
        self, environment: SandboxedEnvironment, text_of: Callable[[Any], Traced], budget: Budget
    ) -> None:
        super().__init__(environment)
        self._text_of, self._budget = text_of, budget
        self._fields: list[str] = []
        self._chars = 0

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        converted = super().convert_field(value, conversion)
        return converted if conversion is None else carry(converted, self._text_of(value))

    def format_field(self, value: Any, format_spec: str) -> Any:
        self._budget.allot_widths(format_spec)
        source = self._text_of(value)
        self._fields.append(carry(format(value, format_spec), source))
        self._chars += len(self._fields[-1])
        self._budget.limit(self._chars)
        return self._fields[-1]

    def traced_format(self, form: Traced, args: Any, kwargs: Any) -> str:
        text = self.vformat(str.__str__(form), args, kwargs)
        parts: list[str] = []
        filled, position = iter(self._fields), 0
        for literal, name, spec, _ in self.parse(str.__str__(form)):
            position = form.find(literal, position)
            parts.append(form[position : position + len(literal)])
            position += len(literal)
            if name is not None:
                parts.append([next(filled) for _ in range((spec or "").count("{") + 1)][-1])
                position = form.find("}", position) + 1
        return carry(text, from_field("", None).join(parts))
