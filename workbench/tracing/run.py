"""The one owner of a run. Only this file knows the order of the stages.

`prepare` takes a request through media, template and tokens, and needs no weights. `complete`
has a backend answer it. Every host, the audit and the profiler call these two.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

from workbench.core import limits
from workbench.core.errors import ContextLengthError, RequestError, WorkbenchError
from workbench.core.finding import Finding, Stage, merge_findings
from workbench.core.isolation import IN_PROCESS, Budget, Runner
from workbench.core.secrets import Blanker
from workbench.core.values import private_copy
from workbench.generation import grammars
from workbench.generation.assets import ModelAssets
from workbench.generation.backend import Backend, BackendReport, GenerationParams, ModelInputs
from workbench.generation.generate import Listener, TracedChoice, generate
from workbench.generation.placeholders import find_slots, require_modalities
from workbench.measuring.stopwatch import WAITING, Clock, Phase, Stopwatch
from workbench.media.load import LoadedItem, Media, media_record
from workbench.media.policy import MediaPolicy
from workbench.media.tracker import Tracker
from workbench.parsing.formats.detect import thinking_of
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.parsing.recorder import RecordingParser
from workbench.protocol.dialects import Conversion
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion
from workbench.templates.adapt import MediaLayout
from workbench.templates.checks import ALL_CHECKS, ROW_CHECKS
from workbench.templates.render import VERBATIM, Prompt
from workbench.templates.template import Template, TemplateLike
from workbench.tokens.tokenize import Tokenization, Tokens, tokenize
from workbench.tracing import ignored_fields
from workbench.tracing.keyless import findings_without_keys, keys_of, without_keys
from workbench.tracing.portable import as_json
from workbench.tracing.response import build_response, empty_response
from workbench.tracing.template_work import OutputPlan, TemplateWork, run_template
from workbench.tracing.trace import Trace

Purpose = Literal["generation", "inspection", "audit"]
"""Why a request is prepared.

- "generation": it can be completed. Its media are loaded, and its output format is chosen.
- "inspection": only its text matters, so nothing is fetched and a media item counts as its
  placeholder.
- "audit": an inspection, without the checks that would say the same of every row of a dataset.
"""

_GIVEN_IDS = Template(VERBATIM.sources, name="token ids")
_HOST_CLOCK = Clock()
_TEMPLATE_BUDGET = Budget(subject="The template")


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A request up to its tokens. A stage that was not reached is None, and `error` says why."""

    assets: ModelAssets
    template: Template
    purpose: Purpose
    request: ChatRequest
    conversion: Conversion | None
    loaded_media: list[LoadedItem] | None = None
    prompt: Prompt | None = None
    tokens: Tokens | None = None
    inputs: ModelInputs | None = None
    output_plan: OutputPlan | None = None
    error: WorkbenchError | None = None
    failure: Finding | None = None
    """The error as a finding."""
    phases: list[Phase] = field(default_factory=list)
    is_queued: bool = False
    has_given_ids: bool = False

    def __post_init__(self) -> None:
        # Hosts raise, log and store the error, which a template may have made of a media URL.
        if self.error is not None and self.failure is not None and self.keys:
            self.error.args = (Blanker(self.keys).message(str(self.error)),)
            (failure,) = findings_without_keys([self.failure], self.keys)
            object.__setattr__(self, "failure", failure)

    @property
    def findings(self) -> list[Finding]:
        """What all these stages found, with one finding for each cause. None quotes a key."""
        findings = self._findings()
        if not findings or not self.keys:
            return findings
        return findings_without_keys(findings, self.keys)

    @cached_property
    def keys(self) -> set[str]:
        """The request's secrets, such as API keys, which no trace or finding may keep."""
        return keys_of(self.request, self.conversion)

    def _findings(self) -> list[Finding]:
        token_findings = self.tokens.findings if self.tokens is not None else []
        if self.has_given_ids:  # Ids are a whole prompt, so control tokens belong in them.
            token_findings = [
                finding for finding in token_findings if finding.code != "control-token-in-input"
            ]
        return merge_findings(
            [self.failure] if self.failure else (),
            self.conversion.findings if self.conversion else (),
            self._media_findings(),
            self.prompt.findings if self.prompt else (),
            [_as_sent(finding, self.conversion) for finding in self._ignored_fields()],
            token_findings,
            self.output_plan.findings if self.output_plan and not self.error else (),
        )

    def to_trace(self) -> Trace:
        """The stages so far as a trace."""
        return without_keys(self.exact_trace(), self.keys)

    def exact_trace(self) -> Trace:
        """The stages so far with any keys still in them, so not fit to be stored or shown."""
        sample_rate = self.assets.sample_rate if self.loaded_media else None
        return Trace(
            model=self.assets.name,
            request=as_json(self.request, sample_rate),
            conversion=self.conversion,
            media=self._media(),
            prompt=self.prompt,
            tokens=self.tokens,
            findings=self.findings,
            failure=self.failure,
        )

    def _ignored_fields(self) -> list[Finding]:
        if self.purpose != "generation":
            return ignored_fields.misspelt(self.request)
        return ignored_fields.here(
            self.request,
            self.prompt.template_source if self.prompt else None,
            has_media=bool(self.loaded_media),
            is_queued=self.is_queued,
        )

    def _media_findings(self) -> list[Finding]:
        if not self.loaded_media:
            return []
        return media_record(self.loaded_media).findings

    def _media(self) -> Media | None:
        if self.loaded_media is None:
            return None
        items = [loaded.item for loaded in self.loaded_media]
        if items and self.inputs is not None and self.inputs.media is not None:
            from workbench.generation.local.previews import fed_item

            items = [fed_item(self.assets, self.inputs, loaded) for loaded in self.loaded_media]
        return Media(items, self._media_findings())


@dataclass(frozen=True)
class Completed:
    """A prepared request with its answer. After an error, it has what came before the error."""

    prepared: Prepared
    choices: list[TracedChoice] = field(default_factory=list)
    phases: list[Phase] = field(default_factory=list)
    report: BackendReport = field(default_factory=BackendReport)

    @property
    def error(self) -> WorkbenchError | None:
        """What ended the run early, in any stage."""
        return self.prepared.error or self.report.error

    def to_trace(self, head: ChatCompletion | None = None) -> Trace:
        """The whole run as a trace. `head` has the response's id, if a stream has sent it."""
        return without_keys(self.exact_trace(head), self.prepared.keys)

    def exact_trace(self, head: ChatCompletion | None = None) -> Trace:
        """The whole run with any keys still in it, from which its own client is answered."""
        prepared = self.prepared
        trace = prepared.exact_trace()
        if self.report.error:
            failure = _failure(self.report.error, "generation", prepared.conversion)
            trace = replace(trace, failure=failure)
        outputs = [choice.generation.text for choice in self.choices]
        findings = merge_findings(
            [trace.failure] if trace.failure else (),
            prepared.output_plan.overruns(outputs) if prepared.output_plan else (),
            trace.findings,
            *(choice.generation.findings for choice in self.choices),
            *(choice.parse.findings for choice in self.choices),
        )
        response = None
        if self.choices:
            head = head or empty_response(trace.model)
            vocabulary = prepared.assets.vocabulary
            response = build_response(head, prepared.request, self.choices, vocabulary)
        return replace(trace, choices=self.choices, response=response, findings=findings)


def prepare(
    request: RequestLike | Conversion,
    assets: ModelAssets,
    *,
    purpose: Purpose = "generation",
    protocol: str | None = None,
    template: TemplateLike | None = None,
    format: FormatLike | None = None,
    media: MediaPolicy | None = None,
    adapt: bool = True,
    sanitize_control_tokens: bool = False,
    token_ids: Sequence[int] | None = None,
    is_queued: bool = False,
    runner: Runner = IN_PROCESS,
) -> Prepared:
    """Take a request through the stages that need no weights.

    An unusable request, template file or format raises. A stage that fails does not: its error is
    in the result, beside the earlier stages. No torch is loaded, unless there are media for the
    model's processor to expand.

    `token_ids` are fed as they are, in place of the messages. `is_queued` says that the request
    waited in a queue, which has used its `priority`. `runner` is where the template runs.
    """
    stopwatch = Stopwatch(_HOST_CLOCK)
    chat, conversion = read_request(request, protocol)
    if purpose != "audit":  # An audit is done with a row before anyone can change it.
        chat = _private(chat)
    given_prompt = conversion.given_prompt if conversion else None
    if isinstance(given_prompt, list):
        token_ids = given_prompt
    elif given_prompt is not None:
        template = VERBATIM
    if token_ids is not None:
        token_ids = assets.vocabulary.check_ids(token_ids)
        message = {"role": "user", "content": assets.vocabulary.text_of(token_ids)}
        chat = chat.model_copy(update={"messages": [message]})
        template = _GIVEN_IDS
    stopwatch.switch(WAITING)  # Loading and probing a template are paid once.
    chosen_template = assets.template(template)
    named_format = None if format is None else load_format(format)

    loaded = layout = prompt = tokens = inputs = output_plan = error = failure = None
    stage: Stage = "media"
    try:
        if purpose == "generation":
            loaded, layout = _load_media(chat, assets, media or MediaPolicy(), stopwatch)
            loaded = [_placed_as_sent(one, conversion) for one in loaded]

        stage = "template"
        work = TemplateWork(
            request=chat,
            conversion=conversion,
            template=chosen_template,
            adapt=adapt,
            checks=ROW_CHECKS if purpose == "audit" else ALL_CHECKS,
            layout=layout,
            is_answered=purpose == "generation",
            named_format=named_format,
        )
        rendered = runner.run(run_template, work, budget=_TEMPLATE_BUDGET)
        if purpose == "generation":
            stopwatch.add("template", rendered.render_ms)
        prompt = rendered.prompt
        output_plan = rendered.output_plan

        stage = "tokens"
        if loaded:
            stopwatch.switch("preprocessing")
            tokens, inputs = _tokenize_with_media(prompt, chat, assets, loaded)
        else:
            stopwatch.switch("tokenization")
            tokens = _tokenize_text(prompt, assets, token_ids, sanitize_control_tokens)
            inputs = ModelInputs(prompt.text, tokens.ids)
        if purpose == "generation":
            _require_room(assets, len(inputs.ids))
    except WorkbenchError as caught:
        error = caught
        failure = _failure(caught, stage, conversion)

    return Prepared(
        assets=assets,
        template=chosen_template,
        purpose=purpose,
        request=chat,
        conversion=conversion,
        loaded_media=loaded,
        prompt=prompt,
        tokens=tokens,
        inputs=inputs,
        output_plan=output_plan,
        error=error,
        failure=failure,
        phases=stopwatch.phases() if purpose == "generation" else [],
        is_queued=is_queued,
        has_given_ids=token_ids is not None or given_prompt is not None,
    )


def complete(
    prepared: Prepared,
    backend: Backend,
    *,
    listener: Listener | None = None,
    cancel: threading.Event | None = None,
) -> Completed:
    """Have a backend answer a prepared request, and parse the answer as it comes.

    Nothing that input can cause is raised: see the result's `error`. `listener` hears each token,
    and it or `cancel` can stop the run.
    """
    if prepared.error:
        return Completed(prepared, phases=prepared.phases)
    prompt = prepared.prompt
    plan = prepared.output_plan
    if prompt is None or prepared.inputs is None or plan is None:
        raise ValueError("Only a request that was prepared for generation can be completed.")
    spec = plan.format
    request = prepared.request
    vocabulary = prepared.assets.vocabulary
    thinking = thinking_of(prompt, request, spec)
    try:
        constraint = grammars.constraint_of(request, spec, vocabulary, thinking, plan.may_think)
    except RequestError as error:
        return Completed(prepared, phases=prepared.phases, report=BackendReport(error=error))
    params = GenerationParams(
        request,
        constraint,
        banned_ids=frozenset() if constraint else grammars.banned_ids(request, spec, vocabulary),
        is_streamed=listener is not None,
    )
    generated = generate(
        backend,
        prepared.inputs,
        params,
        vocabulary=vocabulary,
        new_parser=partial(
            RecordingParser, spec, thinking=thinking, tools=request.tools, tokenizer=vocabulary
        ),
        earlier_phases=prepared.phases,
        listener=listener,
        cancel=cancel or threading.Event(),
    )
    return Completed(prepared, generated.choices, generated.phases, generated.report)


def _private(request: ChatRequest) -> ChatRequest:
    """A copy that shares no list or dict with the caller's request."""
    given = {name: value for name, value in request if name in request.model_fields_set}
    try:
        return request.model_copy(update=private_copy(given))
    except RecursionError as error:
        limit = f"the limit of {limits.JSON_DEPTH} levels"
        raise RequestError(f"The request is nested past {limit}. Flatten it.") from error


def _load_media(
    request: ChatRequest, assets: ModelAssets, policy: MediaPolicy, stopwatch: Stopwatch
) -> tuple[list[LoadedItem], MediaLayout | None]:
    """The request's media, and what the template stage must know to place them."""
    tracker = Tracker(request.messages, policy)
    if not tracker.references:
        return [], None
    first_paths = {modality: group[0].path for modality, group in tracker.by_modality().items()}
    require_modalities(assets, first_paths)
    placeholders = tracker.placeholders(assets.placeholders)
    choose_frames = None
    if "video" in assets.media_tokens:
        from workbench.generation.local.videos import wanted_frames

        choose_frames = partial(wanted_frames, assets, request.mm_processor_kwargs or {})
    with stopwatch.phase("media loading"):
        loaded = assets.loader.load(tracker, policy, request.cache_salt, choose_frames)
    frames = {}
    if choose_frames is None:
        frames = {one.item.path: len(one.data) for one in loaded if one.item.modality == "video"}
    return loaded, MediaLayout(placeholders, frames)


def _placed_as_sent(loaded: LoadedItem, conversion: Conversion | None) -> LoadedItem:
    """An item with the path that the prompt's spans have for it."""
    if conversion is None:
        return loaded
    return replace(loaded, item=replace(loaded.item, path=conversion.sent_path(loaded.item.path)))


def _tokenize_text(
    prompt: Prompt, assets: ModelAssets, given_ids: Sequence[int] | None, sanitize: bool
) -> Tokens:
    vocabulary = assets.vocabulary
    if given_ids is None:
        return tokenize(prompt, vocabulary, sanitize_control_tokens=sanitize)
    offsets = vocabulary.align(given_ids, prompt.text)
    return Tokenization(prompt.text, list(given_ids), offsets, vocabulary, prompt).record()


def _tokenize_with_media(
    prompt: Prompt, request: ChatRequest, assets: ModelAssets, loaded: list[LoadedItem]
) -> tuple[Tokens, ModelInputs]:
    from workbench.generation.local.processor import expand_media

    slots = find_slots(assets, prompt, loaded)
    expansion = expand_media(assets, prompt.text, slots, request.mm_processor_kwargs or {})
    tokenization = Tokenization(
        prompt.text, expansion.ids, expansion.offsets, assets.vocabulary, prompt, is_expanded=True
    )
    return tokenization.record(), ModelInputs(prompt.text, expansion.ids, expansion.media)


def _require_room(assets: ModelAssets, prompt_tokens: int) -> None:
    """Refuse a prompt that a model can't answer."""
    limit = assets.context_length
    if limit is not None and prompt_tokens >= limit:
        raise ContextLengthError(
            f"The prompt has {prompt_tokens:,} tokens, and the context length of {assets.name} is "
            f"{limit:,}, so there is no room for an answer. Shorten the messages or tools.",
            path="messages",
            blame="client",
        )
    if not prompt_tokens:
        raise RequestError(
            "The prompt is empty. Check the messages and the template.", path="messages"
        )


def _failure(error: WorkbenchError, stage: Stage, conversion: Conversion | None) -> Finding:
    finding = Finding.from_error(error, stage)
    if stage == "template" or (stage == "tokens" and finding.path != "messages"):
        return finding  # These stages point into the request as it was sent already.
    return _as_sent(finding, conversion)


def _as_sent(finding: Finding, conversion: Conversion | None) -> Finding:
    if conversion is None:
        return finding
    return conversion.as_sent(finding)
