"""The delay that the recording proxy adds to each chunk, against reading the same server directly."""

import statistics
import time

import httpx

from benchmarks.measure import report
from tests.servers import Script, scripted_server, workbench_process

CHUNKS = 200


def delay_ms(url: str, script: Script) -> float:
    """From when the server wrote a chunk until the client had it. Both are in this process, on one clock."""
    script.sent_at.clear()
    body = {"messages": [{"role": "user", "content": "Hello"}], "stream": True}
    with httpx.stream("POST", f"{url}/chat/completions", json=body) as response:
        arrived = [time.perf_counter() for line in response.iter_lines() if line]
    return (
        statistics.median(end - start for start, end in zip(script.sent_at, arrived, strict=True))
        * 1000
    )


def main() -> None:
    script = Script([(5 * index, {"content": "tide "}) for index in range(CHUNKS)])
    with scripted_server(script) as upstream, workbench_process("--upstream", upstream) as proxy:
        rounds = [(delay_ms(upstream, script), delay_ms(f"{proxy}/v1", script)) for _ in range(7)]
    direct, proxied = (statistics.median(column) for column in zip(*rounds, strict=True))
    report(
        "ms that the proxy adds to a chunk",
        proxied - direct,
        f"{proxied:.2f} against {direct:.2f} ms direct",
        at_most=1,
    )


if __name__ == "__main__":
    main()
