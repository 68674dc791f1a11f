"""A record as a self-contained page: a file of its own, or a frame in a notebook."""

import html
import json

from workbench.core.files import PathLike
from workbench.core.record import Record
from workbench.core.write import write_atomically
from workbench.views.assets import script, stylesheet
from workbench.views.payloads import payload
from workbench.views.terminal import as_text

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; \
script-src 'unsafe-inline'">
<title>{title}</title>
<style>body {{ max-width: 1400px; margin: 0 auto; padding: 12px; }} body:has(.wb-dark) {{ background: #0f1218; }}
{style}</style></head>
<body><main></main><noscript><pre>{text}</pre></noscript>
<script type="module">{script}
mount(document.querySelector("main"), {payload});
const fit = () => window.frameElement?.style.setProperty("height", `${{document.body.offsetHeight + 2}}px`);
new ResizeObserver(fit).observe(document.body);
</script></body></html>
"""
_STATIC_CHARS = 20_000


def _static_text(record: Record) -> str:
    return html.escape(as_text(record)[:_STATIC_CHARS].encode(errors="backslashreplace").decode())


def export(record: Record, path: PathLike | None = None) -> str:
    page = _PAGE.format(
        title=f"chat-workbench: {record.view}",
        style=stylesheet(),
        text=_static_text(record),
        script=script(),
        payload=json.dumps(payload(record), ensure_ascii=False).replace("<", "\\u003c"),
    )
    if path is not None:
        write_atomically(path, page)
    return page


def embed(record: Record) -> str:
    """The frame needs no kernel, so it survives an export. Viewers that strip frames still show the text."""
    style = "width:100%;height:600px;border:0"
    frame = (
        f'<iframe title="chat-workbench" srcdoc="{html.escape(export(record))}" style="{style}">'
    )
    return f"<div>{frame}</iframe><details><summary>As text</summary><pre>{_static_text(record)}</pre></details></div>"
