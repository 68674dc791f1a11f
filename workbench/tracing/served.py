"""A recorded exchange with someone else's server, as a trace."""

import json
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from workbench.core.errors import WorkbenchError
from workbench.core.files import decode, parse_json_values
from workbench.core.finding import Finding
from workbench.core.text import common_prefix, quote
from workbench.generation.generate import GeneratedToken, Generation
from workbench.media.parts import modality_of
from workbench.parsing.recorder import Parse
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.read import read_request
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion, Choice, Usage
from workbench.server.services import Services
from workbench.templates.template import Template
from workbench.tokens.models import load_text_parts
from workbench.tokens.prefix import compare_ids
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.capture import Recording
from workbench.tracing.findings import merged
from workbench.tracing.inspecting import inspect, unreadable
from workbench.tracing.portable import as_json
from workbench.tracing.stream_times import Timing
from workbench.tracing.trace import Trace, TracedChoice

_CONVERSATIONS = 32


class Analyst:
    def __init__(self, services: Services, upstream: str) -> None:
        self._settings, self._upstream = services.settings, upstream
        self._recent: deque[Trace] = deque(maxlen=_CONVERSATIONS)
        self._parts: tuple[Template, Vocabulary] | None = None

    def trace(self, recording: Recording, problem: str | None) -> Trace:
        trace, events = self._rendered(recording.body), recording.events()
        notes = [*self._broken_prefix(trace)]
        self._recent.append(trace)
        trace = replace(trace, upstream=self._upstream, chunks=events)
        if problem or recording.status != 200:
            body = quote(events[0].data if events else "", 400)
            code = "broken-stream" if recording.status == 200 else "server-error"
            said = problem or f"The upstream answered {recording.status}: {body}."
            trace = replace(trace, failure=Finding(code, "error", said, "response"))
        if recording.status == 200:
            trace = self._answered(trace)
        found = merged(trace.failure, notes, trace, *(each.parse for each in trace.choices))
        if (
            not recording.is_whole
            and not problem
            and any(each.code == "broken-stream" for each in found)
        ):
            found = [
                each for each in found if each.code not in ("broken-stream", "invalid-arguments")
            ]
            found.append(
                Finding(
                    "client-left",
                    "info",
                    "The client left before the answer was whole.",
                    "response",
                )
            )
        return replace(trace, findings=merged(found, list(_count_mismatch(trace))))

    def _rendered(self, body: bytes) -> Trace:
        """With the model's name, the prompt as we would render it."""
        settings = self._settings
        try:
            request, conversion = read_request(
                parse_json_values(decode(body, "The body"), "The body")[0]
            )
        except WorkbenchError as error:
            return unreadable(body, error)
        bare = Trace(
            model=request.model or settings.model or "",
            request=as_json(request),
            conversion=conversion,
        )
        if settings.model is None:
            return bare
        try:
            self._parts = self._parts or load_text_parts(
                settings.model, settings.template, trust_remote_code=settings.trust_remote_code
            )
            return replace(
                inspect(request, *self._parts),
                model=bare.model,
                conversion=conversion,
                failure=None,
            )
        except WorkbenchError as error:
            return replace(bare, findings=[Finding.from_error(error, "template")])

    def _answered(self, trace: Trace) -> Trace:
        stream, timing, request = Reassembly(), Timing(), trace.request
        times: dict[int, list[float]] = {}
        for event in trace.chunks:
            timing.note(event.time_ms, stream.add(event.data))
            for index, choice in stream.choices.items():
                own = times.setdefault(index, [])
                own += [event.time_ms] * (len(choice.deltas) - len(own))
        timing.usage = stream.usage or {}
        if not request.stream:
            timing.chunks = []  # A whole answer has no first token to time.
        choices, answers = [], []
        for index in sorted(stream.choices) or [0]:
            parse = stream.record(index, request.tool_schemas)
            reason = stream.choices[index].finish_reason if index in stream.choices else None
            if request.named_tool and reason == "stop":  # Then that is the right one.
                parse = replace(
                    parse,
                    findings=[
                        each for each in parse.findings if each.code != "wrong-finish-reason"
                    ],
                )
            choices.append(
                TracedChoice(self._generation(parse, times.get(index, []), reason, timing), parse)
            )
            answers.append(Choice(index=index, message=parse.message, finish_reason=reason))
        response = ChatCompletion(
            id=str(stream.head.get("id", "")),
            model=str(stream.head.get("model", trace.model)),
            created=stream.head["created"] if isinstance(stream.head.get("created"), int) else 0,
            choices=answers,
            usage=_usage(timing),
        )
        return replace(trace, choices=choices, response=response)

    def _generation(
        self, parse: Parse, times: list[float], reason: str | None, timing: Timing
    ) -> Generation:
        usage = _usage(timing)
        return Generation(
            text=parse.text,
            token_ids=[],
            finish_reason=reason or "abort",
            score=None,
            tokens=[
                GeneratedToken(None, step.text, ms, {}, state=step.state_after)
                for step, ms in zip(parse.steps, times, strict=False)
            ],
            prompt_tokens=usage.prompt_tokens if usage else 0,
            cached_tokens=usage.prompt_tokens_details.cached_tokens
            if usage and usage.prompt_tokens_details
            else 0,
            device=self._upstream,
            dtype="",
            waterfall_ms={},
            metrics=timing.metrics(),
            findings=[],
        )

    def _broken_prefix(self, trace: Trace) -> Iterator[Finding]:
        request = trace.request
        previous = next(
            (each for each in reversed(self._recent) if _continues(request, each.request)), None
        )
        if previous is None:
            return
        if self._parts and previous.tokens and previous.prompt and trace.prompt:
            yield from compare_ids(
                previous.tokens.ids, previous.prompt, trace.prompt, self._parts[1]
            ).findings
            return
        old, new = (
            [json.dumps(each) for each in (side.tools, *side.messages)]
            for side in (previous.request, request)
        )
        if (index := common_prefix(old, new)) < len(old):
            path = f"messages[{index - 1}]" if index else "tools"
            text = f"{path} has changed since this conversation's previous request, so a prefix cache stops there."
            yield Finding(
                "prefix-break",
                "info",
                f"{text} Keep what was sent as it was.",
                "request",
                path=path,
            )


def _continues(request: ChatRequest, earlier: ChatRequest) -> bool:
    """The same conversation has the same user turns, and more has been said since."""
    now, before = (
        [each.get("content") for each in side.messages if each["role"] == "user"]
        for side in (request, earlier)
    )
    is_later = len(request.messages) > len(earlier.messages) and request.model == earlier.model
    return is_later and bool(before) and now[: len(before)] == before


def _usage(timing: Timing) -> Usage | None:
    try:
        return Usage.model_validate(timing.usage)
    except ValueError:
        return None


def _count_mismatch(trace: Trace) -> Iterator[Finding]:
    usage = trace.response.usage if trace.response else None
    contents = [
        message["content"]
        for message in trace.request.messages
        if isinstance(message.get("content"), list)
    ]
    has_media = any(modality_of(part) for content in contents for part in content)
    if usage and trace.tokens and usage.prompt_tokens != len(trace.tokens) and not has_media:
        text = (
            f"The server counted {usage.prompt_tokens:,} prompt tokens, and our rendering has {len(trace.tokens):,}. "
            "It uses another template, adds a BOS, or adapts the request differently. Compare the templates."
        )
        yield Finding("token-count-mismatch", "warning", text, "tokens")
