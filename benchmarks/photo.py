"""Typing in a request that has a 3 MB photo, against typing in the same request without it."""

import io
import random
import statistics
import time

from PIL import Image
from playwright.sync_api import Page

from benchmarks.measure import report
from benchmarks.ui import wait_for_text
from tests.browsing import chromium, open_tab
from tests.servers import workbench_process
from tests.support import VLM
from tests.viewing import watch_traffic

KEYSTROKES = 10
PHOTO_PIXELS = (2560, 1920)


def photo() -> bytes:
    """A JPEG of noise, which is about 3 MB."""
    width, height = PHOTO_PIXELS
    noise = Image.frombytes("RGB", PHOTO_PIXELS, random.Random(0).randbytes(3 * width * height))
    buffer = io.BytesIO()
    noise.save(buffer, "JPEG")
    return buffer.getvalue()


class TypedPage:
    """A page of the app on the Template tab, with its traffic counted."""

    def __init__(self, page: Page, url: str) -> None:
        self.page = page
        self.sizes_bytes = watch_traffic(page)
        self.times_ms: list[float] = []
        page.set_default_timeout(120_000)
        page.goto(url)
        open_tab(page, "Template")

    @property
    def traffic_bytes(self) -> int:
        return sum(self.sizes_bytes)

    def begin(self) -> None:
        self.page.get_by_label("Message 0 text").fill("Typed: ")
        wait_for_text(self.page, '#template-view [aria-label="Prompt text"]', "Typed:")
        self.page.wait_for_timeout(2000)
        self.sizes_bytes.clear()

    def type_one(self) -> None:
        """Press a key, and wait until the prompt has it."""
        typed = "Typed: " + "x" * (len(self.times_ms) + 1)
        self.page.bring_to_front()
        start = time.perf_counter()
        self.page.keyboard.press("x")
        wait_for_text(self.page, '#template-view [aria-label="Prompt text"]', typed)
        self.times_ms.append((time.perf_counter() - start) * 1000)
        self.page.wait_for_timeout(500)


def main() -> None:
    with workbench_process("--model", VLM) as url, chromium() as browser:
        without, attached = (TypedPage(browser.new_page(), url) for _ in range(2))
        image = {"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": photo()}
        attached.page.locator("#request .wb-turn input[type=file]").set_input_files(image)
        attached.page.locator("#request img").wait_for()
        without.begin()
        attached.begin()
        for _ in range(KEYSTROKES):
            without.type_one()
            attached.type_one()

    size = f"{len(image['buffer']) / 1e6:.1f} MB"
    without_ms = statistics.median(without.times_ms)
    attached_ms = statistics.median(attached.times_ms)
    report(
        f"From a key to its prompt, with a {size} photo / without",
        attached_ms / without_ms,
        f"{attached_ms:.0f} ms and {without_ms:.0f} ms; medians of {KEYSTROKES}",
        at_most=1.1,
    )
    report(
        f"MB of traffic for {KEYSTROKES} keys, with the photo",
        attached.traffic_bytes / 1e6,
        f"{without.traffic_bytes / 1e6:.3f} without it",
    )


if __name__ == "__main__":
    main()
