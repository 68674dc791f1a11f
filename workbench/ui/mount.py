"""Our own Gradio components. `static/host.js` is the browser's side of this file."""

import json
import re
import uuid
from collections.abc import Callable, Sequence
from importlib import resources

import gradio as gr

from workbench.views.assets import script, stylesheet

# Each comes after those that it imports.
_MODULES = (
    "slots.js",
    "storage.js",
    "saving.js",
    "undo.js",
    "template-field.js",
    "page-state.js",
    "model-box.js",
    "top-bar.js",
    "host.js",
)
_OWN_IMPORT = re.compile(r'^import \{[^}]*\} from "\./.+?";\n', re.MULTILINE)
_VIEWS_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\.\./\.\./views/.+?";\n', re.MULTILINE)
# The value must never be named in `html_template`, where Gradio would run users' HTML and ${...}.
_EMPTY_HOST = {"html_template": '<div class="host"></div>', "apply_default_css": False}


def page_head() -> str:
    """The HTML for the page's head, which holds the styles and the code of the views and the app.

    `workbenchReady` is a promise of what the modules in `static` export.
    """
    modules = "\n".join(map(_static_text, _MODULES))
    source = _VIEWS_IMPORT.sub("", _OWN_IMPORT.sub("", modules))
    names = {
        name.strip()
        for imported in _VIEWS_IMPORT.findall(modules)
        for name in imported.strip("{}").split(",")
    }
    imported = ", ".join(sorted(names - {""}))
    views = f"{script()}\nexport const forTheApp = {{ {imported} }};"
    code = f"""{{
        const load = (source) =>
          import(URL.createObjectURL(new Blob([source], {{ type: "text/javascript" }})));
        window.workbenchReady = load({_literal(views)}).then(({{ forTheApp }}) => {{
          window.workbenchViews = forTheApp;
          return load({_literal(f"const {{ {imported} }} = workbenchViews;{source}")});
        }});
        dispatchEvent(new Event("workbench"));
    }}"""
    return f"<style>{stylesheet()}{_static_text('page.css')}</style><script>{code}</script>"


def component(
    function_name: str,
    value: str = "",
    *,
    element_id: str | None = None,
    classes: str | list[str] | None = None,
    server_functions: Sequence[Callable[..., object]] = (),
    **options: object,
) -> gr.HTML:
    """A component that a function of the modules in `static` mounts, with these options."""
    given = f"{{ element, props, trigger, watch, server }}, {_literal(options)}"
    # Gradio may mount a component before the head's script has run.
    start = (
        f"const go = async () => (await workbenchReady).{function_name}({given}); "
        "window.workbenchReady ? go() : addEventListener('workbench', go);"
    )
    return gr.HTML(
        value,
        js_on_load=start,
        elem_id=element_id,
        elem_classes=classes,
        server_functions=list(server_functions),
        **_EMPTY_HOST,
    )


def view(
    element_id: str,
    value: str = "",
    *,
    fills: bool = False,
    follower_id: str | None = None,
    slots: dict[str, str] | None = None,
    classes: str | None = None,
) -> gr.HTML:
    """A component that draws the payload that is its value. If it `fills` a pane, it scrolls.

    When a finding is clicked in it, the view with the id `follower_id` goes to the finding's place.
    `slots` names the slot that gets the value of each of the view's actions. Any other action is
    the component's `input` event.
    """
    all_classes = ["view", *filter(None, [classes, "fills" if fills else None])]
    return component(
        "hostView",
        value,
        element_id=element_id,
        classes=all_classes,
        fills=fills,
        followerId=follower_id,
        slots=slots or {},
    )


def slot(name: str, value: str = "") -> gr.HTML:
    """An unseen text that both the browser's code and handlers can set.

    Unlike a `gr.State`, it lives in the page, so it outlasts a restart of the server.
    """
    return component("hostSlot", value, classes="slot", name=name)


def message(content: object) -> str:
    """A value for a slot on which the browser acts, even if it has had the same content before."""
    return json.dumps({"id": uuid.uuid4().hex, "content": content})


def request_editor(text: str, normalise: Callable[[str], dict[str, str]]) -> gr.HTML:
    """The request editor, whose value is its text. The browser can call `normalise`."""
    return component("hostRequestEditor", text, element_id="request", server_functions=[normalise])


def code_editor(
    text: str,
    *,
    language: str,
    label: str,
    file_name: str,
    placeholder: str = "",
    error_slot: str | None = None,
) -> gr.HTML:
    """An editor whose value is its text. It marks the error whose message is in `error_slot`."""
    return component(
        "hostCodeEditor",
        text,
        classes="code-editor",
        language=language,
        label=label,
        fileName=file_name,
        placeholder=placeholder,
        errorSlot=error_slot,
    )


def model_box(name: str, *, offered: list[str]) -> gr.HTML:
    """A box for a model's name, which suggests the `offered` ones but never completes to one."""
    return component("hostModelBox", name, element_id="model", offered=offered)


def _literal(value: object) -> str:
    """A JavaScript literal with no "<" in it, since a "</script>" would end its element."""
    return json.dumps(value).replace("<", "\\u003c")


def _static_text(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")
