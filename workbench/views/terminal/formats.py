"""A template's format, as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.parsing.formats.registry import REGISTRIES
from workbench.views.terminal.parts import Lines, heading, plain, table

if TYPE_CHECKING:
    from workbench.parsing.formats.find import FoundFormat
    from workbench.parsing.recorder import Diagram
    from workbench.parsing.serving.flags import ServerFlags

_STATUSES = {
    "proved": ("proved", "green"),
    "failed": ("not read back", "red"),
    "not written": ("never written by the template", "dim"),
}


def format_lines(found: FoundFormat) -> Lines:
    """The format's name, a sample, the proof, the servers' flags and the states."""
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
    yield heading("Server flags")
    for server in found.servers:
        yield from _server_lines(server)
    if found.response_template is not None:
        yield heading("response_template", "checked with transformers' parser")
        yield plain(found.response_template_note or "It reads every part that was proved.")
    yield heading("States")
    yield table(["state", "its text is", "leads on"], _state_rows(found.diagram))


def _server_lines(server: ServerFlags) -> Lines:
    title = REGISTRIES[server.server].title
    yield plain(f"{title}: {server.flags or 'no flags'}")
    for kind in server.unread:
        yield plain(f"  No parser of {title} reads this model's {kind}.", "yellow")
    if server.misread:
        yield plain(f"  Misread: {', '.join(server.misread)}.", "yellow")
    if server.note:
        yield plain(f"  {server.note}")
    if server.is_confirmed:
        yield plain("  Confirmed by running its own parsers.", "dim")
    else:
        yield plain("  By our versions of its parsers. --python runs its own.", "dim")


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
