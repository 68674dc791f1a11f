"""A model's syntax as data: what it writes, with slots for the parts that vary.

`compiler/` turns it into a state machine. docs/formats.md describes each key.
"""

import re
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

HEADING_SLOTS = ("name", "id", "index", "any")
ARGUMENT_SLOTS = ("json", "parameters", "python", "object")
PARAMETER_SLOTS = ("key", "value", "json", "type", "is_string", "index", "any")

_SLOT = re.compile(r"\{(" + "|".join({*HEADING_SLOTS, *ARGUMENT_SLOTS, *PARAMETER_SLOTS}) + r")\}")


class TomlTable(BaseModel):
    """A table of a format file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Parts(NamedTuple):
    """A pattern, taken apart. There is one text more than there are slots.

    >>> Parts.of("<call>{name}:{json}")
    Parts(texts=['<call>', ':', ''], slots=['name', 'json'])
    """

    texts: list[str]
    slots: list[str]

    @classmethod
    def of(cls, pattern: str) -> "Parts":
        pieces = _SLOT.split(pattern)
        return cls(pieces[::2], pieces[1::2])


def fill(pattern: str, **values: str) -> str:
    """A pattern with values in its slots. A slot without a value stays."""
    return _SLOT.sub(lambda slot: values.get(slot[1], slot[0]), pattern)


class ReasoningSyntax(TomlTable):
    """The texts around reasoning."""

    open: str = Field(pattern=r"\S")
    close: str = Field(pattern=r"\S")
    label: str = ""
    """Text after `open` that is no reasoning, such as a channel's name."""
    also: list[tuple[str, str]] = Field(default_factory=list)
    """Other spellings of `open` and `close`."""
    starts_open: bool = False
    """Whether an output starts inside reasoning, unless `thinking` says otherwise."""


class ContentSyntax(TomlTable):
    """The markup around an answer, none of which the client gets."""

    open: str = ""
    close: str = ""
    ignore: list[str] = Field(default_factory=list)
    """Other markers that are dropped, wherever they stand outside calls."""
    stops: list[str] = Field(default_factory=list)
    """Markers that end the output."""


class CallSyntax(TomlTable):
    """How calls are written: `before`, each `call` with `between` between them, and `after`."""

    before: str = ""
    call: str
    between: str | None = None
    """None if the model writes one call at most."""
    after: str = ""
    parameter: str = ""
    """The pattern of each of the `{parameters}`."""
    between_parameters: str = ""
    quote: str = ""
    """The marker on each side of a string in an `{object}`."""
    verbatim: tuple[str, str] | None = None
    """Markers between which a `{value}` may hold any text, such as CDATA's."""
    addressee: str | None = None
    """The `{name}` that makes no call: what follows it is content."""
    in_reasoning: bool = True
    """Whether a call may begin inside reasoning, and so end it."""
    opener_is_optional: bool = False
    """Whether JSON objects or a Python list are calls even without the text before them."""
    after_content: bool = True
    """Whether calls that no marker opens may follow content."""
    arguments_are_optional: bool = False
    """Whether a call without arguments may leave out their markup too."""

    @property
    def style(self) -> str:
        """The slot that holds the arguments."""
        return next(slot for slot in Parts.of(self.call).slots if slot in ARGUMENT_SLOTS)

    @model_validator(mode="after")
    def _check_slots(self) -> Self:
        slots = Parts.of(self.call).slots
        if sum(slot in ARGUMENT_SLOTS for slot in slots) != 1:
            raise ValueError("call needs exactly one of {json}, {parameters}, {python}, {object}")
        if "name" not in slots and "id" not in slots:
            raise ValueError("call needs {name}, or an {id} that holds the name")
        _only(slots, (*HEADING_SLOTS, *ARGUMENT_SLOTS), "call")
        for key in ("before", "between", "after", "between_parameters"):
            _only(Parts.of(getattr(self, key) or "").slots, (), key)
        if (self.style == "parameters") != bool(self.parameter):
            raise ValueError("{parameters} in call, and the key parameter, go together")
        if self.parameter:
            self._check_parameter()
        return self

    def _check_parameter(self) -> None:
        slots = Parts.of(self.parameter).slots
        _only(slots, PARAMETER_SLOTS, "parameter")
        values = [index for index, slot in enumerate(slots) if slot in ("value", "json")]
        if len(values) != 1 or "key" not in slots[: values[0]]:
            raise ValueError("parameter needs {key}, and after it one {value} or {json}")


def _only(slots: list[str], allowed: tuple[str, ...], key: str) -> None:
    for slot in slots:
        if slot not in allowed:
            raise ValueError(f"{{{slot}}} has no meaning in {key}")


class Syntax(TomlTable):
    """All that a model writes around its reasoning, its answer and its calls."""

    reasoning: ReasoningSyntax | None = None
    content: ContentSyntax = Field(default_factory=ContentSyntax)
    calls: CallSyntax | None = None
