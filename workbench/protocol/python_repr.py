"""What Python prints for values and for client libraries' objects, read back as JSON values.

Nothing is run. Python's own parser would refuse the `<object at 0x7f>` that logs are full of.
"""

import ast
import re
import warnings

from workbench.core import limits
from workbench.core.values import Json

_GAP = re.compile(r"\s*+")
_STRING = re.compile(r"""[bu]?(?:'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+")""")
_OPEN_STRING = re.compile(r"""[bu]?['"][^\n]*+\Z|<[^\n]*+\Z""")
_NUMBER = re.compile(r"-?\d{1,100}(?P<fraction>(?:\.\d*)?(?:[eE][-+]?\d+)?)(?!\d)")
_NAME = re.compile(r"-?[A-Za-z_][\w.]*+(?:\[[\w., \[\]]*\](?=\())?")
_KEYWORD = re.compile(r"\s*+(\w++)=")
_LOOSE_KEYWORD = re.compile(r",? *+(\w++)=")
_ENUM = re.compile(r"<[\w.]+: (?=['\"\d])")
_OPAQUE = re.compile(r"<(?:[^<>\n]++|<(?:[^<>\n]++|<[^<>\n]*+>)*+>)*+>")
# LiteLLM's filter turns `api_key='...'` into `REDACTED'`.
_UNSET = re.compile(r"REDACTED'?|NOT_GIVEN|omit|<[\w.]*\b(?:Omit|NotGiven) object at \w+>")
_CONSTANTS = {
    "None": None,
    "True": True,
    "False": False,
    "null": None,
    "true": True,
    "false": False,
    "nan": None,
    "inf": None,
    "-inf": None,
}
_LEFT_OUT = object()  # An argument that a client was not given.


class ReprError(ValueError):
    """The text is no printed value from `position` on. With `is_cut`, more text may mend it."""

    def __init__(self, reason: str, position: int, *, is_cut: bool = False) -> None:
        super().__init__(reason)
        self.position = position
        self.is_cut = is_cut


def read_repr(text: str) -> object:
    """The value that the text shows, with a dict for each object.

    >>> read_repr("Choice(delta=ChoiceDelta(content='Hi', tool_calls=None), index=0)")
    {'delta': {'content': 'Hi', 'tool_calls': None}, 'index': 0}

    Any other text raises `ValueError`.
    """
    value, end = read_repr_at(text, 0)
    if text[end:].strip():
        raise ReprError("more follows the value", end)
    return value


def read_repr_at(text: str, position: int) -> tuple[object, int]:
    """The value that begins at a position, and where it ends."""
    reader = _ReprReader(text, position)
    with warnings.catch_warnings(action="ignore"):  # They are about escapes in the text.
        value = reader.keywords() or reader.value(0)
    return (None if value is _LEFT_OUT else value), reader.position


class _ReprReader:
    def __init__(self, text: str, position: int) -> None:
        self._text = text
        self.position = position

    def value(self, depth: int) -> object:
        if depth > limits.JSON_DEPTH:
            raise self._error("it is nested too deeply")
        self._take(_GAP)
        if string := self._take(_STRING):
            return self._joined_strings(string, may_go_on=depth > 0)
        if self._take_mark("{"):
            return self._dict_or_set(depth + 1)
        if self._take_mark("["):
            return self._arguments("]", depth + 1)[0]
        if self._take_mark("("):
            items, _ = self._arguments(")", depth + 1)
            has_comma = self._text.startswith(",)", self.position - 2)
            return items[0] if len(items) == 1 and not has_comma else items
        return self._atom(depth)

    def keywords(self) -> Json:
        """The fields on a line such as `a=1 b='x'`, as `str` prints a pydantic model."""
        named: Json = {}
        while keyword := self._take(_LOOSE_KEYWORD):
            named[keyword[1]] = self.value(0)
        return _given(named)

    def _atom(self, depth: int) -> object:
        if number := self._take(_NUMBER):
            return float(number[0]) if number["fraction"] else int(number[0])
        if self._take(_UNSET):
            return _LEFT_OUT
        if self._take(_ENUM):
            value = self.value(depth + 1)
            self._require(">")
            return value
        if opaque := self._take(_OPAQUE):
            return opaque[0]
        start = self.position
        name = None if _OPEN_STRING.match(self._text, start) else self._take(_NAME)
        if name is not None and name[0] in _CONSTANTS:
            return _CONSTANTS[name[0]]
        if name is not None and self._take_mark("("):
            return self._object(name[0], start, depth + 1)
        if self._text.startswith("...", start):
            raise self._error("a part was left out")
        raise self._error("a value should stand here")

    def _object(self, name: str, start: int, depth: int) -> object:
        """An object's fields. One without any, such as a date, stays the text that it is."""
        items, named = self._arguments(")", depth)
        if not items:
            return named
        if isinstance(items[-1], dict) or (len(items) == 1 and name.endswith(("URL", "Url"))):
            return items[-1]
        if name == "OrderedDict" and isinstance(items[0], list):
            pairs = [pair for pair in items[0] if isinstance(pair, list) and len(pair) == 2]
            return {str(key): value for key, value in pairs}
        return self._text[start : self.position]

    def _joined_strings(self, first: re.Match[str], *, may_go_on: bool) -> str:
        """A string, which `pprint` may have cut into several."""
        parts = [self._string(first[0])]
        while may_go_on and self._take(_GAP) and (string := self._take(_STRING)):
            parts.append(self._string(string[0]))
        return "".join(parts)

    def _string(self, literal: str) -> str:
        if "\\" not in literal:
            return literal.lstrip("bu")[1:-1]
        try:
            value = ast.literal_eval(literal)  # The pattern lets only one string through.
        except (SyntaxError, ValueError) as error:
            raise self._error("a string has a broken escape") from error
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return str(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def _dict_or_set(self, depth: int) -> object:
        members: Json = {}
        items = []
        while not self._take_mark("}"):
            key = self.value(depth)
            if self._take_mark(":"):
                members[str(key)] = self.value(depth)
            elif key is not _LEFT_OUT:
                items.append(key)
            self._end_item("}")
        if members and items:
            raise self._error("a key has no value")
        return _given(members) if members or not items else items

    def _arguments(self, closing: str, depth: int) -> tuple[list[object], Json]:
        items = []
        named: Json = {}
        while not self._take_mark(closing):
            if keyword := self._take(_KEYWORD):
                named[keyword[1]] = self.value(depth)
            else:
                items.append(self.value(depth))
            self._end_item(closing)
        return [item for item in items if item is not _LEFT_OUT], _given(named)

    def _end_item(self, closing: str) -> None:
        if not self._text.startswith(closing, self._after_gap()):
            self._require(",")

    def _after_gap(self) -> int:
        self._take(_GAP)
        return self.position

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._text, self.position)
        if found is not None:
            self.position = found.end()
        return found

    def _take_mark(self, mark: str) -> bool:
        is_there = self._text.startswith(mark, self._after_gap())
        self.position += is_there
        return is_there

    def _require(self, mark: str) -> None:
        if not self._take_mark(mark):
            raise self._error(f"{mark!r} should stand here")

    def _error(self, reason: str) -> ReprError:
        is_cut = _OPEN_STRING.match(self._text, self.position) is not None
        return ReprError(reason, self.position, is_cut=is_cut)


def _given(members: Json) -> Json:
    return {name: value for name, value in members.items() if value is not _LEFT_OUT}
