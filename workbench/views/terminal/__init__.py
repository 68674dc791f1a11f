"""Records as readable text, for the terminal and for pages that can't run scripts.

To add a view, write a function that yields a record's lines, and list it in `_BODIES`. These
modules import the records' classes only as types, so showing one record loads no other stage.
"""

import io
from collections.abc import Callable

from rich.console import Console

from workbench.core.record import Record
from workbench.views.terminal import (
    audits,
    checkups,
    fixes,
    formats,
    lints,
    logs,
    parsers,
    profiles,
    prompts,
    scores,
    snapshots,
    traces,
)
from workbench.views.terminal.parts import Lines, finding_lines, plain, show

_TEXT_COLUMNS = 110
_LIST_OWN_FINDINGS = ("Audit", "Checkup", "Lint")

# By `Record.view`. Each function yields all of a record but its findings.
_BODIES: dict[str, Callable[..., Lines]] = {
    "Audit": audits.audit_lines,
    "Checkup": checkups.checkup_lines,
    "Diff": prompts.diff_lines,
    "Fix": fixes.fix_lines,
    "FoundFormat": formats.format_lines,
    "Generation": traces.timing_lines,
    "Lint": lints.lint_lines,
    "Log": logs.log_lines,
    "Parse": parsers.parse_lines,
    "ParserComparison": parsers.comparison_lines,
    "PrefixComparison": prompts.prefix_lines,
    "Profile": profiles.profile_lines,
    "ProfileComparison": profiles.comparison_lines,
    "Prompt": prompts.prompt_lines,
    "Ranking": scores.ranking_lines,
    "ReplayCheck": parsers.replay_lines,
    "Report": lambda report: iter(()),  # It has only findings.
    "Scores": scores.scores_lines,
    "ServerRecord": traces.server_lines,
    "SnapshotCheck": snapshots.check_lines,
    "Sweep": profiles.sweep_lines,
    "Tokens": prompts.token_lines,
    "Trace": traces.trace_lines,
}


def describe(record: Record) -> Lines:
    """A record's lines, and then its findings. A record with no view here shows as JSON."""
    if record.view in _BODIES:
        yield from _BODIES[record.view](record)
    else:
        yield plain(record.to_json(indent=2))
    findings = getattr(record, "findings", None)
    # A diff's are the causes of its differences, so having none does not make its sides clean.
    is_unsaid = record.view in _LIST_OWN_FINDINGS or (record.view == "Diff" and not findings)
    if findings is not None and not is_unsaid:
        yield from finding_lines(findings)


def as_text(record: Record) -> str:
    """What `describe` yields, without colours."""
    buffer = io.StringIO()
    console = Console(file=buffer, width=_TEXT_COLUMNS, color_system=None, force_jupyter=False)
    show(describe(record), console)
    return buffer.getvalue().lstrip("\n")
