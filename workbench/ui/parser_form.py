"""The Parser tab's form, and the reading of it into the arguments of the parser's functions."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_json_values
from workbench.core.values import Json
from workbench.examples import EXAMPLES, KIMI_CHUNKS
from workbench.parsing.formats.find import FoundFormat
from workbench.parsing.formats.from_output import detect_from_output
from workbench.parsing.formats.load import as_argument, load_format, parse_format
from workbench.parsing.formats.names import format_names, is_pair
from workbench.parsing.formats.sample import sample_output
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Output, PlainText, in_pieces, read_output
from workbench.ui.controls import button, check_box, column, drop_down, text_box, toolbar
from workbench.ui.events import QUIET, Action, Updates
from workbench.ui.frame import Frame
from workbench.ui.mount import code_editor, slot
from workbench.ui.scripts import call, script
from workbench.ui.tab import Tab

PLAIN_TEXT = "Plain text"
OWN_FORMAT = "your own (TOML)"

_DETECT = "detect"
_TOML_LABEL = "Your format (TOML)"
_THINKING_BY_LABEL = {"unknown": None, "on": True, "off": False}
_LABEL_BY_THINKING = {thinking: label for label, thinking in _THINKING_BY_LABEL.items()}
_OUTPUT_LABEL = "Model output: text, chunks or ids"
_OUTPUT_HINT = "Text, a JSON list of chunks or of ids, or a server's answer as curl prints it"
_PEER_HINT = "vllm, sglang, transformers:MODEL or file.py:Class"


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
    served: str | None = None
    """The stream or response that a server made of the output."""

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
    """The pane beside the Parser tab's view.

    `fields` are all that make the `ParserInput`, and `format_fields` those that make its format.
    """

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        first_text = _one_line_json(KIMI_CHUNKS)
        self.first_input = ParserInput(*read_output(first_text))
        self._build_output(first_text)
        self._build_format()
        self._build_peer()
        self.format_fields = [self._format, self._toml]
        self.fields = [self._output, self._thinking, self._tools, self._as_text, self._served]
        self.fields += self.format_fields
        self.peer_fields = [self._peer, self._python]

    def _build_output(self, text: str) -> None:
        field = self._frame.field
        output = code_editor(
            text,
            language="text",
            label=_OUTPUT_LABEL,
            file_name="output.txt",
            placeholder=_OUTPUT_HINT,
        )
        self._output = field("parser_output", output)
        # Not an Accordion, whose fields report no change until it has been opened.
        field("shows_served", check_box("What the server sent for it", False, "disclosure"))
        with column("more", "served"):
            served = code_editor(
                "",
                language="text",
                label="Server's stream or response",
                file_name="served.txt",
                placeholder="What curl printed, to see what the server lost, leaked or changed",
            )
            self._served = field("parser_served", served)
        with toolbar():
            formats = [_DETECT, OWN_FORMAT, *format_names()]
            self._format = field("format", drop_down("Format", formats, _DETECT, "labelled"))
            self.edit_format_button = button("Edit the format")
        with toolbar() as self.options:
            thinking = drop_down("Thinking", list(_THINKING_BY_LABEL), "unknown", "labelled")
            self._thinking = field("thinking", thinking)
            self._as_text = field("is_plain_text", check_box(PLAIN_TEXT))

    def _build_format(self) -> None:
        field = self._frame.field
        title = "Tools, your own format, another parser"
        # Not an Accordion, whose fields report no change until it has been opened.
        self._shows_more = field("shows_more", check_box(title, False, "disclosure"))
        with column("more") as self._more:
            toml = code_editor(
                "",
                language="toml",
                label=_TOML_LABEL,
                file_name="format.toml",
                placeholder="A format file, or a server's parsers, as in vllm:hermes+qwen3",
                error_slot="format-error",
            )
            self._toml = field("format_toml", toml)
            tools = code_editor("", language="json", label="Tools (JSON)", file_name="tools.json")
            self._tools = field("parser_tools", tools)
        self.format_error = slot("format-error")

    def _build_peer(self) -> None:
        # These run code, so a workspace's file must not be able to fill them in.
        field = partial(self._frame.field, is_local=True)
        with self._more, column("local-only"):
            self._peer = field("peer", text_box("Another parser", _PEER_HINT))
            self._python = field("peer_python", text_box("Its Python", "if not this one"))

    def wire(self, tab: Tab) -> None:
        choose = f"(toml) => toml.trim() ? {OWN_FORMAT!r} : {_DETECT!r}"
        self._toml.input(None, self._toml, self._format, js=choose, **QUIET)
        outputs = [*self._frame.replacing(*self.format_fields), self._shows_more]
        tab.on([self.edit_format_button.click], self._edit_format, outputs)

    def _edit_format(self, action: Action) -> Updates:
        """Open the chosen or the detected format in the editor, as a starting point."""
        opened: Updates = {self._shows_more: True}
        if action[self._format] == OWN_FORMAT:
            return opened
        thinking = _THINKING_BY_LABEL[action[self._thinking]]
        spec = self.read_format(action) or detect_from_output(self._output_text(action), thinking)
        changes = {self._toml: spec.source, self._format: OWN_FORMAT}
        return opened | self._frame.replace(action, changes)

    def _output_text(self, action: Action) -> str:
        output, _ = read_output(action[self._output], as_text=action[self._as_text])
        pieces = in_pieces(output, None, None)
        if not isinstance(pieces, list) or not all(isinstance(piece, str) for piece in pieces):
            raise WorkbenchError("Choose the format to start from in the Format box.")
        return "".join(map(str, pieces))

    def filled(
        self,
        chunks: list[str],
        format_name: str | None,
        thinking: bool | None = None,
        tools: list[Json] | None = None,
    ) -> dict[gr.Component, object]:
        """The values of `fields` for another output. The tab's view follows by itself."""
        if format_name not in format_names():
            format_name = _DETECT
        return {
            self._output: _one_line_json(chunks),
            self._as_text: False,
            self._served: "",
            self._format: format_name,
            self._thinking: _LABEL_BY_THINKING[thinking],
            self._tools: _one_line_json(tools) if tools else "",
        }

    def with_toml(self, toml: str | None) -> dict[gr.Component, object]:
        """The values that choose a format of one's own. None keeps the editor's."""
        if toml is None:
            return {self._format: OWN_FORMAT}
        return {self._format: OWN_FORMAT, self._toml: toml}

    def with_found(self, action: Action, found: FoundFormat) -> dict[gr.Component, object]:
        """The values that choose a template's format. Its sample replaces only an example."""
        examples = [example.chunks for example in EXAMPLES.values() if example.chunks]
        untouched = ["", *map(_one_line_json, [KIMI_CHUNKS, *examples])]
        if found.sample and action[self._output].strip() in untouched:
            return self.with_sample(found)
        values = self._choosing(found)
        if found.opens_reasoning:
            values[self._thinking] = _LABEL_BY_THINKING[True]
        return values

    def with_sample(self, found: FoundFormat) -> dict[gr.Component, object]:
        """The values that show a template's own sample in its format."""
        chunks, thinking = sample_output(found)
        return self.filled(chunks, None, thinking) | self._choosing(found)

    def _choosing(self, found: FoundFormat) -> dict[gr.Component, object]:
        if as_argument(load_format(found)) == found.name:
            return {self._format: found.name}
        return self.with_toml(found.toml)

    def read(self, action: Action) -> ParserInput:
        """What the form holds. The result has no `model`, which the form does not choose."""
        output, how_read = read_output(action[self._output], as_text=action[self._as_text])
        return ParserInput(
            output,
            how_read,
            format=self.read_format(action),
            thinking=_THINKING_BY_LABEL[action[self._thinking]],
            tools=self._read_tools(action),
            served=action[self._served].strip() or None,
        )

    def read_peer(self, action: Action) -> PeerChoice:
        """The other parser, if the form names one. A shared server runs none."""
        parser = action[self._peer].strip()
        if not parser:
            return PeerChoice()
        self._frame.settings.require_local("Running another parser")
        return PeerChoice(parser, action[self._python].strip() or None)

    def read_format(self, action: Action) -> Format | None:
        """The chosen format, or None to detect it."""
        name = action[self._format]
        if name != OWN_FORMAT:
            return load_format(name) if name in format_names() else None
        if not action[self._toml].strip():
            raise WorkbenchError(
                f'"{_TOML_LABEL}" in the Parser tab is empty. Write the format there, '
                'or choose a shipped one and press "Edit the format".'
            )
        if is_pair(action[self._toml].strip()):
            return load_format(action[self._toml].strip())
        return parse_format(action[self._toml], "Your format")

    def _read_tools(self, action: Action) -> list[Json] | None:
        text = action[self._tools].strip()
        if not text:
            return None
        tools: list[Json] = parse_json_values(text, "The tools")[0]
        return tools


def _one_line_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
