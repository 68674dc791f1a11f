"""The timings of one stream, from the client's side."""

from dataclasses import dataclass, field
from itertools import pairwise

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.generation.remote.exchange import count_at
from workbench.measuring.stats import Metrics, decode_rate
from workbench.protocol.response import Delta

_SAME_MOMENT_MS = 0.05  # Chunks that are closer came in one read: no model is so fast.
_LEAST_BUFFERED_CHUNKS = 4
# A token has at least a byte, but markers and stop tokens are not sent.
_UNSENT_TOKENS_PER_ANSWER = 32
_UNSENT_TOKENS_PER_CALL = 32
_MOST_WORDS_PER_TOKEN = 3  # A few tokenizers join words, but none so many on average.

_Chunks = list[tuple[float, Delta]]


@dataclass
class Timing:
    """The first choice's chunks that carried a token, with their times."""

    chunks: _Chunks = field(default_factory=list)
    end_ms: float = 0.0
    usage: Json = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    choices: int = 1
    """How many choices the usage counts together."""

    def note(self, time_ms: float, delta: Delta | None) -> None:
        """Take an event, which has a delta if it is about the first choice."""
        self.end_ms = time_ms
        if delta is not None and (delta.content or delta.reasoning or delta.tool_calls):
            self.chunks.append((time_ms, delta))

    @property
    def prompt_tokens(self) -> int | None:
        return count_at(self.usage, "prompt_tokens")

    @property
    def cached_tokens(self) -> int:
        return count_at(self.usage, "prompt_tokens_details", "cached_tokens") or 0

    @property
    def generated_tokens(self) -> int | None:
        """All that were generated, or None if the server gives no count that can be true."""
        return None if self.is_undercounted else self._counted_tokens

    @property
    def is_undercounted(self) -> bool:
        """Whether the server counts fewer tokens than it must have taken to write the stream."""
        counted = self._counted_tokens
        if counted is None:
            return False
        words = len("".join(_texts_in([delta for _, delta in self.chunks])).split())
        return counted * _MOST_WORDS_PER_TOKEN < words

    @property
    def _counted_tokens(self) -> int | None:
        """The server's count. Some servers leave reasoning out of `completion_tokens`."""
        count = self.usage.get("completion_tokens")
        if not isinstance(count, int):
            return None
        reasoning = self._reasoning_tokens
        total_if_apart = (self.prompt_tokens or 0) + count + reasoning
        if reasoning > count or self.usage.get("total_tokens") == total_if_apart:
            return count + reasoning
        return count

    def metrics(self) -> Metrics:
        times = [time_ms for time_ms, _ in self.chunks]
        tpot = self._tpot_ms()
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
        if self.prompt_tokens is not None:
            samples["input_tokens"] = [self.prompt_tokens]
        if self.generated_tokens is not None:
            samples["generated_tokens"] = [self.generated_tokens]
        return Metrics.of(samples)

    def caveats(self) -> list[Finding]:
        """Why the stream's times say less about the model than they seem to."""
        caveats = []
        if len(self.chunks) >= _LEAST_BUFFERED_CHUNKS and not _after_first_read(self.chunks):
            message = (
                "All of the stream arrived at once, so TPOT is unknown and TTFT is the time for "
                "the whole answer. Turn off compression and buffering for event streams, in the "
                "server and in any gateway before it."
            )
            caveats.append(Finding("buffered-stream", "warning", message, "generation"))
        if self.is_undercounted:
            message = (
                f"The server's usage gives {self._counted_tokens:,} as the output's tokens, too "
                "few for the text that it streamed. So TPOT and the rates of tokens are unknown. "
                "Check any gateway that rewrites usage, or report it to the server's makers."
            )
            caveats.append(_wrong_usage(message, "completion_tokens"))
        elif self.chunks and self._has_uncounted_hidden_tokens():
            message = (
                f"The server counts {self.generated_tokens:,} tokens, more than its stream can "
                "hold, and does not say how many were reasoning. So TPOT is unknown, and TTFT may "
                "include hidden reasoning. Have it stream the reasoning, or turn thinking off."
            )
            caveats.append(Finding("hidden-tokens", "warning", message, "generation"))
        elif self.chunks and self._hides_reasoning():
            message = (
                f"{self._reasoning_tokens:,} reasoning tokens were not streamed. TPOT is that of "
                "the answer alone, and the wait for the answer includes the reasoning."
            )
            caveats.append(Finding("hidden-tokens", "info", message, "generation"))
        if self.usage.get("prompt_tokens") == 0 and not self.is_undercounted:
            message = (
                "The server's usage gives 0 as the prompt's tokens, so their number is unknown. "
                "Check any gateway that rewrites usage, or report it to the server's makers."
            )
            caveats.append(_wrong_usage(message, "prompt_tokens"))
        return caveats

    @property
    def _reasoning_tokens(self) -> int:
        openais = count_at(self.usage, "completion_tokens_details", "reasoning_tokens")
        return openais or count_at(self.usage, "reasoning_tokens") or 0

    def _hides_reasoning(self) -> bool:
        """Whether reasoning was counted, but was not streamed or was streamed as a summary."""
        streamed_bytes = sum(len(_encoded(delta.reasoning)) for _, delta in self.chunks)
        counted = self._reasoning_tokens / self.choices
        if not streamed_bytes:
            return counted > 0
        return counted > streamed_bytes + _UNSENT_TOKENS_PER_ANSWER

    def _streamed(self) -> tuple[_Chunks, float]:
        """The chunks that came as their tokens were generated, and the number of those tokens."""
        tokens = self.generated_tokens or 0
        if not self._hides_reasoning():
            return self.chunks, tokens / self.choices
        answer = [(ms, delta) for ms, delta in self.chunks if delta.content or delta.tool_calls]
        return answer, (tokens - self._reasoning_tokens) / self.choices

    def _has_uncounted_hidden_tokens(self) -> bool:
        chunks, tokens = self._streamed()
        return tokens > _most_tokens_in([delta for _, delta in chunks])

    def _tpot_ms(self) -> list[float]:
        """The time for each token after those of the first read, as one sample or none."""
        chunks, tokens = self._streamed()
        later = _after_first_read(chunks)
        if not later or tokens <= 1 or self._has_uncounted_hidden_tokens():
            return []
        later_tokens = (tokens - 1) * len(later) / (len(chunks) - 1)
        return [(chunks[-1][0] - chunks[0][0]) / later_tokens]


def _after_first_read(chunks: _Chunks) -> _Chunks:
    """The chunks that did not arrive together with the first. Only their wait was seen."""
    for index, ((before_ms, _), (after_ms, _)) in enumerate(pairwise(chunks), 1):
        if after_ms - before_ms > _SAME_MOMENT_MS:
            return chunks[index:]
    return []


def _wrong_usage(message: str, field_name: str) -> Finding:
    return Finding(
        "wrong-usage", "warning", message, "generation", blame="server", subject=field_name
    )


def _texts_in(deltas: list[Delta]) -> list[str]:
    texts = []
    for delta in deltas:
        texts += [delta.reasoning, delta.content]
        for call in delta.tool_calls:
            texts += [call.function.name, call.function.arguments]
    return [text for text in texts if text]


def _most_tokens_in(deltas: list[Delta]) -> int:
    call_count = len({call.index for delta in deltas for call in delta.tool_calls})
    unsent = _UNSENT_TOKENS_PER_ANSWER + _UNSENT_TOKENS_PER_CALL * call_count
    return unsent + sum(len(_encoded(text)) for text in _texts_in(deltas))


def _encoded(text: str | None) -> bytes:
    return (text or "").encode(errors="replace")
