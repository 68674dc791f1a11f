"""A long prompt on screen, against the time to tokenize it, and how soon a template edit shows."""

import json
import statistics
import time

from playwright.sync_api import Page
from transformers import AutoTokenizer

from benchmarks.measure import interleaved, report
from tests.browsing import chromium, open_tab, press
from tests.servers import workbench_process
from tests.support import SMOL

SENTENCE = "The tide turns at six, and the harbour office opens an hour later. "


def edits(page: Page) -> None:
    open_tab(page, "Template")
    editor, times = page.get_by_label("Template editor"), []
    source = editor.input_value()
    for index in range(9):
        start = time.perf_counter()
        editor.fill(f"edit-{index} {source}")
        page.wait_for_function(
            "text => document.querySelector('#template-view [aria-label=\"Prompt text\"]')?.textContent.includes(text)",
            arg=f"edit-{index}",
        )
        times.append((time.perf_counter() - start) * 1000)
        page.wait_for_timeout(300)
    report(
        "ms from a template edit to its result",
        statistics.median(times),
        "median of 9",
        at_most=300,
    )


def long_prompt(page: Page) -> None:
    tokenizer, times = AutoTokenizer.from_pretrained(SMOL), []
    text = SENTENCE * (128_000 // (len(tokenizer.encode(SENTENCE * 100)) // 100))
    (base,) = interleaved(lambda: tokenizer.encode(text, verbose=False), rounds=3)
    press(page, "JSON")
    for index in range(3):
        open_tab(page, "Trace")
        page.get_by_label("Request JSON").fill(
            json.dumps([{"role": "user", "content": f"Round{index} {text}"}])
        )
        page.wait_for_timeout(2000)
        start = time.perf_counter()
        open_tab(page, "Tokens")
        page.wait_for_function(
            "text => document.querySelector('#tokens-view .wb-pane')?.textContent.includes(text)",
            arg=f"Round{index}",
        )
        times.append(time.perf_counter() - start)
    shown, nodes = statistics.median(times), page.locator("#tokens-view .wb-token").count()
    detail = f"{shown:.2f} s; tokenizing takes {base:.2f} s; {nodes} tokens in the DOM"
    report(
        "128,000 tokens on screen / (3 × tokenizing + 1 s)",
        shown / (3 * base + 1),
        detail,
        at_most=1,
    )


if __name__ == "__main__":
    with workbench_process("--model", SMOL) as url, chromium() as browser:
        tab = browser.new_page(viewport={"width": 1280, "height": 900})
        tab.set_default_timeout(120_000)
        tab.goto(url)
        edits(tab)
        long_prompt(tab)
