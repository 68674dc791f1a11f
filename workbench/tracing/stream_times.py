"""The timings of one stream, from the client's side."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from workbench.core.finding import Finding
from workbench.measuring.stats import Metrics, decode_rate
from workbench.protocol.response import Delta


@dataclass
class Timing:
    """The chunks that carried a token, with their times."""

    chunks: list[tuple[float, Delta]] = field(default_factory=list)
    end_ms: float = 0.0
    usage: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def note(self, time_ms: float, delta: Delta | None) -> None:
        self.end_ms = time_ms
        if delta is not None and (delta.content or delta.reasoning or delta.tool_calls):
            self.chunks.append((time_ms, delta))

    def metrics(self) -> Metrics:
        times, tokens = [ms for ms, _ in self.chunks], self.usage.get("completion_tokens")
        counts = {"input_tokens": self.usage.get("prompt_tokens"), "generated_tokens": tokens}
        # One chunk says nothing about the time between its tokens.
        tpot = (
            [(times[-1] - times[0]) / (tokens - 1)]
            if isinstance(tokens, int) and tokens > 1 and times[1:]
            else []
        )
        samples = {
            "ttft_ms": times[:1],
            "tpot_ms": tpot,
            "throughput_tokens_per_s": decode_rate(tpot),
            "chunk_gap_ms": [after - before for before, after in pairwise(times)],
            "first_reasoning_ms": [ms for ms, delta in self.chunks if delta.reasoning][:1],
            "first_content_ms": [ms for ms, delta in self.chunks if delta.content][:1],
            "generate_ms": []
            if any(each.severity == "error" for each in self.findings)
            else [self.end_ms],
        }
        return Metrics.of(
            samples | {name: [value] for name, value in counts.items() if isinstance(value, int)}
        )
