"""Values as traced text: JSON, Python's `repr`, and the two kinds of string formatting."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any, NamedTuple

from jinja2.sandbox import SandboxedEnvironment, SandboxedFormatter

from workbench.core.values import Json
from workbench.templates.engine.budget import RenderBudget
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

TextOf = Callable[[object], Traced]
"""`str`, for traced values."""

_PERCENT_FIELD = re.compile(r"%(\([^)]*\))?[-#0 +]*(\*|\d*)(\.(\*|\d*))?[hlL]?.", re.DOTALL)
_JSON_CONSTANTS = {None: "null", True: "true", False: "false"}
_UNCHECKED_CHARS = 100_000
_NO_SEPARATOR = from_field("", None)


class Style(NamedTuple):
    """How values are printed. `escape` quotes a JSON string; without it, the style is `repr`'s."""

    escape: Callable[[str], str] | None = None
    comma: str = ", "
    colon: str = ": "
    indent: str | None = None
    sort_keys: bool = False


PYTHON_STYLE = Style()


def json_style(
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> Style:
    """The style of `json.dumps` with these options."""
    if separators is not None:
        comma, colon = separators
    else:
        comma = ", " if indent is None else ","
        colon = ": "
    if indent is not None and not isinstance(indent, str):
        indent = " " * indent
    escape = encode_basestring_ascii if ensure_ascii else encode_basestring
    return Style(escape, comma, colon, indent, sort_keys)


class Printer:
    """Prints one nested value. Leaves keep their paths; keys and brackets get their container's.

    Tools are printed on every render, so punctuation is gathered into a `lead` and written
    together with whatever follows it.
    """

    def __init__(self, style: Style, budget: RenderBudget) -> None:
        self._style = style
        self._budget = budget
        self._parts: list[str] = []
        self._pieces: list[Piece] = []
        self._chars = 0

    def print(self, value: object) -> Traced:
        """The value as traced text."""
        self._value(value, "", None, None, None, 0)
        return make("".join(self._parts), tuple(self._pieces))

    def _write(self, text: str, path: str | None, scope: Scope | None) -> None:
        """Add text, to the last piece if that has the same origin."""
        if not text:
            return
        self._parts.append(text)
        self._chars += len(text)
        if self._pieces:
            length, last_site, last_path, last_scope = self._pieces[-1]
            if last_path is path and last_site is None and last_scope is scope:
                self._pieces[-1] = (length + len(text), None, path, scope)
                return
        self._pieces.append((len(text), None, path, scope))

    def _value(
        self,
        value: object,
        lead: str,
        key: object,
        outer: str | None,
        scope: Scope | None,
        depth: int,
    ) -> None:
        """Write `lead`, which belongs to the container at `outer`, then the value at its `key`."""
        if isinstance(value, str):
            self._string(value, lead, outer, scope)
            return
        self._write(lead, outer, scope)
        if isinstance(value, dict | list | tuple):
            self._container(value, depth)
        else:
            self._write(self._scalar(value), _scalar_path(value, outer, key), scope)

    def _scalar(self, value: object) -> str:
        if self._style.escape is None:
            return repr(value)
        if value is None or type(value) is bool:
            return _JSON_CONSTANTS[value]
        return json.dumps(value)

    def _string(self, value: str, lead: str, outer: str | None, scope: Scope | None) -> None:
        escape = self._style.escape
        quoted = (escape or repr)(value)
        inner = quoted[1:-1]
        pieces = pieces_of(value)
        if len(pieces) == 1:
            _, site, path, own_scope = pieces[0]
            pieces = ((len(inner), site, path, own_scope),)
        elif escape is not None:
            pieces = piecewise(lambda part: escape(part)[1:-1], value)._pieces
        else:  # `repr` picks its quotes for the whole string, so it can't go piece by piece.
            pieces = pieces_of(carry(inner, value))
        self._write(lead + quoted[0], outer, scope)
        self._parts.append(inner)
        self._pieces += pieces
        self._chars += len(quoted)
        self._write(quoted[-1], outer, scope)

    def _container(self, value: Json | Sequence[object], depth: int) -> None:
        style = self._style
        path = scope = None
        if type(value) is Fields or type(value) is Items:
            path = value._path
            scope = value._scope
        opening, closing = self._brackets(value)
        if not value:
            self._write(opening + closing, path, scope)
            return
        margin = ""
        if style.indent is not None:
            self._budget.allot(len(style.indent) * (depth + 1))
            margin = "\n" + style.indent * (depth + 1)
            closing = "\n" + style.indent * depth + closing
        is_object = isinstance(value, dict)
        lead = opening + margin
        for key, item in self._entries(value):
            if type(key) is Traced:
                self._string(key, lead, path, scope)
                lead = style.colon
            elif is_object:
                lead += self._key(key) + style.colon
            self._value(item, lead, key, path, scope, depth + 1)
            lead = style.comma + margin
            if self._chars > _UNCHECKED_CHARS:
                self._budget.limit(self._chars, len(self._parts))
        self._write(closing, path, scope)

    def _brackets(self, value: Json | Sequence[object]) -> tuple[str, str]:
        if isinstance(value, dict):
            return "{", "}"
        if self._style.escape is not None or not isinstance(value, tuple):
            return "[", "]"
        if len(value) == 1:
            return "(", ",)"
        return "(", ")"

    def _entries(self, value: Json | Sequence[object]) -> Iterable[tuple[object, object]]:
        """Each key or index, with its value."""
        if not isinstance(value, dict):
            return enumerate(value)
        if self._style.sort_keys:
            return sorted(dict.items(value))
        return dict.items(value)

    def _key(self, key: object) -> str:
        if self._style.escape is None:
            return repr(key)
        if isinstance(key, str):
            return self._style.escape(key)
        return json.dumps({key: 0}).removeprefix("{").removesuffix(": 0}")


def _scalar_path(value: object, outer: str | None, key: object) -> str | None:
    """The path of a number, a boolean or null. Only numbers carry their own."""
    if type(value) is Integer or type(value) is Real:
        return value._path
    if outer is None:
        return None
    if type(key) is int:
        return f"{outer}[{key}]"
    return f"{outer}.{key}"


def percent_format(form: Traced, values: Any, text_of: TextOf, budget: RenderBudget) -> str:
    """`form % values`, one field at a time."""
    positional = list(values) if isinstance(values, tuple) else [values]
    parts: list[str] = []
    position = 0
    chars = 0
    for field in _PERCENT_FIELD.finditer(form):
        spec = str.__str__(field[0])
        bracketed_name = field[1]
        taken = []
        if not bracketed_name and spec != "%%":
            taken = positional[: spec.count("*") + 1]  # Each star takes a width before the value.
            del positional[: len(taken)]
        widths = " ".join(str(width) for width in taken[:-1])
        budget.allot_widths(spec.rpartition(")")[2] + widths)
        if bracketed_name:
            value = values[bracketed_name[1:-1]]
            formatted = spec % values
        else:
            value = taken[-1] if taken else ""
            formatted = spec % tuple(taken)
        parts.append(form[position : field.start()])
        parts.append(carry(str.__str__(formatted), text_of(value)))
        position = field.end()
        chars += len(formatted)
        budget.limit(chars)
    str.__mod__(form, values)  # Raises as Python does for too many or too few values.
    return _NO_SEPARATOR.join([*parts, form[position:]])


class TracingFormatter(SandboxedFormatter):
    """One call of `str.format`, with the sandbox's checks on attribute access."""

    def __init__(
        self, environment: SandboxedEnvironment, text_of: TextOf, budget: RenderBudget
    ) -> None:
        super().__init__(environment)
        self._text_of = text_of
        self._budget = budget
        self._fields: list[str] = []
        self._chars = 0

    def convert_field(self, value: object, conversion: str | None) -> object:
        if conversion is None:
            return value
        return carry(super().convert_field(value, conversion), self._text_of(value))

    def format_field(self, value: object, format_spec: str) -> str:
        self._budget.allot_widths(format_spec)
        source = self._text_of(value)
        field = carry(format(value, format_spec), source)
        self._fields.append(field)
        self._chars += len(field)
        self._budget.limit(self._chars)
        return field

    def traced_format(
        self, form: Traced, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> str:
        """`form.format(*args, **kwargs)`."""
        plain_form = str.__str__(form)
        text = self.vformat(plain_form, args, kwargs)
        fields = iter(self._fields)
        parts: list[str] = []
        position = 0
        for literal, name, spec, _ in self.parse(plain_form):
            position = form.find(literal, position)
            parts.append(form[position : position + len(literal)])
            position += len(literal)
            if name is None:
                continue
            for _ in range((spec or "").count("{")):  # The fields inside its spec came first.
                next(fields)
            parts.append(next(fields))
            position = form.find("}", position) + 1
        return carry(text, _NO_SEPARATOR.join(parts))
