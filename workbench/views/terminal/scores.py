"""Scores and rankings, as text."""

from __future__ import annotations

from math import exp
from typing import TYPE_CHECKING

from rich.text import Text

from workbench.core.text import count
from workbench.views.terminal.parts import Lines, heading, plain, table

if TYPE_CHECKING:
    from workbench.scoring.ranking import RankedRow, Ranking
    from workbench.scoring.scores import Scores, TurnScore

_MOST_TOKENS = 10
_MOST_RANKED = 20
_MOST_COLOURED = 4000
# The least loss for each style. They are those of scores.js.
_LOSS_STYLES = ((6, "bold reverse red"), (3, "red"), (1, "yellow"), (0, "none"))


def scores_lines(scores: Scores) -> Lines:
    """The text coloured by loss, the turns, and the trained tokens that matter most."""
    trained = f"{sum(scores.mask):,} of {count(len(scores.ids), 'token')}"
    yield heading(scores.model, f"{scores.dtype}; trained part: {scores.trained_part}, {trained}")
    yield _coloured(scores)
    yield from _turn_lines(scores, "Turns")
    if scores.against is not None:
        yield from _turn_lines(scores.against, f"Turns for {scores.against.model}")
    yield from _token_lines(scores)


def _coloured(scores: Scores) -> Text:
    spelled = [bytes.fromhex(scores.spellings[token_id]) for token_id in scores.ids]
    first = max(len(spelled) - _MOST_COLOURED, 0)
    text = Text("… " if first else "")
    held = b""
    losses = scores.losses
    for position in range(first, len(spelled)):
        held += spelled[position]
        piece = held.decode(errors="replace")
        if piece.endswith("\ufffd") and position + 1 < len(spelled) and len(spelled[position]) < 4:
            continue  # The next token may complete a character.
        loss = losses[position] or 0.0
        style = next(style for least, style in _LOSS_STYLES if max(loss, 0) >= least)
        text.append(plain(piece, style if scores.mask[position] else "dim"))
        held = b""
    return text


def _turn_lines(scores: Scores, title: str) -> Lines:
    yield heading(title, f"loss {scores.loss:.4f} on the trained tokens")
    head = ["turn", "role", "tokens", "trained", "loss", "summed", "stops", "calls"]
    yield table(head, map(_turn_cells, scores.turns))


def _turn_cells(turn: TurnScore) -> list[object]:
    chances = map(_percent, (turn.stop_probability, turn.call_probability))
    losses = (turn.loss, turn.loss * turn.tokens)
    return [turn.path, turn.role, turn.tokens, turn.trained_tokens, *losses, *chances]


def _token_lines(scores: Scores) -> Lines:
    changes = scores.changes
    losses = scores.losses
    weights = [abs(value or 0.0) for value in changes or losses]
    trained = [position for position, is_trained in enumerate(scores.mask) if is_trained]
    chosen = sorted(trained, key=lambda position: -weights[position])[:_MOST_TOKENS]
    pieces = scores.pieces
    rows = []
    for position in chosen:
        top = scores.alternatives[position][:3]
        likeliest = ", ".join(f"{one.text!r} {_percent(exp(one.logprob))}" for one in top)
        change = [f"{changes[position]:+.3g}"] if changes else []
        token = (position, repr(pieces[position]), losses[position])
        rows.append([*token, *change, scores.ranks[position], likeliest])
    yield heading("Largest changes" if changes else "Highest losses", "among the trained tokens")
    yield table(["#", "text", "loss", *(["change"] if changes else []), "rank", "likeliest"], rows)


def ranking_lines(ranking: Ranking) -> Lines:
    """The totals, and the rows with the highest loss."""
    summary = f"{count(len(ranking.rows), 'row')} scored by {ranking.model}"
    if not ranking.complete:
        summary += "; stopped early"
    yield heading(ranking.source, summary)
    totals = f"Loss {ranking.loss:.4f}"
    if ranking.against_loss is not None:
        totals += f", and {ranking.against_loss:.4f} for {ranking.against}"
    if ranking.stop_probability is not None:
        totals += f". Median probability of stopping: {_percent(ranking.stop_probability)}"
    yield plain(totals)
    cells = list(map(_ranked_cells, ranking.rows[:_MOST_RANKED]))
    head = [name for name in cells[0] if any(row[name] is not None for row in cells)]
    yield table(head, ([row[name] for name in head] for row in cells))
    if len(ranking.rows) > _MOST_RANKED:
        more = count(len(ranking.rows) - _MOST_RANKED, "more row")
        yield plain(f"{more}: --csv and --json have them all. --row N shows one.", "dim")


def _ranked_cells(row: RankedRow) -> dict[str, object]:
    return {
        "row": row.line,
        "id": row.id,
        "loss": row.loss,
        "against": row.against_loss,
        "rejected": row.rejected_loss,
        "tokens": row.trained_tokens,
        "stops": _percent(row.stop_probability),
        "worst token": repr(row.worst_text),
        "its loss": row.worst_loss,
        "after": repr(row.worst_after),
        "expected": repr(row.expected),
    }


def _percent(probability: float | None) -> str | None:
    if probability is None:
        return None
    return f"{probability:.2%}"
