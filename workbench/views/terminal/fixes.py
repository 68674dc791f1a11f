"""A mended template as text: the diff, what was fixed and what is left, and the proof."""

from typing import TYPE_CHECKING

from workbench.core.text import count, listing
from workbench.views.terminal.parts import Lines, finding_title, heading, plain

if TYPE_CHECKING:
    from workbench.templates.repair.fix import Fix
    from workbench.templates.repair.proof import Proof

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_MOST_PLACES = 12


def fix_lines(fix: "Fix") -> Lines:
    yield heading(fix.template, count(len(fix.edits), "edit") if fix.edits else "no edits")
    for line in fix.diff.split("\n")[:-1]:
        yield plain(line.removesuffix("\r"), _DIFF_STYLES.get(line[:1], "dim"))

    yield heading("Fixed", None if fix.fixed else "nothing")
    for fixed in fix.fixed:
        place = f"{fixed.location}; by {fixed.mend}".removeprefix("; ")
        yield finding_title(fixed.severity, fixed.code, place, None)
        yield plain(f"  {fixed.message}")

    yield heading("Left", "by the lines of the mended template" if fix.left else "nothing")
    for left in fix.left:
        yield finding_title(left.severity, left.code, left.location, left.blame)
        yield plain(f"  {left.message}")
        yield plain(f"  Why it is left: {left.reason}")
    yield from _proof_lines(fix.proof)


def _proof_lines(proof: "Proof") -> Lines:
    yield heading("Proof", f"with {proof.own} of your own requests" if proof.own else None)
    yield plain(proof.summary)
    places = []
    for branch in proof.unreached:
        source = "" if branch.template == "default" else f" of {branch.template}"
        places.append(f"`{branch.kind}` at {branch.line}:{branch.column}{source}")
    if places:
        yield plain(f"Never reached: {listing(places, _MOST_PLACES)}.", "dim")
    if proof.engines:
        yield plain(f"Also compared in {listing(proof.engines)}.", "dim")
    for note in proof.notes:
        yield plain(note)


def saving_lines(fix: "Fix", written: list[str], server_command: str | None) -> Lines:
    """What was written and how to use it, or else how to have it written."""
    if not written:
        if fix.edits:
            yield plain("\nNothing was written. To keep the edits, add --output FILE.jinja.")
        return
    yield heading("Written")
    for path in written:
        is_serving_copy = path.endswith(".serving.jinja") and path != written[0]
        note = "  (without generation tags, for routers that use minijinja)"
        yield plain(path + note if is_serving_copy else path)
    if server_command:
        yield plain(f"\nThe GGUF file keeps its own template. Serve it with: {server_command}")
