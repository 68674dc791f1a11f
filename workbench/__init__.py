"""Follow one chat request through template, tokens, generation and parser.

Each name is imported when it is first used, so `import workbench` loads none of the stages.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.agents.log import trace_log
    from workbench.auditing.audit import audit
    from workbench.core.errors import WorkbenchError
    from workbench.core.finding import Finding
    from workbench.media.policy import MediaPolicy
    from workbench.parsing.formats.find import find_format
    from workbench.parsing.parse import parse
    from workbench.parsing.replay.check import check_parser
    from workbench.parsing.replay.compare import compare_parser
    from workbench.parsing.stream_parser import StreamParser
    from workbench.probing.doctor import doctor
    from workbench.profiling.profile import profile
    from workbench.profiling.report import Profile
    from workbench.profiling.sweep import sweep
    from workbench.scoring.score import score
    from workbench.templates.render import render
    from workbench.templates.repair.fix import fix
    from workbench.templates.template import Template
    from workbench.tokens.prefix import compare_prefix
    from workbench.tokens.tokenize import tokenize
    from workbench.tracing.diff import diff
    from workbench.tracing.follow import trace
    from workbench.tracing.lint import lint
    from workbench.tracing.pipeline import Pipeline
    from workbench.tracing.trace import Trace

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
    "doctor",
    "find_format",
    "fix",
    "lint",
    "parse",
    "profile",
    "render",
    "score",
    "sweep",
    "tokenize",
    "trace",
    "trace_log",
]

# The module that defines each name.
_HOMES = {
    "Finding": "core.finding",
    "MediaPolicy": "media.policy",
    "Pipeline": "tracing.pipeline",
    "Profile": "profiling.report",
    "StreamParser": "parsing.stream_parser",
    "Template": "templates.template",
    "Trace": "tracing.trace",
    "WorkbenchError": "core.errors",
    "audit": "auditing.audit",
    "check_parser": "parsing.replay.check",
    "compare_parser": "parsing.replay.compare",
    "compare_prefix": "tokens.prefix",
    "diff": "tracing.diff",
    "doctor": "probing.doctor",
    "find_format": "parsing.formats.find",
    "fix": "templates.repair.fix",
    "lint": "tracing.lint",
    "parse": "parsing.parse",
    "profile": "profiling.profile",
    "render": "templates.render",
    "score": "scoring.score",
    "sweep": "profiling.sweep",
    "tokenize": "tokens.tokenize",
    "trace": "tracing.follow",
    "trace_log": "agents.log",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    home = import_module(f"workbench.{_HOMES[name]}")
    value = getattr(home, name)
    globals()[name] = value  # The next use does not come here.
    return value


def __dir__() -> list[str]:
    return __all__
