"""What the server's own counts say against ours: a cache that missed, or another prompt."""

from collections.abc import Iterator, Mapping, Sequence

from workbench.agents.report import LogStep
from workbench.core.finding import Finding
from workbench.core.text import count, listing

# Engines cache whole blocks, and hosted ones round down to 128 tokens.
_BLOCK_TOKENS = 128
_HOSTED_MINIMUM_TOKENS = 1024
_ESTIMATE_ERROR = 0.25
_COUNT_ERROR_TOKENS = 2
_EXPIRY_SECONDS = 300


def missed_tokens(steps: Sequence[LogStep], *, is_estimate: bool) -> dict[int, int]:
    """By step, how many tokens fewer the server has reused than the prompt allowed."""
    return {step.index: missed for step in steps if (missed := _missed(step, is_estimate))}


def cache_misses(
    steps: Sequence[LogStep], missed: Mapping[int, int], *, is_estimate: bool
) -> Iterator[Finding]:
    """The finding for the steps that are in `missed`."""
    misses = [steps[index] for index in missed]
    if not misses:
        return
    first = misses[0]
    about = "about " if is_estimate else ""
    total = count(sum(missed.values()), "token")
    message = (
        f"At {named_steps(misses)}, the server reused {about}{total} "
        f"fewer than the prompts allowed: at step {first.index}, {first.cached_tokens:,} of "
        f"{about}{first.reusable_tokens:,}. {_candidates(steps, misses)}"
    )
    yield Finding("cache-miss", "warning", message, "response")


def _missed(step: LogStep, is_estimate: bool) -> int:
    if step.cached_tokens is None or step.reusable_tokens is None or step.previous is None:
        return 0
    missed = step.reusable_tokens - step.cached_tokens
    slack: float = _BLOCK_TOKENS
    if is_estimate:
        # What lies ahead of a break depends on the order in which the server writes the request.
        if step.reusable_tokens < _HOSTED_MINIMUM_TOKENS or step.break_path is not None:
            return 0
        slack = max(slack, _ESTIMATE_ERROR * step.reusable_tokens)
    return missed if missed > slack else 0


def _candidates(steps: Sequence[LogStep], misses: list[LogStep]) -> str:
    """What the log suggests as the cause, and what would tell."""
    if not any(step.cached_tokens for step in steps):
        return (
            "It reports no reuse at any step. Turn its prefix cache on. A hosted model may also "
            "cache only prompts of some thousands of tokens."
        )
    pairs = [(steps[step.previous or 0], step) for step in misses]
    pauses = [(step.started_at or 0) - (earlier.started_at or 0) for earlier, step in pairs]
    if min(pauses) > _EXPIRY_SECONDS:
        return (
            f"Each came after a pause of {min(pauses) / 60:,.0f} minutes or more, in which a cache "
            "may expire. Ask for a longer lifetime, if the server offers one."
        )
    if all(step.index - earlier.index > 1 for earlier, step in pairs):
        return (
            "Each came after another conversation's request, which may have taken its place in the "
            "cache. Give the server a slot, or room, for each agent."
        )
    return (
        "It may have evicted the prefix, sent the request to another replica, or built another "
        "prompt. Or the model wrote its answer otherwise than the template does. "
        "`workbench doctor` tests a server's cache, and `workbench trace --url` shows its prompt."
    )


def other_prompts(steps: Sequence[LogStep], model: str) -> Iterator[Finding]:
    """The finding for steps whose prompt the server counts differently from the tokenizer."""
    differing = [
        step
        for step in steps
        if step.prompt_tokens is not None
        and step.server_prompt_tokens is not None
        and abs(step.prompt_tokens - step.server_prompt_tokens) > _COUNT_ERROR_TOKENS
    ]
    if not differing:
        return
    first = differing[0]
    message = (
        f"At {named_steps(differing)}, the server counts another prompt than {model} gives: at "
        f"step {first.index}, {first.server_prompt_tokens:,} tokens against "
        f"{first.prompt_tokens:,}. So the counts here are not quite its own. Give the model and "
        "the template that it runs, or for a hosted model none. To find the cause, "
        "`workbench trace --url` shows where two prompts differ."
    )
    yield Finding("token-count-mismatch", "warning", message, "tokens")


def named_steps(steps: Sequence[LogStep]) -> str:
    """Their numbers in words, as in "steps 1 and 2"."""
    noun = "step" if len(steps) == 1 else "steps"
    return f"{noun} {listing([str(step.index) for step in steps], 5)}"
