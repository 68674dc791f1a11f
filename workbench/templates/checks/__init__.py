"""What can go wrong in one render. A check reads a `Subject` and yields one finding for each cause."""

from collections.abc import Callable, Iterable

from workbench.core.finding import Finding
from workbench.templates.checks import distortions, drops, loss_mask, stability
from workbench.templates.checks.subject import Subject

Check = Callable[[Subject], Iterable[Finding]]

# These depend on the request. The rest say the same of every row of a dataset, or are about serving.
ROW_CHECKS: tuple[Check, ...] = (
    drops.dropped_messages,
    drops.misspelt_keys,
    drops.dropped_tools,
    drops.reordered_parts,
    distortions.unknown_roles,
    distortions.python_reprs,
    distortions.bad_arguments,
    distortions.escapes,
    distortions.typed_placeholders,
    loss_mask.generation_tags,
)
ALL_CHECKS: tuple[Check, ...] = (
    *ROW_CHECKS,
    loss_mask.extra_turn,
    loss_mask.missing_tags,
    drops.misplaced_fields,
    drops.unread_variables,
    stability.missing_tokens,
    stability.date,
    stability.prefix,
    stability.whitespace,
)

__all__ = ["ALL_CHECKS", "ROW_CHECKS", "Check", "Subject"]
