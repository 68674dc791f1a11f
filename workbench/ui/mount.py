"""The views, as Gradio components. `static/host.js` is the browser's side of this file."""

import json
from collections.abc import Callable
from importlib import resources

import gradio as gr

from workbench.views.assets import script, stylesheet

# The value must never be named in `html_template`, where Gradio would run users' HTML and ${...}.
_EMPTY_HOST = {"html_template": "<div></div>", "apply_default_css": False}


def page_head() -> str:
    """The HTML for the page's head, which holds the views' styles and code."""
    views_source = json.dumps(script()).replace("<", "\\u003c")  # A "</script>" would end the tag.
    start = f"{_static_text('host.js')}\nstartWorkbench({views_source});"
    return f"<style>{stylesheet()}</style><script>{{{start}}}</script>"


def page_css() -> str:
    """The styles of the page around the views."""
    return _static_text("page.css")


def view(element_id: str, value: str = "", *, follower_id: str | None = None) -> gr.HTML:
    """A component that draws the payload that is its value.

    When a finding is clicked in it, the view with the id `follower_id` goes to the finding's place.
    """
    call = f"view({{ element, props, trigger, watch }}, {json.dumps(follower_id)})"
    return gr.HTML(value, js_on_load=_once_started(call), elem_id=element_id, **_EMPTY_HOST)


def request_editor(text: str, normalise: Callable[[str], dict[str, str]]) -> gr.HTML:
    """The request editor, whose value is its text. The browser can call `normalise`."""
    return gr.HTML(
        text,
        js_on_load=_once_started("editor({ element, props, trigger, watch, server })"),
        server_functions=[normalise],
        elem_id="request",
        **_EMPTY_HOST,
    )


def _once_started(call: str) -> str:
    """JavaScript that calls `window.workbench`. Gradio may mount a component before that exists."""
    return (
        f"const go = () => window.workbench.{call}; "
        "window.workbench ? go() : addEventListener('workbench', go);"
    )


def _static_text(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")
