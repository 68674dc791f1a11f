"""The scripts under "The same in Python", which do with the library what a tab has just done."""

import gradio as gr


def python_box(code: str = "") -> gr.Textbox:
    """A folded box for a script."""
    with gr.Accordion("The same in Python", open=False, elem_classes=["folded", "python"]):
        return gr.Textbox(
            code,
            label="Python",
            info="In a notebook, the last line shows the view.",
            max_lines=10,
            autoscroll=False,
            buttons=["copy"],
            elem_classes="code",
            interactive=False,
        )


def script(*lines: str) -> str:
    """These lines, after the import that they need."""
    return "\n".join(["import workbench as wb", "", *lines])


def call(function: str, /, *arguments: str, **options: object) -> str:
    """The code of a call. `arguments` are code, and `options` are values, left out if None.

    >>> call("wb.render", "request", "template", adapt=False, protocol=None)
    'wb.render(request, template, adapt=False)'
    """
    keywords = [f"{name}={value!r}" for name, value in options.items() if value is not None]
    return f"{function}({', '.join([*arguments, *keywords])})"
