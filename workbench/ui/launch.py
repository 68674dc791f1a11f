"""Serves a page, with the API on the same port."""

import gc
import os
import sys
import threading
import webbrowser
from contextlib import suppress

import gradio as gr
from fastapi import FastAPI

from workbench.core import limits
from workbench.server import uploads
from workbench.server.app import Server, api_app, guarded_app, listen
from workbench.server.services import Services
from workbench.server.settings import Settings, is_loopback
from workbench.tracing.trace import Trace
from workbench.ui.frame import Frame
from workbench.ui.layout import parser_page, workbench_page
from workbench.ui.mount import page_head
from workbench.ui.routes import saving_route

_ALLOCATIONS_PER_COLLECTION = 50_000
_SCREEN_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")


def launch(
    settings: Settings,
    port: int | None,
    *,
    trace: Trace | None = None,
    parser_only: bool = False,
    browser: bool = True,
) -> None:
    """Serve the app until Ctrl-C. It opens on `trace`, if one is given."""
    listener = listen(settings.host, port)
    url = _url(settings.host, listener.getsockname()[1])
    greeting = f"chat-workbench is at {url}"
    frame = Frame(settings)
    if parser_only:
        app = guarded_app(settings)
        _mount(app, frame, parser_page(frame))
    else:
        services = Services(settings)
        services.start_a_worker()
        app = api_app(services)
        _mount(app, frame, workbench_page(frame, services, trace))
        greeting += f", and its OpenAI and Anthropic APIs at {url}/v1"

    def announce() -> None:
        print(greeting, flush=True)
        if browser and _has_screen() and is_loopback(settings.host):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    _collect_garbage_less()
    with suppress(KeyboardInterrupt):
        Server(app, announce).run([listener])


def _collect_garbage_less() -> None:
    """Keep a long prompt's small objects from causing one full collection after another.

    Each would stop every thread while it searches all that Gradio and torch have imported.
    """
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def _mount(app: FastAPI, frame: Frame, page: gr.Blocks) -> None:
    """Serve the page at the app's root. With system fonts, it asks nothing of other hosts."""
    app.router.routes += [*uploads.ROUTES, saving_route(frame.store, frame.without_keys)]
    theme = gr.themes.Default(
        primary_hue="blue",
        spacing_size="sm",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    gr.mount_gradio_app(
        app,
        page,
        "/",
        theme=theme,
        head=page_head(),
        max_file_size=limits.FILE_BYTES,
        ssr_mode=False,
        footer_links=[],
        enable_monitoring=False,
        mcp_server=False,
        run_history=False,
    )


def _url(host: str, port: int) -> str:
    if ":" in host:  # An IPv6 address.
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"


def _has_screen() -> bool:
    """Whether a browser can be shown. If not, Python would start a text browser in the terminal."""
    if sys.platform != "linux":
        return True
    return any(name in os.environ for name in _SCREEN_VARIABLES)
