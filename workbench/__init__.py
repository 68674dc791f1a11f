"""Follow one chat request through template, tokens, generation and parser.

Names are imported when they are first used, so that `import workbench` loads neither torch nor Gradio.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.auditing.running import audit
    from workbench.core.errors import WorkbenchError
    from workbench.core.finding import Finding
    from workbench.generation.pipeline import Pipeline
    from workbench.media.policy import MediaPolicy
    from workbench.parsing.comparing import compare_parser
    from workbench.parsing.parsing import parse
    from workbench.parsing.replaying import check_parser
    from workbench.parsing.stream_parser import StreamParser
    from workbench.profiling.record import Profile
    from workbench.profiling.running import profile
    from workbench.profiling.sweeps import sweep
    from workbench.templates.linting import lint
    from workbench.templates.rendering import render
    from workbench.templates.template import Template
    from workbench.tokens.diffing import diff
    from workbench.tokens.prefixes import compare_prefix
    from workbench.tokens.tokenizing import tokenize
    from workbench.tracing.record import Trace
    from workbench.tracing.running import trace

__all__ = [
    "Finding",
    "MediaPolicy",
    "Pipeline",
    "Profile",
    "StreamParser",
    "Template",
    "Trace",
    "WorkbenchError",
    "audit",
    "check_parser",
    "compare_parser",
    "compare_prefix",
    "diff",
    "lint",
    "parse",
    "profile",
    "render",
    "sweep",
    "tokenize",
    "trace",
]

_HOMES = {
    "Finding": "core.finding",
    "MediaPolicy": "media.policy",
    "Pipeline": "generation.pipeline",
    "Profile": "profiling.record",
    "StreamParser": "parsing.stream_parser",
    "Template": "templates.template",
    "Trace": "tracing.record",
    "WorkbenchError": "core.errors",
    "audit": "auditing.running",
    "check_parser": "parsing.replaying",
    "compare_parser": "parsing.comparing",
    "compare_prefix": "tokens.prefixes",
    "diff": "tokens.diffing",
    "lint": "templates.linting",
    "parse": "parsing.parsing",
    "profile": "profiling.running",
    "render": "templates.rendering",
    "sweep": "profiling.sweeps",
    "tokenize": "tokens.tokenizing",
    "trace": "tracing.running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"workbench.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
