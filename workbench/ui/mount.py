"""The views, as Gradio components."""

import json
from collections.abc import Callable
from importlib import resources
from typing import Any

import gradio as gr

from workbench.views.assets import script, stylesheet

# The value must never be named in `html_template`, where Gradio would run users' HTML and ${...}.
_HOST = {"html_template": "<div></div>", "apply_default_css": False}


def _static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")


def head() -> str:
    source = json.dumps(script()).replace("<", "\\u003c")
    return f"<style>{stylesheet()}</style><script>{{{_static('host.js')}\nstartWorkbench({source});}}</script>"


def page_css() -> str:
    return _static("page.css")


def _on_load(call: str) -> str:
    """Gradio may mount a component before it has run the page's head."""
    return f"const go = () => window.workbench.{call}; window.workbench ? go() : addEventListener('workbench', go);"


def view(name: str, value: str = "", *, leads: str | None = None) -> Any:
    """`leads` names another view, which goes to the place of a finding that is clicked in this one."""
    call = f"view({{ element, props, trigger, watch }}, {json.dumps(leads)})"
    return gr.HTML(value, js_on_load=_on_load(call), elem_id=name, **_HOST)


def request_editor(value: str, normalise: Callable[[str], Any]) -> Any:
    call = "editor({ element, props, trigger, watch, server })"
    return gr.HTML(
        value, js_on_load=_on_load(call), server_functions=[normalise], elem_id="request", **_HOST
    )
