"""Follow one chat request through template, tokens, generation and parser.

Names are imported when they are first used, so that `import workbench` loads neither torch nor Gradio.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.core.errors import WorkbenchError

_HOMES = {
    "WorkbenchError": "core.errors",
    "Finding": "core.finding",
    "Template": "templates.template",
    "render": "templates.rendering",
    "lint": "templates.linting",
    "tokenize": "tokens.tokenizing",
    "compare_prefix": "tokens.prefixes",
    "diff": "tokens.diffing",
    "Pipeline": "generation.pipeline",
    "MediaPolicy": "media.policy",
    "trace": "tracing.running",
    "Trace": "tracing.record",
    "profile": "profiling.running",
    "Profile": "profiling.record",
    "sweep": "profiling.sweeps",
    "audit": "auditing.running",
    "parse": "parsing.parsing",
    "StreamParser": "parsing.stream_parser",
    "check_parser": "parsing.replaying",
    "compare_parser": "parsing.comparing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"workbench.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
