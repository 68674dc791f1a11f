"""A template's format, as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.views.terminal.parts import Lines, heading, plain, table

if TYPE_CHECKING:
    from workbench.parsing.formats.find import FoundFormat
    from workbench.parsing.recorder import Diagram

_STATUSES = {
    "proved": ("proved", "green"),
    "failed": ("not read back", "red"),
    "not written": ("never written by the template", "dim"),
}


def format_lines(found: FoundFormat) -> Lines:
    """The format's name, a sample, the proof and the states."""
    origin = "inferred from the template" if found.is_inferred else f"{found.name}, which ships"
    yield heading("Format", f"{found.template}: {origin}")
    if found.opens_reasoning:
        yield plain("The prompt opens reasoning, so an output starts inside it (--thinking).")
    if found.sample:
        yield heading("Sample")
        yield plain(found.sample)
    yield heading("Round trip")
    for status, (words, style) in _STATUSES.items():
        names = [part.name for part in found.proof if part.status == status]
        if names:
            yield plain(f"{words}: {', '.join(names)}", style)
    yield heading("States")
    yield table(["state", "its text is", "leads on"], _state_rows(found.diagram))


def _state_rows(diagram: Diagram) -> list[tuple[str, str, str]]:
    rows = []
    for state, meaning in diagram.states.items():
        ways = [
            f"{_spelled(diagram, label)} → {target}"
            for source, label, target in diagram.edges
            if source == state
        ]
        rows.append((state, meaning, "\n".join(ways)))
    return rows


def _spelled(diagram: Diagram, label: str) -> str:
    """An edge's label: a marker's own text, or else what it says about other text."""
    text = diagram.markers.get(label)
    if text is None:
        return f"({label})"
    return text if text.isprintable() and text == text.strip() else repr(text)
