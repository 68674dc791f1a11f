"""A finished choice as a `Generation`, with its timings. docs/profiler.md defines each figure."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

from workbench.core.finding import Finding
from workbench.core.record import UNLESS_EMPTY, Record
from workbench.generation.backend import Alternative, BackendReport, ModelInputs
from workbench.generation.choice import ChoiceBuilder
from workbench.measuring.stats import Metrics, MetricsField, decode_rate
from workbench.measuring.stopwatch import REMAINDER, Phase, totals
from workbench.parsing.recorder import Parse
from workbench.tokens.vocabulary import Vocabulary

if TYPE_CHECKING:
    from pandas import DataFrame

Samples = dict[str, list[float]]

_MEDIA_PHASES = ("preprocessing", "vision encoder", "audio encoder")
_PHASES_OF_METRIC = {
    "inference_ms": ("prefill", "forward", "vision encoder", "audio encoder"),
    "sampling_ms": ("sampling",),
    "template_ms": ("template",),
    "tokenization_ms": ("tokenization",),
    "detokenization_ms": ("detokenization",),
    "parsing_ms": ("parsing",),
    "grammar_ms": ("grammar",),
}
_COLUMNS = ("id", "text", "time_ms", "logprob", "entropy", "state", "overruled")


@dataclass(frozen=True, slots=True)
class GeneratedToken:
    """One token of an output. `id` is None where the backend gives none.

    `time_ms` is when it was sampled, and `phases_ms` is the work for it. Probabilities are the
    model's own, before penalties, temperature and constraints, and `entropy` is in nats.
    `overruled` says that the constraint forbade the token that would otherwise have been likeliest.
    """

    id: int | None
    text: str
    time_ms: float
    phases_ms: dict[str, float]
    logprob: float | None = None
    entropy: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)
    state: str | None = None
    overruled: bool = False


@dataclass(frozen=True, repr=False)
class Generation(Record):
    """What the model wrote for one choice.

    `token_ids` includes the stop token, and `text` has neither that nor the stop string.
    `waterfall_ms` splits the time to the first token into parts that don't overlap.

    With `is_reassembled`, a server has not told what the model wrote: `text` is then put together
    from what the client got, and each of `tokens` is a delta.
    """

    view = "Generation"

    text: str
    token_ids: list[int]
    finish_reason: str
    score: float | None
    tokens: list[GeneratedToken]
    prompt_tokens: int
    cached_tokens: int
    device: str
    dtype: str
    waterfall_ms: dict[str, float]
    metrics: MetricsField
    findings: list[Finding]
    is_reassembled: Annotated[bool, UNLESS_EMPTY] = False
    stop_string: Annotated[str | None, UNLESS_EMPTY] = None
    """The stop string that ended a local model's output, if one did."""

    def to_dataframe(self) -> "DataFrame":
        """One row for each token, with a column for each phase."""
        import pandas as pd

        rows = []
        for token in self.tokens:
            row = {name: getattr(token, name) for name in _COLUMNS}
            rows.append(row | {f"{name}_ms": ms for name, ms in token.phases_ms.items()})
        return pd.DataFrame(rows).rename_axis("token")

    def __repr__(self) -> str:
        return f"Generation({len(self.token_ids):,} tokens, finish_reason={self.finish_reason!r})"


class Summary:
    """The timings of one run, which its choices share. A step gives each choice one token."""

    def __init__(
        self,
        builders: list[ChoiceBuilder],
        inputs: ModelInputs,
        report: BackendReport,
        phases: list[Phase],
        step_ends: Mapping[int, int],
        vocabulary: Vocabulary,
    ) -> None:
        self._lengths = [len(builder.tokens) for builder in builders]
        self._inputs = inputs
        self._report = report
        self._phases = phases
        self._vocabulary = vocabulary
        longest = max(builders, key=lambda builder: len(builder.tokens))
        self._step_times = [token.time_ms for token in longest.tokens]
        self._step_bounds = self._bounds(step_ends)

    def generation(
        self, builder: ChoiceBuilder, parse: Parse, findings: list[Finding]
    ) -> Generation:
        """The record of one choice."""
        tokens = [self._token(builder, step) for step in range(len(builder.tokens))]
        return Generation(
            text=builder.text,
            token_ids=builder.token_ids,
            finish_reason=builder.finish_reason or "abort",
            score=self._score(builder.index, tokens),
            tokens=tokens,
            prompt_tokens=len(self._inputs.ids),
            cached_tokens=self._report.cached_tokens,
            device=self._report.device,
            dtype=self._report.dtype,
            waterfall_ms=self._waterfall(),
            metrics=Metrics.of(self._run_samples() | _milestones(tokens, parse)),
            findings=findings,
            stop_string=builder.stop_string,
        )

    def _bounds(self, step_ends: Mapping[int, int]) -> list[int]:
        """The indexes that cut the phases into each step's work."""
        starts = [phase.start_ms for phase in self._phases]
        bounds = [0]
        for step, time_ms in enumerate(self._step_times):
            end = step_ends[step]
            next_times = self._step_times[step + 1 : step + 2]
            if next_times and starts[end] > next_times[0]:
                # It was sent late, as a beam's tokens are, so its work ended with its sampling.
                end = bisect_right(starts, time_ms)
            bounds.append(end)
        return bounds

    def _token(self, builder: ChoiceBuilder, step: int) -> GeneratedToken:
        event = builder.tokens[step]
        text = event.text
        if event.token_id is not None:
            text = self._vocabulary.token_text(event.token_id)
        logprobs = event.logprobs
        return GeneratedToken(
            id=event.token_id,
            text=text,
            time_ms=event.time_ms,
            phases_ms=totals(self._phases[self._step_bounds[step] : self._step_bounds[step + 1]]),
            logprob=logprobs.logprob if logprobs else None,
            entropy=logprobs.entropy if logprobs else None,
            alternatives=list(logprobs.alternatives) if logprobs else [],
            state=builder.states[step],
            overruled=event.overruled,
        )

    def _score(self, choice: int, tokens: list[GeneratedToken]) -> float | None:
        if self._report.scores:
            return self._report.scores[choice]
        logprobs = [token.logprob for token in tokens if token.logprob is not None]
        return sum(logprobs) if logprobs else None

    def _waterfall(self) -> dict[str, float]:
        """The time to the first token by phase, with the remainder last."""
        if not self._step_times:
            return {}
        first_ms = self._step_times[0]
        parts = totals(
            Phase(name, start_ms, min(end_ms, first_ms))
            for name, start_ms, end_ms in self._phases
            if start_ms < first_ms
        )
        parts[REMAINDER] = parts.pop(REMAINDER, 0.0)
        return parts

    def _token_gaps(self) -> list[float]:
        """The time for each token after the first step's. Four tokens in 80 ms are four of 20."""
        gaps = []
        for step, (before, after) in enumerate(pairwise(self._step_times), 1):
            tokens = sum(length > step for length in self._lengths)
            gaps += [(after - before) / tokens] * tokens
        return gaps

    def _run_samples(self) -> Samples:
        gaps = self._token_gaps()
        samples = {
            "ttft_ms": self._step_times[:1],
            "tpot_ms": gaps,
            "throughput_tokens_per_s": decode_rate(gaps),
        }
        spent = totals(self._phases)
        for metric, names in _PHASES_OF_METRIC.items():
            if spent.keys() & names:
                samples[metric] = [sum(spent.get(name, 0.0) for name in names)]
        media_phases = [phase for phase in self._phases if phase.name in _MEDIA_PHASES]
        if media_phases:
            samples["prepare_embeddings_ms"] = [media_phases[-1].end_ms - media_phases[0].start_ms]
        samples["generate_ms"] = [self._phases[-1].end_ms]
        if self._report.load_ms is not None:
            samples["load_ms"] = [self._report.load_ms]
        samples["input_tokens"] = [len(self._inputs.ids)]
        samples["generated_tokens"] = [sum(self._lengths)]
        if self._inputs.media and self._inputs.media.image_slices:
            samples["image_slices"] = [self._inputs.media.image_slices]
        return samples


def _milestones(tokens: list[GeneratedToken], parse: Parse) -> Samples:
    """When the client first had each kind of thing, and how long the parser kept text from it."""
    if not tokens:
        return {}
    reasoning_times = []
    content_times = []
    call_end_times = []
    holds = []
    held_since_ms = None
    for index, step in enumerate(parse.steps):
        time_ms = tokens[min(index, len(tokens) - 1)].time_ms  # The last steps have no token.
        if any(delta.reasoning for delta in step.deltas):
            reasoning_times.append(time_ms)
        if any(delta.content for delta in step.deltas):
            content_times.append(time_ms)
        call_end_times += [time_ms] * step.events.count("call ends")
        if step.held and held_since_ms is None:
            held_since_ms = time_ms
        elif not step.held and held_since_ms is not None:
            holds.append(time_ms - held_since_ms)
            held_since_ms = None
    if any(finding.code == "truncated-call" for finding in parse.findings):
        del call_end_times[-1:]  # That call never became whole.
    return {
        "first_reasoning_ms": reasoning_times[:1],
        "first_content_ms": content_times[:1],
        "first_call_ms": call_end_times[:1],
        "held_back_ms": holds,
    }
