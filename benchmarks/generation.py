"""What profiling costs over bare `model.generate`, and what reusing the KV cache saves."""

import statistics
import time

import workbench as wb
from benchmarks.measure import report
from tests.support import SMOL

TOKENS, ROUNDS = 16, 30


def overhead(pipeline: wb.Pipeline) -> None:
    messages = [{"role": "user", "content": "Tell me a long story about a lighthouse."}]
    request = {"messages": messages, "max_tokens": TOKENS, "temperature": 0}

    def bare() -> tuple[float, list[int]]:
        start = time.perf_counter()
        inputs = pipeline.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        output = pipeline.model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)
        return time.perf_counter() - start, output[0, inputs["input_ids"].shape[1] :].tolist()

    def profiled() -> tuple[float, list[int]]:
        """The whole of a measured run, without the bandwidth probe that follows the last one."""
        start, ends = time.perf_counter(), []
        result = wb.profile(
            request,
            pipeline,
            runs=1,
            warmup=0,
            progress=lambda *_: ends.append(time.perf_counter()),
        )
        return ends[0] - start, [token.id for token in result.tokens]

    ratios = []
    for index in range(ROUNDS + 1):
        first, second = (bare(), profiled()) if index % 2 else (profiled(), bare())[::-1]
        assert first[1] == second[1]
        ratios.append(second[0] / first[0])
    low, middle, high = statistics.quantiles(ratios[1:], n=4)
    detail = f"median of {ROUNDS} pairs, same tokens; quartiles {low:.3f} and {high:.3f}"
    report("a profiled run / bare model.generate", middle, detail, at_most=1.02)


def reuse(pipeline: wb.Pipeline, name: str) -> None:
    pipeline.finish_chat()  # Empties the cache.
    history = [
        {"role": "user", "content": "The tide turns at six, and the harbour opens at seven. " * 154}
    ]
    reply = pipeline.generate(history, max_new_tokens=8).texts[0]
    times: dict[bool, list[float]] = {True: [], False: []}
    for index in range(3):
        turn = [
            *history,
            {"role": "assistant", "content": reply},
            {"role": "user", "content": f"{index}: When?"},
        ]
        results = {
            True: pipeline.generate(turn, max_new_tokens=4),
            False: pipeline.generate(turn, max_new_tokens=4, cache_salt=str(index)),
        }
        assert results[True].texts == results[False].texts and not results[False].cached_tokens
        for cached, result in results.items():
            times[cached].append(result.perf_metrics.ttft_ms.mean)
    fast, slow = statistics.median(times[True]), statistics.median(times[False])
    detail = f"{fast:.0f} against {slow:.0f} ms; {results[True].cached_tokens:,} tokens reused"
    report(name, slow / fast, detail, at_least=5)


if __name__ == "__main__":
    shared = wb.Pipeline(SMOL)
    reuse(shared, "next turn's TTFT without cache reuse / with it")
    overhead(shared)  # It reads `shared.model`, so from here on reuse checks the weights.
    reuse(shared, "the same for a model that its owner may change")
