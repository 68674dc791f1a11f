"""The timings of one stream, from the client's side."""

from dataclasses import dataclass, field
from itertools import pairwise

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.measuring.stats import Metrics, decode_rate
from workbench.protocol.response import Delta


@dataclass
class Timing:
    """The chunks that carried a token, with their times."""

    chunks: list[tuple[float, Delta]] = field(default_factory=list)
    end_ms: float = 0.0
    usage: Json = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def note(self, time_ms: float, delta: Delta | None) -> None:
        """Take an event, which has a delta if it is about the first choice."""
        self.end_ms = time_ms
        if delta is not None and (delta.content or delta.reasoning or delta.tool_calls):
            self.chunks.append((time_ms, delta))

    def metrics(self) -> Metrics:
        times = [time_ms for time_ms, _ in self.chunks]
        prompt_tokens = self.usage.get("prompt_tokens")
        generated_tokens = self.usage.get("completion_tokens")
        tpot = []
        # One chunk says nothing about the time between its tokens.
        if isinstance(generated_tokens, int) and generated_tokens > 1 and len(times) > 1:
            tpot.append((times[-1] - times[0]) / (generated_tokens - 1))
        samples = {
            "ttft_ms": times[:1],
            "tpot_ms": tpot,
            "throughput_tokens_per_s": decode_rate(tpot),
            "chunk_gap_ms": [after - before for before, after in pairwise(times)],
            "first_reasoning_ms": [ms for ms, delta in self.chunks if delta.reasoning][:1],
            "first_content_ms": [ms for ms, delta in self.chunks if delta.content][:1],
        }
        if not any(finding.severity == "error" for finding in self.findings):
            samples["generate_ms"] = [self.end_ms]
        if isinstance(prompt_tokens, int):
            samples["input_tokens"] = [prompt_tokens]
        if isinstance(generated_tokens, int):
            samples["generated_tokens"] = [generated_tokens]
        return Metrics.of(samples)
