"""What can go wrong in one render. A check reads `Evidence`, and yields a finding for each cause.

Checks on the request assume that it is valid. So a template that loses or spoils some of it
without an error gets the blame, and the client gets it only for what no template could use.
"""

from collections.abc import Callable, Iterable

from workbench.core.finding import Finding
from workbench.templates.checks import (
    conversation,
    cuts,
    distortions,
    drops,
    loss_mask,
    schemas,
    stability,
    terminators,
)
from workbench.templates.checks.evidence import Evidence

Check = Callable[[Evidence], Iterable[Finding]]

ROW_CHECKS: tuple[Check, ...] = (
    drops.dropped_messages,
    cuts.cut_texts,
    cuts.cut_arguments,
    cuts.unread_fields,
    drops.misspelt_keys,
    drops.dropped_tools,
    schemas.dropped_schema_fields,
    drops.dropped_documents,
    drops.reordered_parts,
    distortions.unknown_roles,
    distortions.python_reprs,
    distortions.dumped_content,
    distortions.printed_nulls,
    distortions.bad_arguments,
    distortions.requoted_arguments,
    distortions.escapes,
    distortions.typed_placeholders,
    loss_mask.generation_tags,
    drops.misplaced_fields,
    drops.unread_variables,
    conversation.calls_and_results,
    conversation.mistyped_switches,
)
"""The checks for a dataset's row. The others say the same of every row, or are about serving."""

ALL_CHECKS: tuple[Check, ...] = (
    *ROW_CHECKS,
    loss_mask.extra_turn,
    loss_mask.missing_tags,
    terminators.terminators,
    stability.kept_nulls,
    stability.missing_tokens,
    stability.date,
    stability.prefix,
    stability.whitespace,
)

LOSS_CHECKS: tuple[Check, ...] = (
    drops.dropped_messages,
    drops.dropped_tools,
    drops.dropped_documents,
)
"""The checks that hold for a prompt that no template wrote."""

__all__ = ["ALL_CHECKS", "LOSS_CHECKS", "ROW_CHECKS", "Check", "Evidence"]
