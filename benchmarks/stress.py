"""What inputs that never end, or never fit, do to a running app and to its other clients."""

import gzip
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil
from playwright.sync_api import Page, expect

from benchmarks.measure import report
from tests.browsing import choose, chromium, open_tab, press
from tests.servers import QuietHandler, http_server, wait_until, workbench_process
from tests.support import ROOT, user
from workbench.core import limits
from workbench.server.history import History

ENDLESS_TEMPLATES = {
    "strip": "{{ ('a'*3000000).strip('b'*3000000+'a') }}",
    "sum": "{{ ([[1]]*300000)|sum(start=[])|length }}",
    "wordwrap": "{{ ('a'*2000000)|wordwrap(1) }}",
    "compile": "{{ messages[0].content }}" * 40000,
}
ENDLESS_OUTPUT = "<call>get_the_current_weather_in_a_city_now!:{}</call>"
ENDLESS_PATTERN = r"pattern = '(?P<name>(\w+_?)+)$'"
LARGE_CALL = '<tool_call>{"name": "f", "arguments": {"a": "%s"}}</tool_call>' % ("tide " * 20_000)
ANSWER = b'{"choices": [{"message": {"content": "%s"}, "finish_reason": "stop"}]}'


@dataclass
class Worst:
    """Each wait of another client, and the most memory that the app's processes held."""

    waits_s: list[float] = field(default_factory=list)
    resident_bytes: int = 0


def app_bytes() -> int:
    """The resident memory of the app that this benchmark started, with its workers."""
    total = 0
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "workbench" in child.cmdline():
                family = (child, *child.children(recursive=True))
                total += sum(process.memory_info().rss for process in family)
    return total


@contextmanager
def watching(url: str, worst: Worst) -> Iterator[None]:
    """Be another client, who asks for /v1/models all the time."""
    done = threading.Event()

    def watch() -> None:
        with httpx.Client(timeout=120) as client:
            while not done.wait(0.05):
                start = time.perf_counter()
                client.get(f"{url}/v1/models").raise_for_status()
                worst.waits_s.append(time.perf_counter() - start)
                worst.resident_bytes = max(worst.resident_bytes, app_bytes())

    httpx.get(f"{url}/v1/models", timeout=120)
    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
        assert thread.is_alive(), "the other client got an error"
    finally:
        done.set()
        thread.join()


def answered(name: str, worst: Worst, send: Callable[[], object]) -> None:
    """Report how long an input took to get its answer."""
    earlier_waits = len(worst.waits_s)
    start = time.perf_counter()
    answer = " ".join(str(send()).split())
    seconds = time.perf_counter() - start
    wait_s = max(worst.waits_s[earlier_waits:], default=0)
    report(f"s to answer: {name}", seconds, f"others waited {wait_s:.2f} s; {answer[:90]}")


def templates(page: Page, worst: Worst) -> None:
    editor = page.get_by_label("Template editor")
    view = page.locator("#template-view")
    for name, source in ENDLESS_TEMPLATES.items():
        editor.fill(f"Before {name}: {{{{ messages[0].content }}}}")
        expect(view.get_by_label("Prompt text")).to_contain_text(f"Before {name}")

        def send(source: str = source) -> str:
            editor.fill(source)
            return view.get_by_label("Findings").filter(has_text="limit").inner_text()

        answered(f"the template '{name}'", worst, send)
    press(page, "Use the model's")


def outputs(page: Page, worst: Worst) -> None:
    open_tab(page, "Parser")
    box = page.get_by_role("textbox", name="Model output")

    def shown(output: str, selector: str, text: str) -> str:
        box.fill(output)
        expect(page.locator(selector)).to_contain_text(text)
        return text

    choose(page, "Format", "hermes")
    answered("26 newlines", worst, lambda: shown("\n" * 26 + "Hello", "#parser-view", "Hello"))
    stream = 'data: {"choices":[{"index":1e999}]}\n\n'
    answered("an endless index", worst, lambda: shown(stream, "#parser-view", "server stream"))

    def check() -> str:
        shown(LARGE_CALL, "#parser-view", "tide")
        press(page, "Check every chunking")
        return page.locator("#parser-report").get_by_label("Findings").inner_text()

    answered("checking a 100 kB call", worst, check)
    page.get_by_text("Tools, your own format, another parser").click()
    toml = (ROOT / "docs/formats.md").read_text("utf-8").split("```toml\n")[1].split("```")[0]
    with_pattern = toml.replace('text = "name"', f'text = "name"\n{ENDLESS_PATTERN}')
    page.get_by_label("Your format (TOML)").fill(with_pattern)
    answered("an endless pattern", worst, lambda: shown(ENDLESS_OUTPUT, "#parser-view", "<call>"))


def post(url: str, content: object) -> str:
    body = {"messages": [user(content)], "max_tokens": 4}
    response = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=300)
    return f"{response.status_code} {response.text[:200]}"


def endpoint(worst: Worst) -> None:
    with workbench_process() as url, chromium() as browser:
        post(url, "Hello")  # With the weights loaded, as in an app that is in use.
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(120_000)
        page.goto(url)
        open_tab(page, "Template")
        expect(page.get_by_label("Template editor")).not_to_have_value("")
        with watching(url, worst):
            templates(page, worst)
            outputs(page, worst)
            answered("a 30 MB message", worst, lambda: post(url, "1234567890" * 3_000_000))
            answered("a million tokens", worst, lambda: post(url, "tide " * 1_000_000))


def proxy(worst: Worst) -> None:
    answers = {
        "20 keep-alives": (b" \n" * 20 + ANSWER % b"Six.", {}),
        "a 200 MB gzip answer": (
            gzip.compress(ANSWER % (b"a" * 200 * limits.MB)),
            {"Content-Encoding": "gzip"},
        ),
    }

    class Upstream(QuietHandler):
        def do_GET(self) -> None:
            self.reply(200, b'{"data": []}')

        def do_POST(self) -> None:
            sent = self.rfile.read(int(self.headers["Content-Length"])).decode()
            body, headers = next(answer for name, answer in answers.items() if name in sent)
            self.reply(200, body, **headers)

    with (
        http_server(Upstream) as upstream,
        tempfile.TemporaryDirectory() as folder,
        workbench_process("--upstream", upstream, WORKBENCH_DATA_DIR=folder) as url,
        watching(url, worst),
    ):
        history = History(Path(folder, "history"))
        for name in answers:

            def send(name: str = name) -> list[str]:
                before = history.latest
                body = {"messages": [user(name)]}
                with httpx.stream("POST", f"{url}/v1/chat/completions", json=body) as response:
                    sum(map(len, response.iter_raw()))
                wait_until(lambda: history.latest != before)
                return [finding.code for finding in history.open(history.latest).findings]

            answered(name, worst, send)


def main() -> None:
    worst = Worst()
    endpoint(worst)
    proxy(worst)
    report(
        "s that another client waited for /v1/models", max(worst.waits_s), "the longest", at_most=1
    )
    gigabytes = worst.resident_bytes / 2**30
    report("GB resident in the app and its workers", gigabytes, "granite loaded", at_most=4)


if __name__ == "__main__":
    main()
