"""What can go wrong in one render. A check reads a `Subject` and yields one finding for each cause."""

from collections.abc import Callable, Iterable

from workbench.core.finding import Finding
from workbench.templates.checks import distortions, drops, stability, training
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
    training.generation_tags,
)
ALL_CHECKS: tuple[Check, ...] = (
    *ROW_CHECKS,
    training.extra_turn,
    training.missing_tags,
    drops.misplaced_fields,
    drops.unread_variables,
    stability.missing_tokens,
    stability.date,
    stability.prefix,
    stability.whitespace,
)

__all__ = ["ALL_CHECKS", "ROW_CHECKS", "Check", "Subject"]
