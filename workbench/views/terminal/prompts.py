"""The records of the template and token stages, as text."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from workbench.core.text import count
from workbench.tokens.characters import quoted_token, whole_text
from workbench.views.terminal.parts import MOST_ROWS, Lines, finding_lines, heading, plain, table

if TYPE_CHECKING:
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


def token_lines(tokens: Tokens) -> Lines:
    """A row for each token, and then their counts."""
    special_labels = dict.fromkeys(tokens.special_ids, "special")
    spelled = [tokens.token_bytes(position) for position in range(len(tokens))]
    columns = {
        "#": range(len(tokens)),
        "id": tokens.ids,
        "text": [quoted_token(spelled, position) for position in range(len(tokens))],
        "": [special_labels.get(token_id) for token_id in tokens.ids],
        "role": tokens.roles,
        "field": tokens.paths,
        "line": tokens.lines,
        "mask": tokens.assistant_mask,
    }
    if tokens.expected_mask:
        columns["expected"] = tokens.expected_mask
    yield table(list(columns), zip(*columns.values(), strict=True))
    yield from count_lines(tokens)


def count_lines(tokens: Tokens) -> Lines:
    """How many tokens there are, and which part of the request they belong to."""
    total = f"{len(tokens):,}"
    if tokens.context_length:
        total += f" of {tokens.context_length:,}"
    if tokens.max_length is not None and tokens.max_length < len(tokens):
        total += f", cut to {tokens.max_length:,}"
    yield heading("Tokens", f"{total}; {sum(tokens.assistant_mask):,} in the assistant mask")
    owners = islice(tokens.counts.items(), _MOST_OWNERS)
    yield plain(", ".join(f"{owner}: {number:,}" for owner, number in owners))


def diff_lines(diff: Diff) -> Lines:
    """Each difference, after the text that leads up to it, and then each side's findings."""
    left = diff.left
    right = diff.right
    if diff.is_unchecked:
        yield heading("Not compared", f"{left.name} and {right.name}")
        return
    unit = "pieces" if left.ids is None else "tokens"
    sizes = (
        f"{left.name} has {len(left.pieces):,} and {right.name} has {len(right.pieces):,} {unit}"
    )
    if diff.other_ids:
        sizes += f"; other ids for {count(diff.other_ids, 'token')} that both have"
    yield heading(count(len(diff.changes), "difference"), sizes)
    left_bytes = _piece_bytes(left)
    right_bytes = _piece_bytes(right)
    for change in diff.changes[:MOST_ROWS]:
        start, _ = change.left
        context = whole_text(left_bytes, max(start - _CONTEXT_PIECES, 0), start)
        yield plain(f"after {context!r}", "dim")
        same_pieces = set(left.pieces[slice(*change.left)]) & set(
            right.pieces[slice(*change.right)]
        )
        with_ids = bool(diff.other_ids and same_pieces)
        if removed := _changed_pieces(left, left_bytes, change.left, with_ids):
            yield plain(f"- {removed}", "red")
        if added := _changed_pieces(right, right_bytes, change.right, with_ids):
            yield plain(f"+ {added}", "blue")
    yield from _diff_findings(left, right)


def _piece_bytes(side: Side) -> list[bytes]:
    spelled = [piece.encode(errors="backslashreplace") for piece in side.pieces]
    for index, token_id in enumerate(side.ids or ()):
        if token_id in side.partial_spellings:
            spelled[index] = bytes.fromhex(side.partial_spellings[token_id])
    return spelled


def _changed_pieces(
    side: Side, spelled: list[bytes], extent: tuple[int, int], with_ids: bool
) -> str:
    start, end = extent
    words = [quoted_token(spelled, index) for index in range(start, end)]
    if words and side.lines[start]:
        words.insert(0, f"line {side.lines[start]}:")
    if with_ids and side.ids is not None:
        words.append(f"ids {side.ids[start:end]}")
    return " ".join(words)


def _diff_findings(left: Side, right: Side) -> Lines:
    # Both sides have the same request, so what both found in reading it is said once.
    on_both = [finding for finding in left.findings if finding in right.findings]
    shared = [finding for finding in on_both if finding.stage == "request"]
    if shared:
        yield from finding_lines(shared)
    for sign, side in (("-", left), ("+", right)):
        own = [finding for finding in side.findings if finding not in shared]
        if own:
            yield heading(f"{sign} {side.name}")
            yield from finding_lines(own)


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
