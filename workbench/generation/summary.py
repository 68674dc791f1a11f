"""A finished `Decoding`, as records with their timings."""

from itertools import pairwise

from workbench.core.finding import Finding
from workbench.generation.choice import Choice
from workbench.generation.decoding import Decoding
from workbench.generation.feeding import image_slices
from workbench.generation.generate import Alternative, GeneratedToken, Generation
from workbench.measuring.stats import Metrics, decode_rate
from workbench.measuring.stopwatch import REMAINDER, Phase, totals
from workbench.parsing.recorder import Parse

_ENCODING = ("preprocessing", "vision encoder", "audio encoder")
_TIMERS = {
    "inference_ms": ("prefill", "forward", "vision encoder", "audio encoder"),
    "sampling_ms": ("sampling",),
    "template_ms": ("template",),
    "tokenization_ms": ("tokenization",),
    "detokenization_ms": ("detokenization",),
    "parsing_ms": ("parsing",),
    "grammar_ms": ("grammar",),
}


class Summary:
    def __init__(self, decoding: Decoding) -> None:
        self._decoding = decoding
        self.phases: list[Phase] = decoding.watch.phases()
        steps = max((len(choice.ids) for choice in decoding.choices), default=0)
        self._sampled_at = decoding.observer.sampled_at[:steps]
        self._times = [self.phases[index].start_ms for index in self._sampled_at]

    def generation(self, row: int, parse: Parse, findings: list[Finding]) -> Generation:
        decoding, choice = self._decoding, self._decoding.choices[row]
        tokens = [self._token(choice, row, step) for step in range(len(choice.ids))]
        logprobs = [token.logprob for token in tokens if token.logprob is not None]
        waterfall = totals(self.phases[: self._sampled_at[0]]) if self._sampled_at else {}
        return Generation(
            text=choice.text,
            token_ids=choice.ids,
            finish_reason=choice.finish_reason or "abort",
            score=decoding.beam_scores[row]
            if decoding.beam_scores
            else sum(logprobs)
            if logprobs
            else None,
            tokens=tokens,
            prompt_tokens=len(decoding.feed.ids),
            cached_tokens=decoding.cached_tokens,
            device=decoding.model.device.name,
            dtype=str(decoding.model.weights.dtype).removeprefix("torch."),
            waterfall_ms=dict(sorted(waterfall.items(), key=lambda part: part[0] == REMAINDER)),
            metrics=Metrics.of(self._samples() | self._milestones(parse)),
            findings=findings,
        )

    def _token(self, choice: Choice, row: int, step: int) -> GeneratedToken:
        decoding, text_of = self._decoding, self._decoding.model.vocabulary.token_text
        bounds = decoding.observer.handled_at or [index + 1 for index in self._sampled_at]
        own = (
            self.phases[bounds[step - 1] if step else 0 : bounds[step]]
            if step < len(bounds)
            else []
        )
        odds = decoding.observer.probabilities(step, row)
        return GeneratedToken(
            id=choice.ids[step],
            text=text_of(choice.ids[step]),
            time_ms=self._times[step],
            phases_ms=totals(own),
            logprob=odds.logprob if odds else None,
            entropy=odds.entropy if odds else None,
            alternatives=[Alternative(each, text_of(each), value) for each, value in odds.top]
            if odds
            else [],
            state=choice.states[step],
            overruled=bool(decoding.constraint and decoding.constraint.overruled[step][row]),
        )

    def _samples(self) -> dict[str, list[float]]:
        decoding, spent, gaps = self._decoding, totals(self.phases), []
        for step, (before, after) in enumerate(pairwise(self._times), 1):
            given = sum(len(choice.ids) > step for choice in decoding.choices)
            gaps += [(after - before) / given] * given
        samples = {
            "ttft_ms": self._times[:1],
            "tpot_ms": gaps,
            "throughput_tokens_per_s": decode_rate(gaps),
        }
        for name, parts in _TIMERS.items():
            samples[name] = (
                [sum(spent[part] for part in parts if part in spent)]
                if spent.keys() & parts
                else []
            )
        encoding = [phase for phase in self.phases if phase.name in _ENCODING]
        slices, load = image_slices(decoding.feed), decoding.model.load_ms
        return samples | {
            "prepare_embeddings_ms": [encoding[-1].end_ms - encoding[0].start_ms]
            if encoding
            else [],
            "generate_ms": [self.phases[-1].end_ms],
            "load_ms": [] if load is None else [load],
            "input_tokens": [len(decoding.feed.ids)],
            "generated_tokens": [sum(len(choice.ids) for choice in decoding.choices)],
            "image_slices": [slices] if slices else [],
        }

    def _milestones(self, parse: Parse) -> dict[str, list[float]]:
        """When the client first had each thing, and how long the parser kept text from it."""
        if not self._times:
            return {}
        times = [self._times[min(index, len(self._times) - 1)] for index in range(len(parse.steps))]
        steps = list(zip(times, parse.steps, strict=True))
        is_cut = any(each.code == "truncated-call" for each in parse.findings)
        ends = [time for time, step in steps for event in step.events if event == "call ends"]
        holds, since = [], None
        for time, step in steps:
            if since is not None and not step.held:
                holds.append(time - since)
            since = (time if since is None else since) if step.held else None
        return {
            "first_reasoning_ms": [
                time for time, step in steps if any(each.reasoning for each in step.deltas)
            ][:1],
            "first_content_ms": [
                time for time, step in steps if any(each.content for each in step.deltas)
            ][:1],
            "first_call_ms": ends[: len(ends) - is_cut][:1],
            "held_back_ms": holds,
        }
