"""What `--redact` and `--redact-pattern` ask for."""

from argparse import Namespace

from workbench.redacting.detect import Detector


def patterns_of(arguments: Namespace) -> list[str] | None:
    """The user's patterns, or None if nothing is to be redacted. A bad one fails at once."""
    patterns: list[str] = arguments.redact_pattern
    if not arguments.redact and not patterns:
        return None
    Detector(patterns)
    return patterns
