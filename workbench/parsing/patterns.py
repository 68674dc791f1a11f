"""Users' regular expressions, with the syntax and the results of `re`, and a time limit.

Nothing can interrupt `re`, so they run in the `regex` library. That reads some syntax differently
(`[[:alpha:]]`, `a{e}`) and has other ideas of `\\w` and `\\s`. So `re` parses each pattern, and its
tree is written out again in terms on which the two agree.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any, Literal, Protocol

from workbench.core import limits
from workbench.parsing.allowance import Allowance, OverLimit

Method = Literal["match", "search"]
_Tree = Iterable[tuple[object, Any]]

# Each class's members in ASCII and in Unicode, as `re` has them.
_CLASSES = {
    "DIGIT": ("0-9", r"\p{Nd}"),
    "SPACE": (r" \t-\r", r"\s\x1c-\x1f"),
    "WORD": ("a-zA-Z0-9_", r"\p{L}\p{N}_"),
}
_REPEAT_SUFFIXES = {"MAX_REPEAT": "", "MIN_REPEAT": "?", "POSSESSIVE_REPEAT": "+"}


class _Compiled(Protocol):
    """A pattern of the `regex` library. Its matches behave as those of `re` do."""

    def match(self, text: str, *, timeout: float, concurrent: bool) -> re.Match[str] | None: ...

    def search(self, text: str, *, timeout: float, concurrent: bool) -> re.Match[str] | None: ...


def find(pattern: str, method: Method, text: str, allowance: Allowance) -> re.Match[str] | None:
    """What `re.match` or `re.search` gives, or `OverLimit`. Call it inside `spending`."""
    allowance.seconds_left()
    compiled = compile_bounded(pattern)
    run = compiled.match if method == "match" else compiled.search
    while True:
        try:
            return run(text, timeout=allowance.seconds_left(), concurrent=True)
        except TimeoutError:
            continue  # Its clock counts other threads' time too, so some of ours may be left.
        except MemoryError as error:
            raise OverLimit("took too much memory") from error


@lru_cache(maxsize=256)
def compile_bounded(pattern: str) -> _Compiled:
    """The pattern, ready to run with a timeout. One that `re` can't parse raises `re.error`."""
    import regex

    too_large = OverLimit("is too large (the limit is PATTERN_PARTS)")
    if len(pattern) > limits.PATTERN_PARTS:
        raise too_large
    try:
        tree = _parser.parse(pattern)
        writer = _Writer(tree.state.groupdict)
        source = writer.sequence(tree, tree.state.flags)
        if writer.parts > limits.PATTERN_PARTS:
            raise too_large
        compiled: _Compiled = regex.compile(source, regex.VERSION0, cache_pattern=False)
    except (RecursionError, OverflowError, regex.error) as error:
        raise too_large from error
    return compiled


class _Writer:
    """A writer of `re`'s parse tree as a pattern for `regex`.

    `parts` is the size of the result once `regex` has unrolled its repeats, for which it has no
    limit of its own.
    """

    def __init__(self, group_numbers: dict[str, int]) -> None:
        self.parts = 0
        self._group_names = {number: name for name, number in group_numbers.items()}

    def sequence(self, tree: _Tree, flags: int) -> str:
        return "".join([self._node(str(kind), value, flags) for kind, value in tree])

    def _node(self, kind: str, value: Any, flags: int) -> str:
        self.parts += 1
        if kind in _REPEAT_SUFFIXES:
            return self._repeat(flags, *value) + _REPEAT_SUFFIXES[kind]
        match kind:
            case "SUBPATTERN":
                return self._group(flags, *value)
            case "ATOMIC_GROUP":
                return f"(?>{self.sequence(value, flags)})"
            case "BRANCH":
                branches = [self.sequence(branch, flags) for branch in value[1]]
                return f"(?:{'|'.join(branches)})"
            case "ASSERT" | "ASSERT_NOT":
                direction, body = value
                behind = "<" if direction < 0 else ""
                sign = "=" if kind == "ASSERT" else "!"
                return f"(?{behind}{sign}{self.sequence(body, flags)})"
            case "GROUPREF_EXISTS":
                number, yes, no = value
                return f"(?({number}){self.sequence(yes, flags)}|{self.sequence(no or (), flags)})"
        return _leaf(kind, value, flags)

    def _repeat(self, flags: int, least: int, most: int, body: _Tree) -> str:
        parts_before = self.parts
        source = self.sequence(body, flags)
        self.parts += least * max(self.parts - parts_before, 1)
        if most == _parser.MAXREPEAT:
            return f"(?:{source}){{{least},}}"
        return f"(?:{source}){{{least},{most}}}"

    def _group(self, flags: int, number: int | None, added: int, removed: int, body: _Tree) -> str:
        if added & re.UNICODE:
            removed |= re.ASCII
        source = self.sequence(body, (flags | added) & ~removed)
        if number is None:
            return f"(?:{source})"
        if number in self._group_names:
            return f"(?P<{self._group_names[number]}>{source})"
        return f"({source})"


def _leaf(kind: str, value: Any, flags: int) -> str:
    """A node that holds no other pattern."""
    match kind:
        case "LITERAL":
            return _with_case(_char(value), flags)
        case "NOT_LITERAL":
            return _set([("NEGATE", None), ("LITERAL", value)], flags)
        case "IN":
            return _set(value, flags)
        case "ANY":
            return "(?s:.)" if flags & re.DOTALL else "."
        case "AT":
            return _anchor(str(value), flags)
        case "GROUPREF":
            return _with_case(rf"\g<{value}>", flags)
        case "FAILURE":
            return "(?!)"
    raise re.error(f"{kind} is not supported")


def _char(point: int) -> str:
    return rf"\U{point:08x}"


def _with_case(source: str, flags: int) -> str:
    if not flags & re.IGNORECASE:
        return source
    if flags & re.ASCII:
        return f"(?ai:{source})"
    return f"(?i:{source})"


def _members(name: str, flags: int) -> str:
    """The inside of a set for DIGIT, SPACE or WORD."""
    in_ascii, in_unicode = _CLASSES[name]
    return in_ascii if flags & re.ASCII else in_unicode


def _set(items: _Tree, flags: int) -> str:
    """A set of characters, such as `[^a-f\\s]`."""
    negation = ""
    members = ""
    choices = []  # What can't stand inside a plain set, such as `\W`.
    for kind, value in items:
        if str(kind) == "NEGATE":
            negation = "^"
        elif str(kind) == "LITERAL":
            members += _char(value)
        elif str(kind) == "RANGE":
            members += "-".join(map(_char, value))
        else:
            inside = _members(str(value).rpartition("_")[2], flags)
            if "_NOT_" in str(value):
                choices.append(f"[^{inside}]")
            else:
                members += inside
    if not choices:
        return _with_case(f"[{negation}{members}]", flags)
    if members:
        choices.append(_with_case(f"[{members}]", flags))
    if len(choices) == 1 and not negation:
        return choices[0]
    sign = "!" if negation else "="
    return f"(?{sign}{'|'.join(choices)})(?s:.)"


def _anchor(name: str, flags: int) -> str:
    word = f"[{_members('WORD', flags)}]"
    match name:
        case "AT_BOUNDARY":
            return f"(?:(?<={word})(?!{word})|(?<!{word})(?={word}))"
        case "AT_NON_BOUNDARY":
            return rf"(?!\A\Z)(?:(?<={word})(?={word})|(?<!{word})(?!{word}))"
        case "AT_BEGINNING" if flags & re.MULTILINE:
            return "(?m:^)"
        case "AT_END":
            return "(?m:$)" if flags & re.MULTILINE else "$"
        case "AT_END_STRING":
            return r"\Z"
    return r"\A"
