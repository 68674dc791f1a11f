"""The records of the template and token stages, as text."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from workbench.core.text import count
from workbench.views.terminal.parts import MOST_ROWS, Lines, finding_lines, heading, plain, table

if TYPE_CHECKING:
    from workbench.templates.lint import Lint
    from workbench.templates.render import Prompt
    from workbench.tokens.diff import Diff, Side
    from workbench.tokens.prefix import PrefixComparison
    from workbench.tokens.tokenize import Tokens

_MOST_OWNERS = 40
_CONTEXT_PIECES = 6


def prompt_lines(prompt: Prompt) -> Lines:
    """The prompt's text, in which what came from the request is blue."""
    size = count(len(prompt.text), "character")
    yield heading("Prompt", f"{size}; mask: {prompt.mask_method}; request text is blue")
    text = Text()
    for span in prompt.spans:
        style = "blue" if span.path else ""
        text.append(plain(prompt.text[span.start : span.end], style))
    yield text


def span_table(prompt: Prompt) -> Table:
    """Where each piece of the prompt came from."""
    rows = []
    for span in prompt.spans:
        text = prompt.text[span.start : span.end]
        rows.append((f"{span.line}:{span.column}", span.path, repr(text)))
    return table(["line", "field", "text"], rows)


def lint_lines(lint: Lint) -> Lines:
    """The template's name, and what it supports."""
    supported = []
    if lint.capabilities is not None:
        for name, value in lint.capabilities.to_dict().items():
            if value is True and not name.startswith("needs"):
                supported.append(name.replace("_", " "))
    if supported:
        yield heading(lint.template, f"has: {', '.join(supported)}")
    else:
        yield heading(lint.template)


def token_lines(tokens: Tokens) -> Lines:
    """A row for each token, and then their counts."""
    special_labels = dict.fromkeys(tokens.special_ids, "special")
    columns = {
        "#": range(len(tokens)),
        "id": tokens.ids,
        "text": [repr(piece) for piece in tokens.pieces],
        "": [special_labels.get(token_id) for token_id in tokens.ids],
        "role": tokens.roles,
        "field": tokens.paths,
        "line": tokens.lines,
        "mask": tokens.assistant_mask,
    }
    yield table(list(columns), zip(*columns.values(), strict=True))
    yield from count_lines(tokens)


def count_lines(tokens: Tokens) -> Lines:
    """How many tokens there are, and which part of the request they belong to."""
    total = f"{len(tokens):,}"
    if tokens.context_length:
        total += f" of {tokens.context_length:,}"
    yield heading("Tokens", f"{total}; {sum(tokens.assistant_mask):,} in the assistant mask")
    owners = islice(tokens.counts.items(), _MOST_OWNERS)
    yield plain(", ".join(f"{owner}: {number:,}" for owner, number in owners))


def diff_lines(diff: Diff) -> Lines:
    """Each difference, after the text that leads up to it. A conversion is noted at the end."""
    left = diff.left
    right = diff.right
    unit = "pieces" if left.ids is None else "tokens"
    sizes = f"{left.name} has {len(left.pieces):,} and {right.name} has {len(right.pieces):,}"
    yield heading(count(len(diff.changes), "difference"), f"{sizes} {unit}")
    for change in diff.changes[:MOST_ROWS]:
        start, _ = change.left
        context = "".join(left.pieces[max(start - _CONTEXT_PIECES, 0) : start])
        yield plain(f"after {context!r}", "dim")
        yield from _changed_pieces(left, change.left, "-", "red")
        yield from _changed_pieces(right, change.right, "+", "blue")
    # Both sides have the same request, so what was found in reading it is said once.
    request_findings = [finding for finding in left.findings if finding.stage == "request"]
    if request_findings:
        yield from finding_lines(request_findings)


def _changed_pieces(side: Side, extent: tuple[int, int], sign: str, style: str) -> Lines:
    start, end = extent
    if start == end:
        return
    text = " ".join(map(repr, side.pieces[start:end]))
    if side.lines[start]:
        text = f"line {side.lines[start]}: {text}"
    yield plain(f"{sign} {text}", style)


def prefix_lines(comparison: PrefixComparison) -> Lines:
    """How much of the previous turn a prefix cache can reuse."""
    cells = {
        "cached": comparison.cached_tokens,
        "reused": comparison.shared_tokens,
        "lost": comparison.lost_tokens,
        f"blocks of {comparison.block_size} lost": comparison.lost_blocks,
        "line": comparison.line,
    }
    yield heading("Prefix cache")
    yield table(list(cells), [list(cells.values())])
