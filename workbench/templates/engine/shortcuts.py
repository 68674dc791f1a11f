"""Python code that does the commonest things in a chat template without a call.

A short template spends its time on three things, once for each message: looking up a field,
adding strings, and writing them. The code here handles each for the types that it expects. It
checks those types first, and leaves anything else to the general code in `Run` and `Sandbox`,
which gives the same result more slowly.
"""

from typing import NamedTuple

from jinja2.runtime import LoopContext

from workbench.templates.engine.inputs import Fields
from workbench.templates.engine.source_map import UNCHECKED_CHARS, Span, new_tuple
from workbench.templates.engine.traced import NO_SCOPE, Site, Traced

NAMES = {
    "Fields": Fields,
    "LoopContext": LoopContext,
    "NO_SCOPE": NO_SCOPE,
    "Span": Span,
    "Traced": Traced,
    "new_tuple": new_tuple,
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


def written(terms: list[Term]) -> list[str]:
    """Statements that add the terms to the source map `M`, as `SourceMap.write` would."""
    lines = [
        f"M.texts += {as_tuple([term.code for term in terms])}",
        "owner = R.scope or NO_SCOPE",
        "end = M.end",
    ]
    # As in `Run.terms`, a sum that holds a plain string is written from its first term's site.
    is_one_output = any(term.is_token for term in terms)
    for term in terms:
        site = terms[0].site if is_one_output else term.site
        if term.is_token:
            lines += _template_span(f"len({term.code})", site)
        elif term.literal is None or len(term.literal._pieces) > _MOST_PIECES:
            lines.append(f"end = M.place({term.code}, end, {site}, owner, R)")
        else:
            for length, own_site, _, _ in term.literal._pieces:
                lines += _template_span(str(length), own_site or site)
    lines.append("M.end = end")
    lines.append(f"if end > {UNCHECKED_CHARS}: R.limit(end, len(M.spans))")
    return lines


def _template_span(length: str, site: Site) -> list[str]:
    """Statements that add one span of the template's own text."""
    line, column, _ = site
    values = f"(start, end, {line}, {column}, None, owner.message, owner.item)"
    return ["start = end", f"end += {length}", f"M.spans.append(new_tuple(Span, {values}))"]
