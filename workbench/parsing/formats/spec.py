"""The shape of an output format, as its TOML file gives it. docs/formats.md describes each key."""

import re
from collections.abc import Iterator
from typing import Literal, SupportsIndex, get_args

from pydantic import Field, model_validator

from workbench.parsing.formats.syntax import Syntax, TomlTable

# What a state's text can mean: something outside calls, a part of one call, or whole calls.
Outside = Literal["reasoning", "content", "discard", "ended", "header"]
Inside = Literal[
    "layout", "label", "name", "id", "json", "key", "type", "value", "elements", "object", "string"
]
Whole = Literal["json_calls", "python_calls"]
Meaning = Literal[Outside, Inside, Whole]
OUTSIDE_CALLS = frozenset(get_args(Outside))
WHOLE_CALLS = frozenset(get_args(Whole))

# The patterns that compiled syntaxes use. All take linear time.
NAME_IN_ID = r"(?s)(?P<id>(?:functions\.)?+(?P<name>[^:]+)(?::.*)?:\d+)"
QUOTED_NAME = r"""["']?(?P<name>[^"'\s]+)["']?$"""
QUOTED_KEY = r"""["']?(?P<name>.*?)["']?$"""
ADDRESSED_NAME = r"^\s*+(?P<name>[\w.-]++)\s*+$"


class Route(TomlTable):
    """The state to go to if a header matches the pattern. Its group `name` names a call."""

    pattern: re.Pattern[str]
    to: str


class Move(TomlTable):
    """What a marker does in a state. A plain string stands for `to` alone."""

    to: str
    keep: bool = False
    """Whether the marker's characters are also the next state's first text."""
    next_call: bool = False
    """Whether the marker ends one call and begins another."""
    only_id: bool = False
    """Whether the marker counts only as its own token, never as text."""
    choose: list[Route] = Field(default_factory=list)
    """For the end of a header, the routes to try before `to`."""
    unproved: bool = False
    """Whether the marker could be prose. Unless a call follows, it and any header are content."""
    recovers: str = ""
    """What the model did wrong, if only a malformed output comes this way."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        if isinstance(value, str):
            return {"to": value}
        return value


class CallKeys(TomlTable):
    """The keys of a call's JSON object. `name`, `id`, `arguments` and `parameters` always work."""

    name: str = "name"
    id: str = "id"
    arguments: str = "arguments"
    name_is_key: bool = False
    """Whether a call is `{"tide": {...}}`."""
    wrapper: str | None = None
    """The key of an inner object that holds the others, as OpenAI's `function` does."""
    others: list[str] = Field(default_factory=list)
    """The keys whose values are markup."""


class State(TomlTable):
    """One state of the parser: what text means in it, and the ways out."""

    text: Meaning
    on: dict[str, Move] = Field(default_factory=dict)
    """The moves, by the name of their marker."""
    peek: dict[str, str] = Field(default_factory=dict)
    """The next state, by the first character that is not blank. "*" stands for all others."""
    otherwise: str | None = None
    """The state for text that the reader hands back."""
    pattern: re.Pattern[str] | None = None
    """What finds the group `name`, and perhaps `id`, in a name or a key."""
    trim_newlines: bool = False
    """Whether one newline at each end of a value is markup."""
    may_end: bool = False
    """Whether the output may end here, once the arguments are whole."""
    separator: str = ""
    """What joins this stretch of reasoning or content to an earlier one."""
    in_heading: bool = False
    """For layout or a label: whether the call's name or id is still to come."""
    keys: CallKeys = Field(default_factory=CallKeys)
    """For `json_calls`."""
    python: bool = False
    """Whether an `object` is Python's keyword arguments, in parentheses."""
    is_literal: bool = False
    """Whether a value is written as JSON even if it is a string."""
    is_guarded: bool = False
    """Whether markers are data inside a literal value's strings and brackets."""
    tags: tuple[str, str] = ("<{key}>", "</{key}>")
    """What opens and closes each of the `elements`."""

    def edges(self) -> Iterator[tuple[str, str]]:
        """Each way out, as a label and a state."""
        for marker, move in self.on.items():
            targets = [route.to for route in move.choose] + [move.to]
            for target in dict.fromkeys(targets):
                yield marker, target
        for first_char, target in self.peek.items():
            label = "text" if first_char == "*" else first_char
            yield label, target
        if self.otherwise:
            yield "other text", self.otherwise


class Thinking(TomlTable):
    """The names of the markers around reasoning, and of the state between them."""

    open: str
    close: str
    state: str
    starts_open: bool = False
    """Whether an output starts in that state, unless `thinking` says otherwise."""


class Writing(TomlTable):
    """How a call is written, for `tool_choice`. Without `between`, there is one call at most."""

    before: str = ""
    begin: str
    arguments: str = "json"
    end: str = ""
    between: str | None = None
    after: str = ""
    parameter: str = ""
    between_parameters: str = ""
    quote: str = ""


class Format(TomlTable):
    """How a family of models writes reasoning and calls, as a state machine."""

    version: Literal[1, 2] = 1
    name: str
    description: str = ""
    start: str
    thinking: Thinking | None = None
    markers: dict[str, str] = Field(default_factory=dict)
    """Each marker's text, by its name."""
    punctuation: dict[str, str] = Field(default_factory=dict)
    """Like markers, but ordinary text wherever no state waits for them."""
    states: dict[str, State]
    writing: Writing | None = None
    peers: dict[str, str] = Field(default_factory=dict)
    """What other projects call their parsers for this format."""
    hints: list[str] = Field(default_factory=list)
    """Texts by which a template is known as this family's, although it writes no calls."""
    syntax: Syntax | None = None
    """What the states were compiled from. A version 1 file gives them directly."""
    source: str = Field("", repr=False)
    """The TOML that it was read from."""

    __hash__ = object.__hash__  # By identity, so that a format can be the key of a cache.

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """Pickle a shipped format as its name, so that it comes back as the shipped object."""
        from workbench.parsing.formats.load import load_format, shipped

        if shipped().get(self.name) is self:
            return load_format, (self.name,)
        return super().__reduce_ex__(protocol)

    def patterns(self) -> Iterator[re.Pattern[str]]:
        """Every regular expression in the format."""
        for state in self.states.values():
            if state.pattern is not None:
                yield state.pattern
            for move in state.on.values():
                yield from (route.pattern for route in move.choose)

    @property
    def spellings(self) -> dict[str, str]:
        """A new dict with the text of each marker and each piece of punctuation."""
        return self.markers | self.punctuation

    @property
    def think_markers(self) -> tuple[str, ...]:
        """The names of the markers that open and close reasoning, if there are any."""
        if self.thinking is None:
            return ()
        return self.thinking.open, self.thinking.close

    def opens_call(self, marker: str, state: str) -> bool:
        """Whether, in this state, the marker leads into a call or a section of calls."""
        move = self.states[state].on.get(marker)
        if move is None:
            return False
        return self.states[move.to].text not in ("reasoning", "content", "ended", "header")
