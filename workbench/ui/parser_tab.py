"""The Parser tab. It needs no model, so it also runs as an app of its own."""

import threading
from collections.abc import Iterator
from typing import Any

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_json_values
from workbench.examples import KIMI_CHUNKS
from workbench.parsing.comparing import compare_parser
from workbench.parsing.format_files import parse_format, shipped
from workbench.parsing.parsing import in_pieces, parse, read_output
from workbench.parsing.replaying import check_parser
from workbench.server.settings import Settings
from workbench.ui.components import Updates, download_button, in_background, notice, on, python_box, view
from workbench.ui.session import as_editor_text
from workbench.views.payloads import payload

DETECT, OWN = "detect", "your own (TOML)"
THINKING = {"unknown": None, "on": True, "off": False}


class ParserTab:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._check = settings, gr.State(None)
        self._cancel = gr.State([])
        label = "Model output: text, a JSON list of chunks, or a captured stream (curl -N)"
        self.output = gr.Textbox(
            as_editor_text(KIMI_CHUNKS).replace("\n ", "").replace("\n", ""),
            label=label,
            lines=3,
            max_lines=8,
            elem_classes="code",
        )
        with gr.Row():
            self.format = gr.Dropdown([DETECT, *shipped(), OWN], value="kimi_k2", label="Format")
            self.thinking = gr.Radio(list(THINKING), value="unknown", label="Thinking")
        with gr.Accordion("Tools, your own format, another parser", open=False):
            self.tools = gr.Textbox("", label="Tools (JSON)", max_lines=6, elem_classes="code")
            self._toml = gr.Textbox("", label="Your format (TOML)", lines=3, max_lines=14, elem_classes="code")
            with gr.Row(visible=not settings.is_shared):
                self._peer = gr.Textbox(
                    "", label="Another parser", placeholder="vllm, sglang, transformers:MODEL or file.py:Class"
                )
                self._python = gr.Textbox("", label="Its Python, if another", placeholder="/path/to/venv/bin/python")
        with gr.Row() as self.buttons:
            run = gr.Button("Parse", variant="primary", size="sm", min_width=70)
            check, stop = (
                gr.Button("Check every chunking", size="sm", min_width=150),
                gr.Button("Stop", size="sm", min_width=60),
            )
        self.status, self._report = view("parser-status"), view("parser-report")
        self.view = view("parser-view", payload(parse(KIMI_CHUNKS, "kimi_k2")))
        with self.buttons:
            download_button("Export as pytest", _as_test, self._check, self.status)
        self._code = python_box(f"import workbench as wb\n\nwb.parse({KIMI_CHUNKS!r}, 'kimi_k2')")
        self.inputs = {
            self.output,
            self.format,
            self.thinking,
            self.tools,
            self._toml,
            self._peer,
            self._python,
            self._cancel,
        }
        self.outputs = [self.view, self._report, self._code, self._check]
        on([run.click, self.format.input, self.thinking.input], self.show, self.inputs, self.outputs, self.status)
        on([check.click], self._replay, self.inputs, self.outputs, self.status)
        on([stop.click], self._stop, {self._cancel}, [], self.status)

    def _arguments(self, values: Updates) -> tuple[Any, Any, dict[str, Any], str]:
        """The output, the format, the options, and all three as Python."""
        name = values[self.format]
        spec = parse_format(values[self._toml], "Your format") if name == OWN else shipped().get(name)
        tools = parse_json_values(values[self.tools], "The tools")[0] if values[self.tools].strip() else None
        output, options = (
            read_output(values[self.output]),
            {"thinking": THINKING[values[self.thinking]], "tools": tools},
        )
        written = values[self._toml] if name == OWN else spec and spec.name
        return (
            output,
            spec,
            options,
            f"{output!r}, {written!r}, " + ", ".join(f"{key}={value!r}" for key, value in options.items()),
        )

    def _peer_options(self, values: Updates) -> dict[str, Any]:
        if not values[self._peer].strip():
            return {}
        self._settings.require_local("Running another parser")
        return {"parser": values[self._peer].strip(), "python": values[self._python].strip() or None}

    def show(self, values: Updates) -> Iterator[Updates]:
        (output, spec, options, code), peer = self._arguments(values), self._peer_options(values)
        result = parse(in_pieces(output, spec, options["thinking"]), spec, **options)
        yield {self.view: payload(result), self._report: "", self._code: f"import workbench as wb\n\nwb.parse({code})"}
        if peer:
            waiting = {self.status: notice(f"Running {peer['parser']}…")}
            both = yield from in_background(
                lambda: compare_parser(output, spec, **options, **peer), threading.Event(), lambda: waiting
            )
            yield {
                self._report: payload(both),
                self._code: f"import workbench as wb\n\nwb.compare_parser({code}, **{peer!r})",
            }

    def _replay(self, values: Updates) -> Iterator[Updates]:
        (output, spec, options, code), peer = self._arguments(values), self._peer_options(values)
        cancel, done = threading.Event(), [0]
        values[self._cancel][:] = [cancel]

        def progress(runs: int) -> None:
            done[0] = runs
            if cancel.is_set():
                raise WorkbenchError("The check was stopped.")

        result = yield from in_background(
            lambda: check_parser(output, spec, progress=progress, **options, **peer),
            cancel,
            lambda: {self.status: notice(f"Replaying: {done[0]:,} runs so far")},
        )
        code = f"import workbench as wb\n\nwb.check_parser({code}{f', **{peer!r}' if peer else ''})"
        yield {self._report: payload(result), self._check: result, self._code: code}

    def _stop(self, values: Updates) -> Updates:
        for cancel in values[self._cancel]:
            cancel.set()
        return {}


def _as_test(check: Any) -> tuple[str, str]:
    if not check.counterexamples:
        raise WorkbenchError("The check found no difference, so there is no test to export.")
    return "test_chunking.py", check.to_pytest()
