"""Serving a page, with the API on the same port."""

import os
import sys
import threading
import webbrowser
from contextlib import suppress
from typing import Any

import gradio as gr
from fastapi import FastAPI

from workbench.core import limits
from workbench.server.app import Server, api_app, guarded_app, listen
from workbench.server.services import Services
from workbench.server.settings import Settings, is_loopback
from workbench.tracing.trace import Trace
from workbench.ui.layout import parser_page, workbench_page
from workbench.ui.mount import head, page_css


def _mounted(app: FastAPI, page: Any) -> Any:
    # System fonts, no analytics and no server-side rendering: the page asks nothing of other hosts.
    theme = gr.themes.Default(
        primary_hue="blue",
        spacing_size="sm",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    options = {
        "ssr_mode": False,
        "footer_links": [],
        "enable_monitoring": False,
        "mcp_server": False,
        "run_history": False,
    }
    return gr.mount_gradio_app(
        app,
        page,
        "/",
        theme=theme,
        css=page_css(),
        head=head(),
        max_file_size=limits.FILE_BYTES,
        **options,
    )


def launch(
    settings: Settings,
    port: int | None,
    *,
    trace: Trace | None = None,
    parser_only: bool = False,
    browser: bool = True,
) -> None:
    listener = listen(settings.host, port)
    if parser_only:
        app = _mounted(guarded_app(settings), parser_page(settings))
    else:
        services = Services(settings)
        app = _mounted(api_app(services), workbench_page(services, trace))
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listener.getsockname()[1]}"

    def announce() -> None:
        print(
            f"chat-workbench is at {url}"
            + ("" if parser_only else f", and its OpenAI API at {url}/v1"),
            flush=True,
        )
        # Without a display, Python would start a text browser in this terminal.
        has_screen = sys.platform != "linux" or any(
            name in os.environ for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
        )
        if browser and has_screen and is_loopback(settings.host):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    with suppress(KeyboardInterrupt):
        Server(app, announce).run([listener])
