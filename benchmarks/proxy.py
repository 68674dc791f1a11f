"""The delay that the recording proxy adds to a chunk, and what it has kept when it is killed."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.measure import report
from tests.servers import Script, scripted_server, workbench_process
from workbench.server.history import History

CHUNKS = 200
ROUNDS = 7
REQUESTS = 500
CLIENTS = 8
MADE_UP_KEY = "sk-" + "0123456789" * 5


def delay_ms(url: str, script: Script) -> float:
    """From when the server wrote a chunk until the client had it. Both are in this process."""
    script.sent_at.clear()
    body = {"messages": [{"role": "user", "content": "Hello"}], "stream": True}
    with httpx.stream("POST", f"{url}/chat/completions", json=body) as response:
        arrived = [time.perf_counter() for line in response.iter_lines() if line]
    delays = [end - start for start, end in zip(script.sent_at, arrived, strict=True)]
    return statistics.median(delays) * 1000


def chunk_delay(name: str, operator_key: str) -> None:
    script = Script([(5 * index, {"content": "tide "}) for index in range(CHUNKS)])
    direct = []
    proxied = []
    with (
        scripted_server(script) as upstream,
        workbench_process("--upstream", upstream, OPENAI_API_KEY=operator_key) as proxy,
    ):
        for _ in range(ROUNDS):
            direct.append(delay_ms(upstream, script))
            proxied.append(delay_ms(f"{proxy}/v1", script))
    direct_ms = statistics.median(direct)
    proxied_ms = statistics.median(proxied)
    detail = f"{proxied_ms:.2f} against {direct_ms:.2f} ms direct"
    report(name, proxied_ms - direct_ms, detail, at_most=1)


def kept_after_a_kill() -> None:
    script = Script([(0, {"content": "Six."})])
    with scripted_server(script) as upstream, tempfile.TemporaryDirectory() as folder:
        with (
            workbench_process("--upstream", upstream, WORKBENCH_DATA_DIR=folder) as proxy,
            httpx.Client(base_url=proxy, timeout=120) as client,
            ThreadPoolExecutor(CLIENTS) as pool,
        ):

            def ask(number: int) -> None:
                message = {"role": "user", "content": f"{number} " + "tide " * 20_000}
                client.post("/v1/chat/completions", json={"messages": [message]}).raise_for_status()

            start = time.perf_counter()
            list(pool.map(ask, range(REQUESTS)))
            seconds = time.perf_counter() - start
        kept = History(Path(folder, "history")).page().total
    detail = f"{CLIENTS} clients, {REQUESTS / seconds:.0f} requests a second"
    report(f"100 kB requests of {REQUESTS} that outlive a kill", kept, detail, at_least=REQUESTS)


def main() -> None:
    chunk_delay("ms that the proxy adds to a chunk", "")
    chunk_delay("ms that it adds while it looks for the operator's key", MADE_UP_KEY)
    kept_after_a_kill()


if __name__ == "__main__":
    main()
