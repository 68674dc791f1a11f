"""The Tokens tab: a request, plain text or ids as tokens, and comparisons of them."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from workbench.core.files import parse_integers
from workbench.templates.rendering import render
from workbench.tokens.diffing import diff
from workbench.tokens.prefixes import compare_prefix
from workbench.tokens.record import Tokens
from workbench.tokens.tokenizing import tokenize
from workbench.ui.components import Updates, on, python_box, view
from workbench.ui.session import Shared
from workbench.views.payloads import custom_payload, payload

REQUEST, TEXT, IDS = "The request", "Plain text", "Token ids"


class TokensTab:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        with gr.Row(equal_height=True):
            self._source = gr.Radio([REQUEST, TEXT, IDS], value=REQUEST, show_label=False, container=False, scale=3)
            prefix = gr.Button("Check the prefix cache", size="sm")
        self._text = gr.Textbox("", label="Text or ids", lines=3, max_lines=8, visible=False, elem_classes="code")
        with gr.Accordion("Compare with another tokenizer, or with your trainer's mask", open=False):
            self._other = gr.Textbox("", label="Another tokenizer", placeholder="A Hub id or a folder; press Enter")
            self._labels = gr.Textbox(
                "", label="Your mask or labels", placeholder="[0, 0, 1, …] or [-100, -100, 42, …]; press Enter"
            )
        self.status, self._report, self.view = view("tokens-status"), view("tokens-report"), view("tokens-view")
        self._code = python_box()
        self.inputs = {*shared.inputs, self._source, self._text}
        self.outputs = [self.view, self._report, self._code, self._text]
        on(
            [self._source.input, self._text.input],
            self.show,
            self.inputs,
            self.outputs,
            self.status,
            trigger_mode="always_last",
        )
        on([prefix.click], self.prefix, self.inputs, self.outputs, self.status)
        on([self._other.submit], self._compare, {*self.inputs, self._other}, self.outputs, self.status)
        on([self._labels.submit], self._mask, {*self.inputs, self._labels}, self.outputs, self.status)

    def _tokens(self, values: Updates) -> tuple[Tokens, str]:
        """With the Python for them."""
        template, vocabulary = self._shared.text_parts(values)
        if values[self._source] == REQUEST:
            tokens = tokenize(render(self._shared.request(values), template), vocabulary)
            return tokens, "tokens = wb.tokenize(wb.render(request, template), model)"
        given: Any = (
            values[self._text] if values[self._source] == TEXT else parse_integers(values[self._text], "The ids")
        )
        return tokenize(given, vocabulary), f"tokens = wb.tokenize({given!r}, model)"

    def show(self, values: Updates) -> Iterator[Updates]:
        yield {self._text: gr.update(visible=values[self._source] != REQUEST), self._report: ""}
        yield from self._shared.loading(values, self.status)
        tokens, code = self._tokens(values)
        label = self._shared.template_notice(values) if values[self._source] == REQUEST else None
        yield {self.view: payload(tokens, notice=label), self._code: self._shared.python(values, code, "tokens")}

    def prefix(self, values: Updates) -> Updates:
        template, vocabulary = self._shared.text_parts(values)
        result = compare_prefix(self._shared.request(values), vocabulary, template=template)
        code = self._shared.python(values, "wb.compare_prefix(request, model, template=template)")
        return {self._report: payload(result), self._code: code}

    def _compare(self, values: Updates) -> Updates:
        (tokens, code), other = self._tokens(values), values[self._other].strip()
        self._shared.settings.require_allowed(other)
        result = diff(tokens.text, self._shared.text_parts(values)[1], other)
        return {
            self._report: payload(result),
            self._code: self._shared.python(values, code, f"wb.diff(tokens.text, model, {other!r})"),
        }

    def _mask(self, values: Updates) -> Updates:
        (tokens, code), labels = self._tokens(values), parse_integers(values[self._labels], "The mask")
        report = custom_payload("Lint", {"findings": tokens.compare_mask(labels)})
        return {self._report: report, self._code: self._shared.python(values, code, f"tokens.compare_mask({labels})")}
