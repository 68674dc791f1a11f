"""The Parser tab's form, and the reading of it into the arguments of the parser's functions."""

import json
from dataclasses import dataclass, replace
from typing import Self

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_json_values
from workbench.core.values import Json
from workbench.examples import KIMI_CHUNKS
from workbench.parsing.formats.load import as_argument, parse_format, shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Output, PlainText, in_pieces, read_output
from workbench.server.settings import Settings
from workbench.ui.events import QUIET, Values
from workbench.ui.scripts import call, script
from workbench.ui.session import UndoStep

PLAIN_TEXT = "Plain text"

_DETECT = "detect"
_OWN_FORMAT = "your own (TOML)"
_THINKING_BY_LABEL = {"unknown": None, "on": True, "off": False}
_LABEL_BY_THINKING = {thinking: label for label, thinking in _THINKING_BY_LABEL.items()}
_OUTPUT_LABEL = "Model output: text, a JSON list of chunks or ids, or a captured stream (curl -N)"
_PEER_HINT = "vllm, sglang, transformers:MODEL or file.py:Class; press Parse"


@dataclass(frozen=True)
class ParserInput:
    """A model's output, and how to parse it."""

    output: Output
    how_read: str | None
    """A sentence that says what the text was taken for, unless it was plain text."""
    format: Format | None = None
    thinking: bool | None = None
    tools: list[Json] | None = None
    model: str | None = None
    """The model whose tokenizer reads the output, if that is ids."""

    @property
    def is_ids(self) -> bool:
        return isinstance(self.output, list) and isinstance(self.output[0], int)

    @property
    def notice(self) -> str | None:
        """How the output was read, unless as plain text."""
        if self.how_read is None:
            return None
        sentences = [self.how_read]
        if self.model is not None:
            sentences.append(f"Ids read with {self.model}.")
        sentences.append(f'If that is wrong, tick "{PLAIN_TEXT}".')
        return " ".join(sentences)

    def in_pieces(self) -> Self:
        """This input with whole text cut into chunks, so that there are steps to look at."""
        return replace(self, output=in_pieces(self.output, self.format, self.thinking))

    def script(self, function: str, **more_options: object) -> str:
        """A script that calls one of the library's functions on this input."""
        output = self.output
        if isinstance(output, PlainText):  # As one string, the script would pass a stream.
            output = self.in_pieces().output
        format_argument = None
        if self.format is not None:
            format_argument = as_argument(self.format)
        options = {"thinking": self.thinking, "tools": self.tools, "tokenizer": self.model}
        line = call(function, repr(output), repr(format_argument), **options, **more_options)
        return script(line)


@dataclass(frozen=True)
class PeerChoice:
    """Another parser to compare with, and the Python that has it, if that is not this one."""

    parser: str | None = None
    python: str | None = None


class ParserForm:
    """The boxes above the Parser tab's buttons.

    `fields` are those that an example or a trace fills in. `changes` are the events on which the
    `ParserInput` may have changed.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        first_text = _one_line_json(KIMI_CHUNKS)
        self.first_input = ParserInput(*read_output(first_text))
        self._build(first_text)
        self.fields = [self._output, self._format, self._thinking, self._tools, self._as_text]
        self.inputs = {*self.fields, self._toml, self._peer, self._python}
        self.changes = [box.change for box in (*self.fields, self._toml)]
        self._toml.change(_format_choice, self._toml, self._format, **QUIET)

    def _build(self, text: str) -> None:
        self._output = gr.Textbox(
            text, label=_OUTPUT_LABEL, lines=3, max_lines=8, elem_classes="code"
        )
        with gr.Row():
            formats = [_DETECT, _OWN_FORMAT, *shipped()]
            self._format = gr.Dropdown(formats, value=_DETECT, label="Format")
            self._thinking = gr.Radio(list(_THINKING_BY_LABEL), value="unknown", label="Thinking")
            self._as_text = gr.Checkbox(label=PLAIN_TEXT, info="Never chunks, ids or a stream")
        with gr.Accordion("Tools, your own format, another parser", open=False):
            self._tools = gr.Textbox("", label="Tools (JSON)", max_lines=6, elem_classes="code")
            self._toml = gr.Textbox(
                "", label="Your format (TOML)", lines=3, max_lines=14, elem_classes="code"
            )
            with gr.Row(visible=not self._settings.is_shared):
                self._peer = gr.Textbox("", label="Another parser", placeholder=_PEER_HINT)
                self._python = gr.Textbox(
                    "", label="Its Python, if another", placeholder="/path/to/venv/bin/python"
                )

    def filled(
        self,
        chunks: list[str],
        format_name: str | None,
        thinking: bool | None = None,
        tools: list[Json] | None = None,
    ) -> UndoStep:
        """The values of `fields` for another output. The tab's view follows by itself."""
        if format_name not in shipped():
            format_name = _DETECT
        return {
            self._output: _one_line_json(chunks),
            self._as_text: False,
            self._format: format_name,
            self._thinking: _LABEL_BY_THINKING[thinking],
            self._tools: _one_line_json(tools) if tools else "",
        }

    def read(self, values: Values) -> ParserInput:
        """What the form holds. The result has no `model`, which the form does not choose."""
        output, how_read = read_output(values[self._output], as_text=values[self._as_text])
        return ParserInput(
            output,
            how_read,
            format=self._read_format(values),
            thinking=_THINKING_BY_LABEL[values[self._thinking]],
            tools=self._read_tools(values),
        )

    def read_peer(self, values: Values) -> PeerChoice:
        """The other parser, if the form names one. A shared server runs none."""
        parser = values[self._peer].strip()
        if not parser:
            return PeerChoice()
        self._settings.require_local("Running another parser")
        return PeerChoice(parser, values[self._python].strip() or None)

    def _read_format(self, values: Values) -> Format | None:
        name = values[self._format]
        if name != _OWN_FORMAT:
            return shipped().get(name)
        if not values[self._toml].strip():
            raise WorkbenchError(
                'Write the format in "Your format (TOML)", in the section above these buttons.'
            )
        return parse_format(values[self._toml], "Your format")

    def _read_tools(self, values: Values) -> list[Json] | None:
        text = values[self._tools].strip()
        if not text:
            return None
        tools: list[Json] = parse_json_values(text, "The tools")[0]
        return tools


def _format_choice(toml: str) -> str:
    """The choice in the Format box that goes with this text in the TOML box."""
    if toml.strip():
        return _OWN_FORMAT
    return _DETECT


def _one_line_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
