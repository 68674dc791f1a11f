"""The state of one render. The generated code calls its methods in place of Python's operators."""

import operator
from collections.abc import Iterable
from contextvars import ContextVar
from time import monotonic
from typing import Any

from jinja2 import Undefined

from workbench.templates.engine.budget import Budget
from workbench.templates.engine.inputs import Fields, Integer, Items, Real
from workbench.templates.engine.stringify import Printer, Style, percent_format
from workbench.templates.engine.traced import (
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

# What an output statement yields: the text, where it was written, and while rendering what.
Output = tuple[Traced, Site | None, Scope | None]

CURRENT: ContextVar["Run"] = ContextVar("render")
_EMPTY = make("", ())
_SEQUENCES = (str, list, tuple, bytes)


class Run(Budget):
    def __init__(self, constants: list[Traced], messages: int) -> None:
        super().__init__(messages)
        self.constants = constants
        self.scope: Scope | None = None
        self.ran: set[int] = set()
        # Conversions that the checks ask about, as (kind, request path or text).
        self.notes: set[tuple[str, str]] = set()

    def enter(self, item: Any, outer: Scope | None) -> None:
        """A loop starts a turn. If its item is a message, a content part or a tool, what follows belongs to that."""
        if monotonic() > self.deadline:
            self.overdue()
        scope = item._scope if type(item) is Fields else None
        self.scope = scope if scope is not None and scope.item == item._path else outer

    def visit(self, item: Any) -> Any:
        """The same, for a loop over indexes that has looked up `messages[i]`."""
        self.enter(item, self.scope)
        return item

    def own(self, literal: Traced) -> Traced:
        """A literal that is saved for later belongs to the item being rendered now."""
        scope = self.scope
        if scope is None:
            return literal
        return make(
            literal, tuple([(length, site, None, scope) for length, site, _, _ in literal._pieces])
        )

    def text(self, value: Any) -> Traced:
        """`str(value)`."""
        kind = type(value)
        if kind is Traced:
            return value  # type: ignore[no-any-return]
        if isinstance(value, str):
            return traced(value)
        if kind is Undefined:
            return _EMPTY
        if kind is Integer or kind is Real:
            return from_field(str(value), value._path)
        if kind in (Fields, Items, dict, list, tuple):
            text = Printer(Style(), self).print(value)
            if path := next((path for _, _, path, _ in text._pieces if path), None):
                self.notes.add(("repr", path))
            return text
        return from_field(str(value), None)

    def escape(self, value: Any) -> Traced:
        return traced(self._escaped(value if isinstance(value, str) else self.text(value)))

    def _escaped(self, text: str) -> str:
        result = escaped(text)
        if len(result) != len(text):
            pairs = zip(pieces_of(text), pieces_of(result), strict=True)
            self.notes.update(("html", old[2]) for old, new in pairs if old[2] and old[0] != new[0])
        return result

    def concat(self, values: Iterable[Any]) -> Traced:
        """The `~` operator."""
        texts = [self.text(value) for value in values]
        pieces = [piece for text in texts for piece in text._pieces]
        self.allot(sum(map(len, texts)), len(pieces))
        return make("".join(texts), tuple(pieces))

    def terms(self, values: tuple[Any, ...], sites: tuple[Site, ...]) -> list[Output]:
        """`{{ a + b + c }}`. Strings are written one by one, each from its own place."""
        scope = self.scope
        outputs: list[Output] = []
        for value, site in zip(values, sites, strict=False):
            if type(value) is not Traced:
                total = values[0]
                for other in values[1:]:
                    total = self.add(total, other)
                return [(self.text(total), sites[0], scope)]
            outputs.append((value, site, scope))
        return outputs

    def add(self, left: Any, right: Any) -> Any:
        if type(left) is Traced and type(right) is Traced:
            self.allot(len(left) + len(right), len(left._pieces) + len(right._pieces))
            return make(str.__add__(left, right), left._pieces + right._pieces)
        if isinstance(left, str) and isinstance(right, str):
            self.allot(len(left) + len(right), len(pieces_of(left)) + len(pieces_of(right)))
            if hasattr(left, "__html__") or hasattr(right, "__html__"):
                left, right = self._escaped(left), self._escaped(right)
            return add(left, right)
        if isinstance(left, _SEQUENCES) and isinstance(right, _SEQUENCES):
            self.allot(0, len(left) + len(right))
        return left + right

    def multiply(self, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            self.allot_number(left.bit_length() + right.bit_length())
        sequence, times = (right, left) if isinstance(left, int) else (left, right)
        if not isinstance(sequence, _SEQUENCES) or not isinstance(times, int):
            return left * right
        self.weigh(sequence, max(times, 0))
        if type(sequence) is not Traced or times < 1:
            return left * right
        pieces = sequence._pieces
        if len(pieces) == 1:
            _, site, path, scope = pieces[0]
            return make(
                left * right,
                ((len(sequence) * times, site and (site[0], site[1], False), path, scope),),
            )
        self.allot(0, len(pieces) * times)
        return make(left * right, pieces * times)

    def power(self, base: Any, exponent: Any) -> Any:
        if isinstance(base, int) and isinstance(exponent, int):
            self.allot_number((abs(base).bit_length() - 1) * exponent if base else 0)
        return base**exponent

    def modulo(self, left: Any, right: Any) -> Any:
        if isinstance(left, str | bytes):
            form = traced(left if isinstance(left, str) else left.decode("latin-1"))
            if type(left) in (str, Traced):
                return percent_format(form, right, self.text, self)
            self.allot_widths(form + (str(right) if "*" in form else ""))
        return operator.mod(left, right)

    def literal(self, value: Any) -> Any:
        """A list, tuple or dict that the template wrote out."""
        self.weigh(value)
        return value

    def join(self, outputs: Iterable[Output | str]) -> Traced:
        """The text of a macro or a block, with every character placed."""
        texts: list[str] = []
        pieces: list[Piece] = []
        chars = 0
        for output in outputs:
            # Call blocks, filter blocks and recursive loops yield their text bare.
            text, site, scope = (
                output if type(output) is tuple else (self.text(output), None, self.scope)
            )
            texts.append(text)
            for length, own_site, path, own_scope in text._pieces:
                pieces.append((length, own_site or site, path, own_scope or scope))
                chars += length
            if chars > 100_000:
                self.limit(chars, len(pieces))
        self.allot(chars, len(pieces))
        return make("".join(texts), tuple(pieces))

    def generated(self, text: str) -> Traced:
        """The body of `{% generation %}`. The mark travels with the characters, so it is right inside macros too."""
        marked = [
            (
                length,
                site,
                path,
                Scope(scope.message, scope.item, True) if scope else Scope(None, None, True),
            )
            for length, site, path, scope in pieces_of(text)
        ]
        return make(text, tuple(marked))
