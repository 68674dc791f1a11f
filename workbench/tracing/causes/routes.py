"""Why a server's Messages or Responses route makes another prompt than our conversion."""

from dataclasses import replace

from workbench.core.finding import Finding
from workbench.protocol.dialects import Conversion
from workbench.protocol.dialects.anthropic_request import PREVIOUS_MESSAGE
from workbench.protocol.dialects.chains import previous_id, previous_path
from workbench.protocol.dialects.responses_tools import declared_tools
from workbench.tracing.causes.compare import PromptComparison

_WITHOUT_THREADS = ("llama.cpp", "vllm")
_COUNT_CODES = ("token-count-mismatch", "changed-request")


def with_route_causes(
    comparison: PromptComparison, conversion: Conversion | None
) -> PromptComparison:
    """The comparison, with what is known of the engine's own converter."""
    actual = comparison.actual
    engine = actual.engine.name if actual.engine else None
    if conversion is None or engine is None:
        return comparison
    is_in_thread = (
        previous_id(conversion.original) and previous_path(conversion) == PREVIOUS_MESSAGE
    )
    if is_in_thread and engine in _WITHOUT_THREADS and not _counts_it_all(comparison, conversion):
        return replace(comparison, findings=[_ignored_thread(engine)])
    cause = _llama_cpp_cause(comparison, conversion) if engine == "llama.cpp" else None
    if cause is None:
        return comparison
    findings = []
    for finding in comparison.findings:
        if finding.code in _COUNT_CODES and actual.text is None:
            finding = replace(finding, message=f"{_counts(comparison)} {cause}")
        findings.append(finding)
    return replace(comparison, findings=findings)


def _counts_it_all(comparison: PromptComparison, conversion: Conversion) -> bool:
    """Whether the server's count shows that it has the earlier turns."""
    ours = _our_length(comparison)
    return not conversion.lacks_turns and 0 < ours <= (comparison.actual.counted or 0)


def _our_length(comparison: PromptComparison) -> int:
    return len(comparison.expected.ids or ()) if comparison.expected else 0


def _ignored_thread(engine: str) -> Finding:
    message = (
        f"This request goes on in a thread, and {engine} keeps none. So the model got only this "
        "request's own messages, without the earlier ones, the system text and the tools. Send "
        "them all: give Anthropic's tool runner thread=False."
    )
    return Finding(
        "changed-request", "error", message, "request", path=PREVIOUS_MESSAGE, blame="server"
    )


def _llama_cpp_cause(comparison: PromptComparison, conversion: Conversion) -> str | None:
    ours = _our_length(comparison)
    counted = comparison.actual.counted
    if not ours or not counted:
        return None
    if counted > ours and any(found.subject == "billing header" for found in conversion.findings):
        return (
            "llama.cpp keeps Claude Code's billing header, which is left out here. That may be all "
            "of the difference. To see, send the request without that block."
        )
    tools = declared_tools(conversion.original) if conversion.protocol == "responses" else {}
    has_others = any(
        tool.get("type") != "function" or "namespace" in tool for tool in tools.values()
    )
    if counted < ours and has_others:
        return (
            "llama.cpp leaves out each tool of a Responses request that is no plain function, so "
            "the model can't call it. Declare it as a function, outside any namespace."
        )
    return None


def _counts(comparison: PromptComparison) -> str:
    actual = comparison.actual
    return (
        f"{actual.subject} counted {actual.counted:,} prompt tokens, and our rendering has "
        f"{_our_length(comparison):,}."
    )
