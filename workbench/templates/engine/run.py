"""The state of one render. The generated code calls its methods in place of Python's operators."""

import operator
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import reduce
from typing import Any, Literal

from jinja2 import Undefined

from workbench.templates.engine.budget import RenderBudget
from workbench.templates.engine.inputs import Fields, Integer, Items, Real
from workbench.templates.engine.source_map import SourceMap
from workbench.templates.engine.stringify import PYTHON_STYLE, Printer, percent_format
from workbench.templates.engine.traced import (
    NO_SCOPE,
    Piece,
    Scope,
    Site,
    Traced,
    add,
    escaped,
    from_field,
    make,
    pieces_of,
    traced,
)

Output = tuple[Traced, Site, Scope | None]
"""What an output statement yields: the text, where it was written, and while rendering what."""

NoteKind = Literal["repr", "json", "json-string", "ascii", "html", "date"]

CURRENT: ContextVar["Run"] = ContextVar("render")
_EMPTY = make("", ())
_SEQUENCES = (str, list, tuple, bytes)
_UNCHECKED_CHARS = 100_000


class Run(RenderBudget):
    """One render in progress.

    `scope` is the request item being rendered. `reached` has a flag for each of the program's
    checkpoints. `notes` holds the conversions that checks ask about, each with the request path
    that was converted, or for a date its text.
    """

    def __init__(self, messages: int, checkpoints: int) -> None:
        super().__init__(messages)
        self.source_map = SourceMap()
        self.scope: Scope | None = None
        self.reached = [False] * checkpoints
        self.notes: set[tuple[NoteKind, str]] = set()

    # Whose text is being written

    def visit(self, item: object) -> object:
        """Make `messages[i]` the scope, now that a loop over indexes has looked it up.

        Only a message, a content part or a tool is a scope. A loop over those themselves enters
        each by `shortcuts.entered`.
        """
        self.tick()
        if type(item) is Fields and item._scope and item._scope.item == item._path:
            self.scope = item._scope
        return item

    def own(self, literal: Traced) -> Traced:
        """A literal as part of the item being rendered now, though it may be written later."""
        scope = self.scope
        if scope is None:
            return literal
        pieces = [(length, site, None, scope) for length, site, _, _ in literal._pieces]
        return make(literal, tuple(pieces))

    def generated(self, text: str) -> Traced:
        """The body of `{% generation %}`, marked.

        The mark travels with the characters, so it is right inside macros too.
        """
        pieces: list[Piece] = []
        for length, site, path, scope in pieces_of(text):
            owner = scope or NO_SCOPE
            pieces.append((length, site, path, Scope(owner.message, owner.item, True)))
        return make(text, tuple(pieces))

    # Values as text

    def text(self, value: object) -> Traced:
        """`str(value)`."""
        if type(value) is Traced:
            return value
        if isinstance(value, str):
            return traced(value)
        if type(value) is Undefined:
            return _EMPTY
        if type(value) is Integer or type(value) is Real:
            return from_field(str(value), value._path)
        if type(value) not in (Fields, Items, dict, list, tuple):
            return from_field(str(value), None)
        text = Printer(PYTHON_STYLE, self).print(value)
        for _, _, path, _ in text._pieces:
            if path:
                self.notes.add(("repr", path))
                break
        return text

    def escape(self, value: object) -> Traced:
        """`str(value)`, HTML-escaped unless it is marked safe."""
        text = value if isinstance(value, str) else self.text(value)
        return traced(self._escaped(text))

    def _escaped(self, text: str) -> str:
        result = escaped(text)
        if len(result) != len(text):
            self.note_changes("html", text, result)
        return result

    def note_changes(self, kind: NoteKind, before: str, after: str) -> None:
        """Note each request field whose length an escaping changed."""
        for old, new in zip(pieces_of(before), pieces_of(after), strict=False):
            length, _, path, _ = new
            if path and length != old[0]:
                self.notes.add((kind, path))

    # Joining text

    def concat(self, values: Iterable[object]) -> Traced:
        """The `~` operator."""
        texts = [self.text(value) for value in values]
        pieces: list[Piece] = []
        for text in texts:
            pieces += text._pieces
        return self.joined(texts, tuple(pieces))

    def joined(self, texts: Sequence[str], pieces: tuple[Piece, ...]) -> Traced:
        """The texts as one, whose origins are `pieces`."""
        self.allot(sum(map(len, texts)), len(pieces))
        result = Traced("".join(texts))
        result._pieces = pieces
        return result

    def terms(self, values: tuple[object, ...], sites: tuple[Site, ...]) -> list[Output]:
        """The outputs of `{{ a + b + c }}`. Traced strings are each written from their own site."""
        scope = self.scope
        outputs: list[Output] = []
        for value, site in zip(values, sites, strict=False):
            if type(value) is not Traced:
                return [(self.text(self.sum(values)), sites[0], scope)]
            outputs.append((value, site, scope))
        return outputs

    def join(self, outputs: Iterable[Output | str]) -> Traced:
        """The text of a macro or a block, with every character placed."""
        texts: list[str] = []
        pieces: list[Piece] = []
        chars = 0
        site: Site | None
        for output in outputs:
            if type(output) is tuple:
                text, site, scope = output
            else:  # Call blocks, filter blocks and recursive loops yield their text bare.
                text = self.text(output)
                site = None
                scope = self.scope
            texts.append(text)
            for length, own_site, path, own_scope in text._pieces:
                pieces.append((length, own_site or site, path, own_scope or scope))
                chars += length
            if chars > _UNCHECKED_CHARS:
                self.limit(chars, len(pieces))
        self.allot(chars, len(pieces))
        return make("".join(texts), tuple(pieces))

    # Operators, which can build something huge

    def sum(self, values: tuple[object, ...]) -> object:
        """`a + b + c`."""
        return reduce(self.add, values)

    def add(self, left: Any, right: Any) -> object:
        """The `+` operator."""
        if type(left) is Traced and type(right) is Traced:
            self.allot(len(left) + len(right), len(left._pieces) + len(right._pieces))
            return make(str.__add__(left, right), left._pieces + right._pieces)
        if isinstance(left, str) and isinstance(right, str):
            self.allot(len(left) + len(right), len(pieces_of(left)) + len(pieces_of(right)))
            if hasattr(left, "__html__") or hasattr(right, "__html__"):
                return add(self._escaped(left), self._escaped(right))
            return add(left, right)
        if isinstance(left, _SEQUENCES) and isinstance(right, _SEQUENCES):
            self.allot(0, len(left) + len(right))
        return left + right

    def multiply(self, left: Any, right: Any) -> object:
        """The `*` operator."""
        if isinstance(left, int) and isinstance(right, int):
            self.allot_number(left.bit_length() + right.bit_length())
        elif isinstance(left, int) and isinstance(right, _SEQUENCES):
            return self._repeat(right, left)
        elif isinstance(left, _SEQUENCES) and isinstance(right, int):
            return self._repeat(left, right)
        return left * right

    def _repeat(self, sequence: Sequence[object], times: int) -> object:
        self.weigh(sequence, max(times, 0))
        repeated = operator.mul(sequence, times)
        if type(sequence) is not Traced or times < 1:
            return repeated
        pieces = sequence._pieces
        if len(pieces) != 1:
            self.allot(0, len(pieces) * times)
            return make(repeated, pieces * times)
        _, site, path, scope = pieces[0]
        if site is not None:
            line, column, _ = site
            site = (line, column, False)  # The copies do not stand in the template.
        return make(repeated, ((len(repeated), site, path, scope),))

    def power(self, base: Any, exponent: Any) -> object:
        """The `**` operator."""
        if isinstance(base, int) and isinstance(exponent, int) and base:
            self.allot_number((abs(base).bit_length() - 1) * exponent)
        return base**exponent

    def modulo(self, left: object, right: object) -> object:
        """The `%` operator, on numbers or as formatting."""
        if type(left) is int and type(right) is int:  # `loop.index0 % 2`, for every message.
            return left % right
        if type(left) is str or type(left) is Traced:
            return percent_format(traced(left), right, self.text, self)
        if isinstance(left, str | bytes):
            form = left if isinstance(left, str) else left.decode("latin-1")
            self.allot_widths(form)
            if "*" in form:  # The widths are among the values.
                self.allot_widths(str(right))
        return operator.mod(left, right)

    def literal(self, value: object) -> object:
        """A list, tuple or dict that the template wrote out."""
        self.weigh(value)
        return value
