"""The Parser tab. It needs no model, so it also runs as an app of its own."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_json_values
from workbench.examples import KIMI_CHUNKS
from workbench.parsing.formats.load import as_argument, parse_format, shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import PlainText, in_pieces, read_output
from workbench.parsing.parse import parse
from workbench.parsing.replay.check import ReplayCheck, check_parser
from workbench.parsing.replay.compare import compare_parser
from workbench.server.settings import Settings
from workbench.ui.controls import button, closable, download_button, python_box, stops, toolbar
from workbench.ui.events import QUIET, Stopped, Updates, in_background, notice, on
from workbench.ui.mount import view
from workbench.ui.results import LiveResult
from workbench.ui.session import Session
from workbench.ui.shared import Shared, script
from workbench.views.payloads import payload

_DETECT, _OWN = "detect", "your own (TOML)"
_AS_TEXT = "Plain text"
_THINKING = {"unknown": None, "on": True, "off": False}


class _Case(NamedTuple):
    output: Any
    format: Format | None
    options: dict[str, Any]
    how_read: str | None = None

    @property
    def note(self) -> str | None:
        """How the input was read, unless as plain text."""
        if self.how_read is None:
            return None
        sentences = [self.how_read]
        if "tokenizer" in self.options:
            sentences.append(f"Ids read with {self.options['tokenizer']}.")
        sentences.append(f'If that is wrong, tick "{_AS_TEXT}".')
        return " ".join(sentences)

    def python(self, function: str, **more: Any) -> str:
        written = self.format and as_argument(self.format)
        options = "".join(f", {name}={value!r}" for name, value in {**self.options, **more}.items())
        output: object = self.output
        if isinstance(output, PlainText):  # As one string, the script would pass a stream.
            output = in_pieces(output, self.format, self.options.get("thinking"))
        return script(f"wb.{function}({output!r}, {written!r}{options})")


class ParserTab:
    def __init__(self, settings: Settings, shared: Shared | None = None) -> None:
        self._settings, self._shared, self._check = settings, shared, gr.State(None)
        self._session = shared.session if shared else gr.State(Session())
        self._form()
        with toolbar() as self.buttons:
            run, check, stop = (
                button("Parse", primary=True),
                button("Check every chunking"),
                button("Stop"),
            )
        self.status, self._report = (
            view("parser-status"),
            view("parser-report", leads="parser-view"),
        )
        first = _Case(KIMI_CHUNKS, None, {}, read_output(_compact(KIMI_CHUNKS)).note)
        self._live = LiveResult("parser-view", payload(parse(first.output), notice=first.note))
        with self.buttons:
            download_button(
                "Export as pytest",
                _as_test,
                self._check,
                self.status,
                "Check every chunking first.",
            )
        self._code = python_box(first.python("parse"))
        self.fields = [self._output, self._format, self._thinking, self._tools, self._as_text]
        inputs = {
            *self.fields,
            self._toml,
            self._peer,
            self._python,
            self._session,
            *(shared.inputs if shared else ()),
        }
        outputs = [*self._live.outputs, self._report, self._code, self._check]
        changes = [each.change for each in (*self.fields, self._toml)]
        on(
            changes,
            self._show,
            inputs,
            outputs,
            self.status,
            self._live.failed,
            trigger_mode="always_last",
        )
        if shared:
            on(
                [shared.model.change],
                self._show_ids,
                inputs,
                outputs,
                self.status,
                self._live.failed,
            )
        on([run.click], self._show_both, inputs, outputs, self.status)
        on([check.click], self._replay, inputs, outputs, self.status)
        closable(self._report, self.status)
        stops(stop, self._session, "parser")
        self._toml.change(
            lambda text: _OWN if text.strip() else _DETECT, self._toml, self._format, **QUIET
        )

    def _form(self) -> None:
        label = "Model output: text, a JSON list of chunks or ids, or a captured stream (curl -N)"
        self._output = gr.Textbox(
            _compact(KIMI_CHUNKS), label=label, lines=3, max_lines=8, elem_classes="code"
        )
        with gr.Row():
            self._format = gr.Dropdown([_DETECT, _OWN, *shipped()], value=_DETECT, label="Format")
            self._thinking = gr.Radio(list(_THINKING), value="unknown", label="Thinking")
            self._as_text = gr.Checkbox(label=_AS_TEXT, info="Never chunks, ids or a stream")
        with gr.Accordion("Tools, your own format, another parser", open=False):
            self._tools = gr.Textbox("", label="Tools (JSON)", max_lines=6, elem_classes="code")
            self._toml = gr.Textbox(
                "", label="Your format (TOML)", lines=3, max_lines=14, elem_classes="code"
            )
            with gr.Row(visible=not self._settings.is_shared):
                hint = "vllm, sglang, transformers:MODEL or file.py:Class; press Parse"
                self._peer = gr.Textbox("", label="Another parser", placeholder=hint)
                self._python = gr.Textbox(
                    "", label="Its Python, if another", placeholder="/path/to/venv/bin/python"
                )

    def filled(
        self, chunks: list[str], format: str = "", thinking: bool | None = None, tools: Any = None
    ) -> Updates:
        """The form with another output in it. The view follows by itself."""
        return {
            self._output: _compact(chunks),
            self._as_text: False,
            self._format: format if format in shipped() else _DETECT,
            self._thinking: next(name for name, value in _THINKING.items() if value is thinking),
            self._tools: _compact(tools) if tools else "",
        }

    def _case(self, values: Updates) -> _Case:
        name = values[self._format]
        tools = values[self._tools].strip()
        output, how_read = read_output(values[self._output], as_text=values[self._as_text])
        if name == _OWN and not values[self._toml].strip():
            raise WorkbenchError(
                'Write the format in "Your format (TOML)", in the section above these buttons.'
            )
        options: dict[str, Any] = {
            "thinking": _THINKING[values[self._thinking]],
            "tools": parse_json_values(tools, "The tools")[0] if tools else None,
        }
        if isinstance(output, list) and isinstance(output[0], int):
            if self._shared is None:
                raise WorkbenchError(
                    "Ids need a tokenizer, which this app does not load. Paste the text. "
                    f'If this is the text, tick "{_AS_TEXT}".'
                )
            options["tokenizer"] = self._shared.draft(values).model
            self._settings.require_allowed(options["tokenizer"])
        spec = (
            parse_format(values[self._toml], "Your format") if name == _OWN else shipped().get(name)
        )
        given = {key: value for key, value in options.items() if value is not None}
        return _Case(output, spec, given, how_read)

    def _peer_options(self, values: Updates) -> dict[str, Any]:
        if not values[self._peer].strip():
            return {}
        self._settings.require_local("Running another parser")
        return {
            "parser": values[self._peer].strip(),
            "python": values[self._python].strip() or None,
        }

    def _show(self, values: Updates) -> Updates:
        values[self._session].begin("parser")  # A check under way is of another case.
        case = self._case(values)
        case = case._replace(
            output=in_pieces(case.output, case.format, case.options.get("thinking"))
        )
        result = parse(case.output, case.format, **case.options)
        shown = self._live.show(payload(result, notice=case.note))
        return {**shown, self._report: "", self._check: None, self._code: case.python("parse")}

    def _show_ids(self, values: Updates) -> Updates:
        """Only ids read differently with another model."""
        return (
            self._show(values)
            if "tokenizer" in self._case(values).options
            else {self.status: gr.skip()}
        )

    def _show_both(self, values: Updates) -> Iterator[Updates]:
        yield self._show(values)
        case, peer = self._case(values), self._peer_options(values)
        if peer:
            result = yield from in_background(
                lambda: compare_parser(case.output, case.format, **case.options, **peer),
                values[self._session].begin("parser"),
                self.status,
                lambda: notice(f"Running {peer['parser']}…"),
            )
            code = case.python("compare_parser", **peer)
            yield {self._report: payload(result, title="Two parsers"), self._code: code}

    def _replay(self, values: Updates) -> Iterator[Updates]:
        case, peer = self._case(values), self._peer_options(values)
        task, done = values[self._session].begin("parser"), 0

        def progress(runs: int) -> None:
            nonlocal done
            done = runs
            if task.cancel.is_set():
                raise Stopped("The check was stopped.")

        result = yield from in_background(
            lambda: check_parser(
                case.output, case.format, progress=progress, **case.options, **peer
            ),
            task,
            self.status,
            lambda: notice(f"Replaying: {done:,} runs so far"),
        )
        content, code = payload(result, title="Every chunking"), case.python("check_parser", **peer)
        yield {self._report: content, self._check: result, self._code: code}


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_test(check: ReplayCheck) -> tuple[str, str]:
    if not check.counterexamples:
        raise WorkbenchError("The check found no difference, so there is no test to export.")
    return "test_chunking.py", check.to_pytest()
