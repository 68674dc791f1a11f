"""How soon a template edit shows, and a long prompt on screen against the time to tokenize it."""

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
LONG_PROMPT_TOKENS = 128_000
EDITS = 9
HAS_TEXT = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"


def wait_for_text(page: Page, selector: str, text: str) -> None:
    """Wait until an element holds a text. This looks on every frame, which `expect` does not."""
    page.wait_for_function(HAS_TEXT, arg=[selector, text])


def template_edits(page: Page) -> None:
    open_tab(page, "Template")
    editor = page.get_by_label("Template editor")
    source = editor.input_value()
    times_ms = []
    for index in range(EDITS):
        start = time.perf_counter()
        editor.fill(f"edit-{index} {source}")
        wait_for_text(page, '#template-view [aria-label="Prompt text"]', f"edit-{index}")
        times_ms.append((time.perf_counter() - start) * 1000)
        page.wait_for_timeout(300)
    report(
        "ms from a template edit to its result",
        statistics.median(times_ms),
        f"median of {EDITS}",
        at_most=300,
    )


def long_prompt(page: Page) -> None:
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    sentence_tokens = len(tokenizer.encode(SENTENCE * 100)) // 100
    text = SENTENCE * (LONG_PROMPT_TOKENS // sentence_tokens)
    (tokenizing_s,) = interleaved(lambda: tokenizer.encode(text, verbose=False), rounds=3)

    press(page, "JSON")
    times_s = []
    for index in range(3):
        open_tab(page, "Trace")
        messages = [{"role": "user", "content": f"Round{index} {text}"}]
        page.get_by_label("Request JSON").fill(json.dumps(messages))
        page.wait_for_timeout(2000)
        start = time.perf_counter()
        open_tab(page, "Tokens")
        wait_for_text(page, "#tokens-view .wb-pane", f"Round{index}")
        times_s.append(time.perf_counter() - start)

    shown_s = statistics.median(times_s)
    drawn = page.locator("#tokens-view .wb-token").count()
    report(
        f"{LONG_PROMPT_TOKENS:,} tokens on screen / (3 × tokenizing + 1 s)",
        shown_s / (3 * tokenizing_s + 1),
        f"{shown_s:.2f} s; tokenizing takes {tokenizing_s:.2f} s; {drawn} tokens in the DOM",
        at_most=1,
    )


def main() -> None:
    with workbench_process("--model", SMOL) as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(120_000)
        page.goto(url)
        template_edits(page)
        long_prompt(page)


if __name__ == "__main__":
    main()
