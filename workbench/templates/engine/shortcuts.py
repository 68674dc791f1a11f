"""Python code that does the commonest things in a chat template without a call.

A short template spends its time on a few things, once for each message: entering the loop,
looking up a field, adding strings, and writing them. The code here handles each for the types
that it expects. It checks those types first, and leaves anything else to the general code in
`Run` and `Sandbox`, which gives the same result more slowly.
"""

from time import monotonic
from typing import NamedTuple

from jinja2.runtime import LoopContext

from workbench.templates.engine.copies import scope_of_copy
from workbench.templates.engine.inputs import Fields
from workbench.templates.engine.source_map import UNCHECKED_CHARS, Span, new_tuple
from workbench.templates.engine.traced import NO_SCOPE, Site, Traced

NAMES = {
    "Fields": Fields,
    "LoopContext": LoopContext,
    "NO_SCOPE": NO_SCOPE,
    "Span": Span,
    "Traced": Traced,
    "monotonic": monotonic,
    "new_tuple": new_tuple,
    "scope_of_copy": scope_of_copy,
}
"""The globals that the code needs."""

MOST_TERMS = 16
"""Longer sums are left to the general code, which checks the limits after each term."""

_MOST_PIECES = 4  # Of a literal whose spans are written out one by one.


class Term(NamedTuple):
    """One operand of `a + b + c`.

    `code` names its value. `literal` is its text, if that stands in the template. `is_token` says
    that it is a variable such as `eos_token`, which holds a plain string.
    """

    code: str
    site: Site
    literal: Traced | None = None
    is_token: bool = False


def field_lookup(variable: str, key: str) -> str:
    """The start of an expression for `variable[key]`. The general lookup must follow it."""
    return f"type({variable}) is Fields and {variable}.get({key!r}) or "


def loop_lookup(variable: str, attribute: str) -> str:
    """The start of an expression for `loop.attribute`. The general lookup must follow it."""
    return f"{variable}.{attribute} if type({variable}) is LoopContext else "


def as_tuple(codes: list[str]) -> str:
    """The code for a tuple of these expressions."""
    return f"({''.join(f'{code}, ' for code in codes)})"


def has_expected_types(terms: list[Term]) -> str:
    """The condition under which `written` is right."""
    conditions = []
    for term in terms:
        if term.is_token:
            conditions.append(f"type({term.code}) is str and {term.code}")
        elif term.literal is None:
            conditions.append(f"type({term.code}) is Traced")
    return " and ".join(conditions) or "True"


def added(terms: list[Term]) -> str:
    """An expression for the sum of traced strings. Literals get the scope, as from `Run.own`."""
    pieces = []
    for term in terms:
        if term.literal is None:
            pieces.append(f"*{term.code}._pieces")
            continue
        for length, site, _, _ in term.literal._pieces:
            pieces.append(f"({length}, {site}, None, R.scope)")
    texts = as_tuple([term.code for term in terms])
    return f"R.joined({texts}, {as_tuple(pieces)})"


def entered(item: str, outer_scope: str) -> list[str]:
    """Statements that begin a turn of a loop: check the time, and set the scope as `Run.visit`."""
    is_scope = f"type({item}) is Fields and (owner := {item}._scope) and owner.item == {item}._path"
    return [
        "if monotonic() > R.deadline: R.overdue()",
        f"R.scope = owner if {is_scope} else {outer_scope} or scope_of_copy({item})",
    ]


def written(terms: list[Term]) -> list[str]:
    """Statements that add the terms to the source map `M`, as `SourceMap.write` would."""
    lines = [f"texts.append({term.code})" for term in terms]
    lines.append("owner = R.scope or NO_SCOPE")
    lines.append("end = M.end")
    # As in `Run.terms`, a sum that holds a plain string is written from its first term's site.
    is_one_output = any(term.is_token for term in terms)
    for term in terms:
        site = terms[0].site if is_one_output else term.site
        if term.is_token:
            lines.append(_span(f"len({term.code})", site, "None"))
        elif term.literal is None or len(term.literal._pieces) > _MOST_PIECES:
            lines += _value_spans(term.code, site)
        else:
            for length, own_site, _, _ in term.literal._pieces:
                lines.append(_span(str(length), own_site or site, "None"))
    lines.append("M.end = end")
    lines.append(f"if end > {UNCHECKED_CHARS}: R.limit(end, len(spans))")
    return lines


def _value_spans(code: str, site: Site) -> list[str]:
    """Statements that add a traced string's spans. It is mostly one field of the current item."""
    return [
        f"match {code}._pieces:",
        "    case [[length, None, path, scope]] if scope is owner:",
        f"        {_span('length', site, 'path')}",
        "    case _:",
        f"        end = M.place({code}, end, {site}, owner, R)",
    ]


def _span(length: str, site: Site, path: str) -> str:
    """A statement that adds one span of the current item, and moves `end` past it."""
    line, column, _ = site
    values = f"end, (end := end + {length}), {line}, {column}, {path}, owner.message, owner.item"
    return f"spans.append(new_tuple(Span, ({values})))"
