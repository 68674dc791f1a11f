"""`trace_log`: from a log's entries to its `Log`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.agents.billing_header import header_breaks, steps_with_new_header
from workbench.agents.breakpoints import uncached_history
from workbench.agents.breaks import sum_breaks
from workbench.agents.by_text import TextMeter
from workbench.agents.by_tokens import TokenMeter
from workbench.agents.conversations import Link, is_newest_first, link_requests
from workbench.agents.logged import AgentRequest, LogContents, RequestReader, gather
from workbench.agents.meter import Meter
from workbench.agents.prices import Prices, PricesLike, read_prices
from workbench.agents.redaction import with_whole_texts
from workbench.agents.report import Log, LoggedConversation, LogStep
from workbench.agents.server_counts import cache_misses, missed_tokens, other_prompts
from workbench.agents.walk import LogWalk
from workbench.core.errors import WorkbenchError
from workbench.core.excerpts import excerpt
from workbench.core.files import display_name
from workbench.core.finding import Finding, merge_findings, worst_first
from workbench.core.progress import ProgressReport, progress_bar
from workbench.core.text import count, listing
from workbench.generation.assets import ModelAssets
from workbench.generation.model_cache import load_assets
from workbench.media.parts import has_media
from workbench.protocol.dialects import named_dialect
from workbench.protocol.logs.entry import UnreadPart
from workbench.templates.template import Template, TemplateLike
from workbench.tracing.log_sources import LogSource, read_log

_TITLE_CHARS = 60
_FINDINGS_PER_CODE = 5
_MOST_UNREAD = 50


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """How a log is measured. Without `assets`, its text is compared."""

    name: str
    assets: ModelAssets | None = None
    template: Template | None = None
    protocol: str | None = None
    prices: Prices | None = None


def trace_log(
    source: LogSource,
    model: object = None,
    *,
    template: TemplateLike | None = None,
    protocol: str | None = None,
    prices: PricesLike | None = None,
    progress: ProgressReport | None = None,
    trust_remote_code: bool = False,
) -> Log:
    """Group a log's requests into conversations, and find where each loses its prefix cache.

    >>> import workbench as wb
    >>> def request(time, *turns):
    ...     messages = [{"role": "system", "content": f"It is {time}."}]
    ...     for role, text in zip(["user", "assistant", "user"], turns):
    ...         messages.append({"role": role, "content": text})
    ...     return {"messages": messages}
    >>> run = [request("9:15", "High tide?"), request("9:16", "High tide?", "At six.", "And low?")]
    >>> log = wb.trace_log(run, "HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> step = log.steps[1]
    >>> step.prompt_tokens, step.reusable_tokens, step.break_path
    (42, 9, 'messages[0].content')
    >>> step.prefix_break.kind, step.prefix_break.blame
    ('timestamp', 'client')

    `source` is a file, a folder, or a list of request bodies. Without a `model`, as for a hosted
    one, the requests' text is compared, and tokens are the server's own or estimated from them.

    `prices` are for a million tokens: `{"input": 3, "cached": 0.3, "output": 15}`, and
    `cache_write` if storing costs more than `input`. `progress` is called with the steps done and
    their total.
    """
    if protocol is not None:
        named_dialect(protocol)
    if model is None and template is not None:
        raise WorkbenchError("A template needs a tokenizer. Give a model too.")
    known_prices = None if prices is None else read_prices(prices)
    contents = gather(read_log(source))
    name = display_name(source) if isinstance(source, str | os.PathLike) else "The log"
    assets = _assets_for(model, contents, trust_remote_code)
    options = LogOptions(
        name=name,
        assets=assets,
        template=assets.template(template) if assets else None,
        protocol=protocol,
        prices=known_prices,
    )
    with progress_bar("Log", progress, unit="step") as report:
        return analyse_log(contents, options, report)


def _assets_for(model: object, contents: LogContents, trust: bool) -> ModelAssets | None:
    """The model's assets. By default it is the one with which all the entries were traced."""
    if model is None:
        references = {entry.model for entry in contents.entries}
        model = references.pop() if len(references) == 1 else None
        try:
            return None if model is None else load_assets(model, trust_remote_code=trust)
        except WorkbenchError:
            return None
    try:
        return load_assets(model, trust_remote_code=trust)
    except WorkbenchError as error:
        is_bare_name = isinstance(model, str) and "/" not in model
        if is_bare_name and any(entry.body.get("model") == model for entry in contents.entries):
            return None  # It is what the server calls its model. The result says how it counted.
        hint = "For a hosted model, give none: the requests' text is then compared."
        raise WorkbenchError(f"{error} {hint}") from error


def analyse_log(contents: LogContents, options: LogOptions, report: ProgressReport) -> Log:
    """The record of a log that has been read."""
    reader = RequestReader(options.template, options.protocol)
    requests = []
    unread = list(contents.unread)
    for entry in contents.entries:
        report(0, len(contents.entries))
        read = reader.read(entry)
        if isinstance(read, UnreadPart):
            unread.append(read)
        else:
            requests.append(read)
    if not requests:
        reason = f" {unread[0]}" if unread else " Give a log of an agent's requests."
        raise WorkbenchError(f"{options.name} has no chat request.{reason}")

    if is_newest_first(requests):
        requests.reverse()
    links = link_requests(requests)
    meter: Meter[Any]
    if options.assets is None or options.template is None:
        meter = TextMeter(requests)
    else:
        meter = TokenMeter(options.assets, options.template)
    walk: LogWalk[Any] = LogWalk(meter, links, options.prices)
    for request in requests:
        walk.add(request)
        report(len(walk.steps), len(requests))

    steps = walk.steps
    for index, finding in walk.context.waste():
        steps[index] = replace(
            steps[index], findings=worst_first([*steps[index].findings, finding])
        )
    causes = sum_breaks(walk.breaks, options.prices, is_estimate=walk.is_estimate)
    findings = [
        *(finding for _, finding in causes),
        *_of_the_run(requests, steps, meter.model),
        *_of_steps(steps),
        *walk.context.unused_tools(),
        *_of_unread(unread),
        *merge_findings(walk.notes.values()),
    ]
    tools = walk.context.tools()
    costs = [step.cost for step in steps if step.cost is not None]
    has_tokens = meter.model is not None or any(step.prompt_tokens for step in steps)
    log = Log(
        source=options.name,
        model=meter.model,
        unit="tokens" if has_tokens else "characters",
        steps=steps,
        conversations=_conversations(requests, links),
        breaks=[cause for cause, _ in causes],
        tools=tools,
        tool_tokens={tool.name: tool.tokens for tool in tools if tool.tokens is not None},
        parts=walk.context.parts,
        prices=options.prices,
        cost=sum(costs) if costs else None,
        findings=worst_first(findings),
    )
    return with_whole_texts(log, contents, requests)


def _conversations(
    requests: Sequence[AgentRequest], links: Sequence[Link]
) -> list[LoggedConversation]:
    conversations: list[LoggedConversation] = []
    for index, (request, link) in enumerate(zip(requests, links, strict=True)):
        if link.conversation == len(conversations):
            texts = [turn.text for turn in request.turns if turn.role == "user"] or [""]
            title = " ".join(excerpt(texts[0], chars=_TITLE_CHARS).split())
            conversation = LoggedConversation(title=title, steps=[], branched_from=link.parent)
            conversations.append(conversation)
        conversations[link.conversation].steps.append(index)
    return conversations


def _of_the_run(
    requests: Sequence[AgentRequest], steps: Sequence[LogStep], model: str | None
) -> Iterator[Finding]:
    """How the log was counted, and what the server's own counts say."""
    if model is None:
        yield _text_only(steps)
        uncached = list(uncached_history(requests, steps))
        yield from uncached or _of_misses(requests, steps, is_estimate=True)
        return
    without_media = [step for step in steps if not has_media(requests[step.index].chat.messages)]
    mismatches = list(other_prompts(without_media, model))
    yield from mismatches
    yield from _of_misses(requests, steps, is_estimate=bool(mismatches))
    names = sorted({step.model for step in steps if step.model})
    if len(names) > 1:
        message = f"The requests name {listing(names)}. All are counted as {model} would take them."
        yield Finding("estimated-tokens", "info", message, "tokens")


def _of_misses(
    requests: Sequence[AgentRequest], steps: Sequence[LogStep], *, is_estimate: bool
) -> Iterator[Finding]:
    """Reuse that is lost though the prompts allow it: to a billing header, or to the server."""
    missed = missed_tokens(steps, is_estimate=is_estimate)
    changed = steps_with_new_header(requests, steps)
    yield from header_breaks(changed, missed)
    for step in changed:
        missed.pop(step.index, None)
    yield from cache_misses(steps, missed, is_estimate=is_estimate)


def _text_only(steps: Sequence[LogStep]) -> Finding:
    counted = sum(step.server_prompt_tokens is not None for step in steps)
    counts = "The log has no usage, so sizes are in characters, and no price can be given."
    if counted:
        counts = (
            f"Prompt tokens are the server's own for {counted:,} of {count(len(steps), 'step')}. "
            "All other tokens are estimated from those, by characters."
        )
    message = (
        "There is no tokenizer, so the requests' text was compared: the tools, and then the "
        f"messages, up to the cache_control breakpoints if they have any. {counts} What a template "
        "does to the prefix was not checked. For that, and for exact counts, give the model."
    )
    return Finding("estimated-tokens", "info", message, "tokens")


def _of_steps(steps: Sequence[LogStep]) -> Iterator[Finding]:
    """The steps' own findings, of which each code has its first few, and a count of the rest."""
    found = [(step.index, finding) for step in steps for finding in step.findings]
    found = [pair for pair in found if pair[1].code != "prefix-break"]
    firsts: dict[object, tuple[Finding, list[str]]] = {}
    per_code: Counter[str] = Counter()
    for index, finding in found:
        key: object = finding.identity
        if key not in firsts:
            per_code[finding.code] += 1
            if per_code[finding.code] >= _FINDINGS_PER_CODE:
                key = (finding.code, finding.severity)
        firsts.setdefault(key, (finding, []))[1].append(str(index))
    for finding, (first, *later) in firsts.values():
        message = f"Step {first}: {finding.message}"
        if later:
            message += f" More of this kind: step {listing(later, 5)}."
        yield replace(finding, message=message)


def _of_unread(unread: Sequence[UnreadPart]) -> Iterator[Finding]:
    for part in unread[:_MOST_UNREAD]:
        yield part.to_finding()
    if len(unread) > _MOST_UNREAD:
        rest = count(len(unread) - _MOST_UNREAD, "more part")
        yield UnreadPart(
            unread[_MOST_UNREAD].place, f"From here on, {rest} were unread."
        ).to_finding()
