"""One pass over a log's requests, in which each becomes a step."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Generic

from workbench.agents.breaks import FoundBreak, by_change, explain_break, step_finding
from workbench.agents.context import ContextLedger, as_runs
from workbench.agents.conversations import Link
from workbench.agents.logged import AgentRequest
from workbench.agents.meter import Measured, Meter, Reuse, end_of_history
from workbench.agents.prices import Prices
from workbench.agents.report import LogStep, PartKind
from workbench.core.errors import WorkbenchError
from workbench.core.excerpts import excerpt
from workbench.core.finding import Finding, merge_findings
from workbench.protocol.changes import cache_change
from workbench.tokens.prefix_cause import PrefixCause

_OPEN_CONVERSATIONS = 32  # Whose latest prompts a new conversation is compared with.
_OUTPUT_CHARS = 160
_OF_THE_WHOLE_LOG = ("adapted-request", "converted-request", "uncounted-media")


class LogWalk(Generic[Measured]):
    """The steps so far. It keeps only the prompts that a later step can be compared with.

    `notes` has the findings that would be the same at every step.
    """

    def __init__(
        self, meter: Meter[Measured], links: Sequence[Link], prices: Prices | None
    ) -> None:
        self.is_estimate = meter.model is None
        self.steps: list[LogStep] = []
        self.breaks: list[FoundBreak] = []
        self.notes: dict[Hashable, Finding] = {}
        self.context = ContextLedger(is_estimate=self.is_estimate)
        self._meter = meter
        self._links = links
        self._prices = prices
        self._children = Counter(link.parent for link in links)
        self._cached: dict[int, Measured] = {}  # What the cache holds after a step.
        self._latest: OrderedDict[int, Measured] = OrderedDict()  # By conversation.
        self._proven: set[str] = set()
        self._reported: set[Hashable] = set()

    def add(self, request: AgentRequest) -> None:
        """Make the next step."""
        index = len(self.steps)
        link = self._links[index]
        earlier = self._take_cached(link.parent)
        step = _logged_step(index, link, request)
        held = earlier
        try:
            prompt = self._meter.measure(request)
        except WorkbenchError as error:
            found = [Finding.from_error(error, "template")]
        else:
            step = self._with_reuse(self._with_context(step, prompt), prompt, earlier)
            new_from = 0
            if earlier is not None and not link.is_branch:
                new_from = end_of_history(prompt, earlier.request, has_answer=False)
            found = self._meter.findings(prompt, new_from)
            if not request.answer.is_failed:
                held = prompt
                self._remember(link.conversation, prompt)
        if held is not None and self._children[index]:
            self._cached[index] = held
        findings = merge_findings(step.findings, self._new_findings(step, request, found))
        self.steps.append(replace(step, findings=findings, cost=self._cost(step, request)))

    def _take_cached(self, parent: int | None) -> Measured | None:
        if parent is None:
            return None
        self._children[parent] -= 1
        if self._children[parent]:
            return self._cached.get(parent)
        return self._cached.pop(parent, None)

    def _remember(self, conversation: int, prompt: Measured) -> None:
        self._latest[conversation] = prompt
        self._latest.move_to_end(conversation)
        if len(self._latest) > _OPEN_CONVERSATIONS:
            self._latest.popitem(last=False)

    def _with_context(self, step: LogStep, prompt: Measured) -> LogStep:
        numbers = self.context.add(step.index, step.conversation, prompt)
        sizes: Counter[PartKind] = Counter()
        for number in numbers:
            part = self.context.parts[number]
            sizes[part.kind] += part.chars if part.tokens is None else part.tokens
        return replace(
            step,
            prompt_tokens=prompt.tokens,
            prompt_chars=len(prompt.text),
            context=dict(sizes),
            part_runs=as_runs(numbers),
        )

    def _with_reuse(self, step: LogStep, prompt: Measured, earlier: Measured | None) -> LogStep:
        if earlier is None or self._links[step.index].is_branch:
            return self._with_first_reuse(step, prompt, earlier)
        reuse = self._meter.reuse(prompt, earlier)
        other_cache = cache_change(earlier.request.chat, prompt.request.chat)
        if other_cache is not None:
            reuse = _all_lost(reuse)
        step = replace(step, reusable_tokens=reuse.tokens, reusable_chars=reuse.chars)
        if reuse.break_offset is None or step.is_failed:
            return step
        if other_cache is not None:
            found = by_change(step.index, prompt, reuse, PrefixCause("client"), [other_cache])
        else:
            render = self._meter.render
            found = explain_break(step.index, prompt, earlier, reuse, render, self._proven)
        self.breaks.append(found)
        finding = step_finding(found, is_estimate=self.is_estimate)
        record = found.record
        return replace(step, break_path=record.path, prefix_break=record, findings=[finding])

    def _with_first_reuse(
        self, step: LogStep, prompt: Measured, parent: Measured | None
    ) -> LogStep:
        """A conversation's first step can't break, and may share a beginning with any other."""
        chat = prompt.request.chat
        others = [other for other in self._latest.values() if other is not parent]
        options = [
            self._meter.shared(prompt, other)
            for other in others
            if cache_change(other.request.chat, chat) is None
        ]
        if parent is not None and cache_change(parent.request.chat, chat) is None:
            options.append(self._meter.reuse(prompt, parent))
        if not options:
            tokens = None if prompt.tokens is None else 0
            return replace(step, reusable_tokens=tokens, reusable_chars=0)
        best = max(options, key=lambda reuse: reuse.chars)
        return replace(step, reusable_tokens=best.tokens, reusable_chars=best.chars)

    def _new_findings(
        self, step: LogStep, request: AgentRequest, found: Iterable[Finding]
    ) -> list[Finding]:
        """Those that its conversation has not had yet, with their paths as they were sent."""
        if request.conversion and request.conversion.lacks_turns:  # A call may be among those.
            found = [finding for finding in found if finding.code != "orphan-result"]
        fresh = [request.as_sent(finding) for finding in found if self._is_new(step, finding)]
        for finding in request.conversion.findings if request.conversion else ():
            if self.is_estimate and finding.subject == "cache_control":
                continue  # It says that breakpoints do nothing, and here they count.
            if finding.severity == "info":
                self.notes.setdefault((finding.code, finding.subject), finding)
            elif self._is_new(step, finding):
                fresh.append(finding)
        own = []
        for finding in fresh:
            if finding.code in _OF_THE_WHOLE_LOG:
                self.notes.setdefault((finding.code, finding.subject), finding)
            else:
                own.append(finding)
        return [*own, *request.answer.findings]

    def _is_new(self, step: LogStep, finding: Finding) -> bool:
        key = (step.conversation, finding.identity)
        if key in self._reported:
            return False
        self._reported.add(key)
        return True

    def _cost(self, step: LogStep, request: AgentRequest) -> float | None:
        """By the server's counts, and where it gave none, by ours."""
        prompt = step.server_prompt_tokens or step.prompt_tokens
        if self._prices is None or prompt is None or step.is_failed:
            return None
        cached = step.reusable_tokens if step.cached_tokens is None else step.cached_tokens
        return self._prices.of_step(
            prompt=prompt,
            cached=min(cached or 0, prompt),
            written=request.answer.written_tokens or 0,
            output=step.output_tokens or 0,
        )


def _all_lost(reuse: Reuse) -> Reuse:
    """The reuse of a request that went to another cache."""
    lost_chars = reuse.chars + reuse.lost_chars
    if reuse.tokens is None:
        return replace(reuse, chars=0, break_offset=0, lost_chars=lost_chars)
    lost = reuse.tokens + (reuse.lost_tokens or 0)
    return replace(
        reuse, tokens=0, chars=0, break_offset=0, lost_tokens=lost, lost_chars=lost_chars
    )


def _logged_step(index: int, link: Link, request: AgentRequest) -> LogStep:
    """A step with only what the log itself says."""
    entry = request.entry
    answer = request.answer
    turn = answer.turn
    return LogStep(
        index=index,
        conversation=link.conversation,
        previous=link.parent,
        is_retry=link.is_retry,
        place=str(entry.place),
        protocol=request.protocol,
        model=request.chat.model,
        cached_tokens=answer.cached_tokens,
        server_prompt_tokens=answer.prompt_tokens,
        output_tokens=answer.output_tokens,
        started_at=entry.started_at,
        first_token_ms=entry.first_token_ms,
        duration_ms=entry.duration_ms,
        output=excerpt(turn.text, chars=_OUTPUT_CHARS) if turn else None,
        calls=[call["name"] for call in turn.calls] if turn else [],
        finish_reason=answer.finish_reason,
        is_failed=answer.is_failed,
    )
