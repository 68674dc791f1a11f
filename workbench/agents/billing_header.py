"""Claude Code's billing header: a nonce ahead of the system text, which only some servers ignore.

The conversion leaves it out, so no comparison of prompts shows it.
"""

from collections.abc import Container, Iterator, Sequence

from workbench.agents.logged import AgentRequest
from workbench.agents.report import LogStep
from workbench.agents.server_counts import named_steps
from workbench.core.finding import Finding, Severity
from workbench.core.text import count
from workbench.protocol.dialects.anthropic_request import BILLING_HEADER

_PATH = "system[0].text"


def steps_with_new_header(
    requests: Sequence[AgentRequest], steps: Sequence[LogStep]
) -> list[LogStep]:
    """The steps whose header is another than that of the step that they follow."""
    headers = list(map(_header, requests))
    return [
        step
        for step in steps
        if step.previous is not None and headers[step.index] not in (None, headers[step.previous])
    ]


def header_breaks(changed: Sequence[LogStep], missed: Container[int]) -> Iterator[Finding]:
    """The finding for those steps, unless the server's counts show that it ignores the header.

    `missed` has the steps at which the server reused less than the prompts allow.
    """
    changed = [step for step in changed if step.cached_tokens is None or step.index in missed]
    if not changed:
        return
    tokens = sum((step.reusable_tokens or 0) - (step.cached_tokens or 0) for step in changed)
    chars = sum(step.reusable_chars or 0 for step in changed)
    loss = f"about {count(tokens, 'token')}" if tokens else count(chars, "character")
    severity: Severity = "info"
    effect = (
        "vLLM and llama.cpp ignore the change, and so do the counts here. A server that does not "
        f"computes {loss} again."
    )
    if any(step.index in missed for step in changed):
        severity = "warning"
        effect = f"The server seems to keep it in the prompt: it computed {loss} again."
    message = (
        f"At {named_steps(changed)}, the client changed the nonce of Claude Code's billing header. "
        f"{effect} To send none, set CLAUDE_CODE_ATTRIBUTION_HEADER=0."
    )
    yield Finding("prefix-break", severity, message, "request", path=_PATH, blame="client")


def _header(request: AgentRequest) -> str | None:
    blocks = request.entry.body.get("system")
    if request.protocol != "anthropic" or not isinstance(blocks, list) or not blocks:
        return None
    text = str(blocks[0].get("text"))
    return text if text.startswith(BILLING_HEADER) else None
