"""The small controls and the panes of which every tab is made."""

import base64
from collections.abc import Sequence
from typing import Literal, NamedTuple

import gradio as gr

from workbench.core.record import Stored


class Download(NamedTuple):
    """A file for the browser to save."""

    name: str
    text: str
    is_base64: bool = False


def binary_file(name: str, content: bytes) -> Download:
    """A file that is saved byte for byte."""
    return Download(name, base64.b64encode(content).decode(), is_base64=True)


def stored_file(record: Stored) -> Download:
    """The file that opens as this record again."""
    return Download(f"{record.kind}.json", record.saved_json())


def row(*classes: str, element_id: str | None = None) -> gr.Row:
    return gr.Row(elem_id=element_id, elem_classes=["across", *classes])


def column(*classes: str, element_id: str | None = None) -> gr.Column:
    return gr.Column(min_width=0, elem_id=element_id, elem_classes=["down", *classes])


def toolbar(element_id: str | None = None) -> gr.Row:
    """A row of small controls, which wraps."""
    return row("toolbar", element_id=element_id)


def pane(place: Literal["main", "left", "bottom"], *classes: str) -> gr.Column:
    """A pane. The main one takes the room that the others leave, and they can be resized."""
    return column("pane", f"{place}-pane", *classes)


def button(label: str, *classes: str) -> gr.Button:
    """A small button. With the class "far", it and those after it stand at the row's far end."""
    return gr.Button(label, size="sm", elem_classes=["wb-button", *classes])


def upload_button(
    label: str, file_types: list[str] | None = None, *classes: str
) -> gr.UploadButton:
    return gr.UploadButton(
        label, file_types=file_types, size="sm", elem_classes=["wb-button", *classes]
    )


def text_box(label: str, hint: str, *classes: str, is_labelled: bool = True) -> gr.Textbox:
    """A box of one line. It takes the room that is left in its row, unless it is "narrow"."""
    if is_labelled:
        classes += ("labelled",)
    return gr.Textbox(
        "",
        label=label,
        placeholder=hint,
        max_lines=1,
        container=False,
        interactive=True,
        elem_classes=["control", "wide", *classes],
    )


def number_box(label: str, value: int | None) -> gr.Number:
    classes = ["control", "labelled", "narrow"]
    return gr.Number(
        value, label=label, precision=0, container=False, interactive=True, elem_classes=classes
    )


def check_box(label: str, value: bool = False, *classes: str) -> gr.Checkbox:
    return gr.Checkbox(
        value, label=label, container=False, interactive=True, elem_classes=["control", *classes]
    )


def drop_down(
    label: str, choices: Sequence[str | tuple[str, str]], value: str | None, *classes: str
) -> gr.Dropdown:
    """A list to choose from. Its label is shown if it has the class "labelled"."""
    return gr.Dropdown(
        choices,
        value=value,
        label=label,
        container=False,
        filterable=False,
        interactive=True,
        elem_classes=["control", "choice", *classes],
    )


def switch(label: str, choices: list[str], *classes: str) -> gr.Radio:
    """A few choices side by side, of which the first is chosen."""
    return gr.Radio(
        choices,
        value=choices[0],
        label=label,
        container=False,
        interactive=True,
        elem_classes=["control", "switch", *classes],
    )
