"""The views and editors in a page without a server, and what the tests read from such a page."""

from pathlib import Path

from workbench.views.assets import script, stylesheet

_PAGE_STYLE = """
body { margin: 0; background: var(--wb-page); }
main { width: 930px; }
main:has(> .wb-fill) { height: 590px; }
.wb-fill { box-sizing: border-box; height: 100%; overflow: auto; }"""
_EXPORTS = "window.views = { mount, mountCodeEditor, mountRequestEditor, lexJson, changedRanges };"

# Each text's colour against the backgrounds behind it, blended, as WCAG 2 measures it.
_LOW_CONTRASTS = """() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminanceOf = (colours) => {
    for (const colour of ["white", ...colours]) {
      context.fillStyle = colour;
      context.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...context.getImageData(0, 0, 1, 1).data].map((byte) => {
      const share = byte / 255;
      return share <= 0.04045 ? share / 12.92 : ((share + 0.055) / 1.055) ** 2.4;
    });
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const low = [];
  for (const element of document.querySelectorAll(".wb-root *:not(svg *, [disabled], textarea)")) {
    const hasText = [...element.childNodes].some((node) => node.data?.trim());
    if (!hasText || !element.checkVisibility()) continue;
    const behind = [];
    for (let outer = element; outer; outer = outer.parentElement) {
      behind.unshift(getComputedStyle(outer).backgroundColor);
    }
    const pair = [luminanceOf(behind), luminanceOf([...behind, getComputedStyle(element).color])];
    const ratio = Math.max(...pair) / Math.min(...pair);
    if (ratio < 4.5) low.push(`${element.className}: ${ratio.toFixed(2)}`);
  }
  return [...new Set(low)];
}"""
_IS_IN_VIEW = """(element) => {
  const inner = element.getClientRects()[0];
  const outer = element.closest(".wb-editor, .wb-pane").getBoundingClientRect();
  return outer.top <= inner.top + 2 && inner.bottom - 2 <= outer.bottom;
}"""


def load_views(page):
    """Make a page that has only the views' code, as `window.views`, and an empty `main`."""
    page.goto("about:blank")
    page.set_content(f"<style>{stylesheet()}{_PAGE_STYLE}</style><main></main>")
    page.add_script_tag(type="module", content=f"{script()}\n{_EXPORTS}")
    page.wait_for_function("'views' in window")


def mount_view(page, content, *, fill=False):
    """Show a payload. `show(payload)` in the page shows another; `sent` lists what it asked."""
    load_views(page)
    page.evaluate(
        """([content, fill]) => {
          window.sent = [];
          const send = (message) => sent.push(message);
          window.show = views.mount(document.querySelector("main"), "", { send });
          document.querySelector(".wb-root").classList.toggle("wb-fill", fill);
          show(content);
        }""",
        [content, fill],
    )


def show(page, content):
    """Give the mounted view another payload."""
    page.evaluate("content => show(content)", content)


def low_contrasts(page):
    """The kinds of text in the page's views that have a contrast below 4.5:1."""
    return page.evaluate(_LOW_CONTRASTS)


def is_scrolled_to(locator):
    """Whether an element's start is within the visible part of its pane or editor."""
    return locator.evaluate(_IS_IN_VIEW)


def clipboard(page):
    """The text on the clipboard, as a paste gives it."""
    area = page.evaluate_handle("document.body.appendChild(document.createElement('textarea'))")
    area.as_element().press("ControlOrMeta+v")
    return area.evaluate("area => { area.remove(); return area.value; }")


def copied(page, what):
    """The text that the button "Copy …" gives."""
    page.get_by_label(f"Copy {what}", exact=True).click()
    page.get_by_text("Copied").first.wait_for()
    return clipboard(page)


def downloaded(page, what):
    """The name and the text of the file that the button "Download …" gives."""
    with page.expect_download() as download:
        page.get_by_label(f"Download {what}", exact=True).click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes().decode()


def watch_traffic(page):
    """A list that gets the size of all that the page sends to a server or receives from now on."""
    sizes = []
    local_ids = set()  # Chromium also reports the decoding of a data URL.

    def note_local(event):
        if not event["request"]["url"].startswith("http"):
            local_ids.add(event["requestId"])

    def count_received(event):
        if event["requestId"] not in local_ids:
            sizes.append(event["dataLength"])

    page.on("request", lambda request: sizes.append(len(request.post_data_buffer or b"")))
    session = page.context.new_cdp_session(page)
    session.on("Network.requestWillBeSent", note_local)
    session.on("Network.dataReceived", count_received)
    session.send("Network.enable")
    return sizes
