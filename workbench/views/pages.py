"""A record as a self-contained page: a file of its own, or a frame in a notebook."""

import html
import json

from workbench.core.files import PathLike
from workbench.core.record import Record
from workbench.core.write import write_atomically
from workbench.views.assets import script, stylesheet
from workbench.views.payloads import payload
from workbench.views.terminal import as_text

# The page can load nothing, and send nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>chat-workbench: {view}</title>
<style>
body {{ max-width: 1400px; margin: 0 auto; padding: 12px; }}
body:has(.wb-dark) {{ background: var(--wb-page); }}
{style}
</style>
</head>
<body>
<main></main>
<noscript><pre>{text}</pre></noscript>
<script type="module">
{script}
mount(document.querySelector("main"), {payload});
new ResizeObserver(() => {{
  window.frameElement?.style.setProperty("height", `${{document.body.offsetHeight + 2}}px`);
}}).observe(document.body);
</script>
</body>
</html>
"""
_FRAME = (
    '<div><iframe title="chat-workbench" srcdoc="{page}" style="width:100%;height:600px;border:0">'
    "</iframe><details><summary>As text</summary><pre>{text}</pre></details></div>"
)
_MOST_TEXT_CHARS = 20_000


def export(record: Record, path: PathLike | None = None) -> str:
    """The record's page, which is also written to `path` if one is given."""
    page = _page(record, _static_text(record))
    if path is not None:
        write_atomically(path, page)
    return page


def embed(record: Record) -> str:
    """The record's page in a frame, for a notebook.

    The frame needs no kernel, so it survives an export. Viewers that strip frames show the text.
    """
    text = _static_text(record)
    return _FRAME.format(page=html.escape(_page(record, text)), text=text)


def _page(record: Record, text: str) -> str:
    # With no "<" in it, users' text can't end the script element.
    literal = json.dumps(payload(record), ensure_ascii=False).replace("<", "\\u003c")
    return _PAGE.format(
        policy=_POLICY,
        view=record.view,
        style=stylesheet(),
        text=text,
        script=script(),
        payload=literal,
    )


def _static_text(record: Record) -> str:
    """The start of the record's terminal view, as HTML for readers that run no scripts."""
    text = as_text(record)[:_MOST_TEXT_CHARS]
    whole_characters = text.encode(errors="backslashreplace").decode()
    return html.escape(whole_characters)
