"""The generation stage: a backend's token events as choices, each with its parse and timings."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.generation.backend import (
    Backend,
    BackendReport,
    GenerationParams,
    ModelInputs,
    TokenEvent,
)
from workbench.generation.choice import ChoiceBuilder, ChoiceUpdate
from workbench.generation.summary import Generation, Summary
from workbench.measuring.stopwatch import REMAINDER, Phase, Stopwatch
from workbench.parsing.recorder import Parse, RecordingParser
from workbench.tokens import checks
from workbench.tokens.vocabulary import Vocabulary

Listener = Callable[[ChoiceUpdate], object]
"""A function that hears each token as it comes, and cancels the run by returning true."""


@dataclass(frozen=True)
class TracedChoice:
    """One choice: what the model wrote, and how it was parsed."""

    generation: Generation
    parse: Parse


@dataclass(frozen=True)
class Generated:
    """The stage's outcome. If it failed before the first token, it has no choices."""

    choices: list[TracedChoice]
    phases: list[Phase]
    report: BackendReport


def generate(
    backend: Backend,
    inputs: ModelInputs,
    params: GenerationParams,
    *,
    vocabulary: Vocabulary,
    new_parser: Callable[[], RecordingParser],
    earlier_phases: Sequence[Phase],
    listener: Listener | None,
    cancel: threading.Event,
) -> Generated:
    """Run a backend to the end. An error of the backend is in the report, not raised."""
    request = params.request
    stopwatch = Stopwatch(backend.clock, earlier_phases)
    with stopwatch.phase("generate setup"):
        builders = [
            ChoiceBuilder(index, request.stop_strings, new_parser(), vocabulary)
            for index in range(request.n or 1)
        ]
    receiver = _Receiver(builders, stopwatch, listener, cancel)
    try:
        report = backend.generate(inputs, params, receiver)
    except WorkbenchError as error:
        report = BackendReport(error=error)
    stopwatch.switch(REMAINDER)
    if report.error and not any(builder.tokens for builder in builders):
        return Generated([], stopwatch.phases(), report)
    receiver.abort_unfinished()
    phases = stopwatch.phases()
    summary = Summary(builders, inputs, report, phases, receiver.step_ends, vocabulary)
    choices = []
    for builder in builders:
        parse = builder.parser.record(finish_reason=builder.finish_reason)
        is_comparable = inputs.media is None and not request.stop_strings
        drift = _drift(vocabulary, inputs, builder.token_ids) if is_comparable else []
        findings = [*report.findings, *drift]
        choices.append(TracedChoice(summary.generation(builder, parse, findings), parse))
    return Generated(choices, phases, report)


class _Receiver:
    """The `Receiver` that hands each token to its choice, and each update to the listener."""

    def __init__(
        self,
        builders: list[ChoiceBuilder],
        stopwatch: Stopwatch,
        listener: Listener | None,
        cancel: threading.Event,
    ) -> None:
        self.stopwatch = stopwatch
        self.step_ends: dict[int, int] = {}
        """For each step, the index of the phase that began once its last choice was dealt with."""
        self._builders = builders
        self._listener = listener
        self._cancel = cancel
        self._listener_has_cancelled = False

    def wants(self, choice: int) -> bool:
        return self._builders[choice].finish_reason is None

    @property
    def is_done(self) -> bool:
        if self._listener_has_cancelled or self._cancel.is_set():
            return True
        return all(builder.finish_reason for builder in self._builders)

    def send(self, event: TokenEvent) -> None:
        builder = self._builders[event.choice]
        if builder.finish_reason:
            return
        if event.token_id is None and not event.text:
            if event.finish_reason:
                self._emit(builder.end(event.finish_reason))
            return
        backend_phase = self.stopwatch.current
        self.stopwatch.switch("parsing")
        update = builder.push(event)
        self.stopwatch.switch("streaming")
        self._emit(update)
        self.step_ends[len(builder.tokens) - 1] = self.stopwatch.switch(backend_phase)

    def abort_unfinished(self) -> None:
        for builder in self._builders:
            if builder.finish_reason is None:
                self._emit(builder.end("abort"))

    def _emit(self, update: ChoiceUpdate) -> None:
        if self._listener is not None and self._listener(update):
            self._listener_has_cancelled = True


def _drift(vocabulary: Vocabulary, inputs: ModelInputs, generated_ids: list[int]) -> list[Finding]:
    """The finding if the output's text encodes to other ids than the sampled ones.

    The prompt's end, from its last added token, is encoded too: a token may merge across the
    boundary.
    """
    if not generated_ids:
        return []
    added = [index for index, token_id in enumerate(inputs.ids) if token_id in vocabulary.added]
    tail = inputs.ids[max(added, default=0) :]
    sampled = [*tail, *generated_ids]
    if not inputs.text.endswith(vocabulary.decode(tail)):
        return []
    if "\ufffd" in vocabulary.text_of(sampled):  # Part of a character can't be encoded again.
        return []
    again, _ = vocabulary.encode(vocabulary.decode(sampled))
    found = checks.drift(sampled, again, vocabulary, skip=len(tail))
    return [replace(finding, stage="generation") for finding in found]
