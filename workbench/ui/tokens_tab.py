"""The Tokens tab: a request, plain text or ids as tokens, and comparisons of them."""

from collections.abc import Iterator

import gradio as gr

from workbench.core.files import parse_integers
from workbench.core.finding import Report
from workbench.templates.render import render
from workbench.tokens.diff import diff
from workbench.tokens.prefix import compare_prefix
from workbench.tokens.tokenize import Tokens, tokenize
from workbench.ui.controls import button, closable, python_box, toolbar
from workbench.ui.draft import Draft
from workbench.ui.events import Updates, on
from workbench.ui.mount import view
from workbench.ui.progress import while_loading
from workbench.ui.results import LiveResult
from workbench.ui.shared import Shared, TextParts
from workbench.views.payloads import payload

REQUEST, TEXT, IDS = "The request", "Plain text", "Token ids"


class TokensTab:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        with toolbar():
            self._source = gr.Radio(
                [REQUEST, TEXT, IDS], value=REQUEST, show_label=False, container=False
            )
            prefix = button("Check the prefix cache")
        self._text = gr.Textbox(
            "", label="Text or ids", lines=3, max_lines=8, visible=False, elem_classes="code"
        )
        with gr.Accordion(
            "Compare with another tokenizer, or with your trainer's mask", open=False
        ):
            self._other = gr.Textbox(
                "", label="Another tokenizer", placeholder="A Hub id or a folder; press Enter"
            )
            hint = "[0, 0, 1, …] or [-100, -100, 42, …]; press Enter"
            self._labels = gr.Textbox("", label="Your mask or labels", placeholder=hint)
        self.status, self._report = (
            view("tokens-status"),
            view("tokens-report", leads="tokens-view"),
        )
        self.live, self._code = LiveResult("tokens-view"), python_box()
        self.inputs = {*shared.inputs, self._source, self._text}
        self.outputs = [*self.live.outputs, self._report, self._code, self._text]
        # Gradio's `input` event misses pasting and deleting.
        changes = [self._source.change, self._text.change]
        on(
            changes,
            self.show,
            self.inputs,
            self.outputs,
            self.status,
            self.live.failed,
            trigger_mode="always_last",
        )
        on([prefix.click], self._prefix, self.inputs, self.outputs, self.status)
        on(
            [self._other.submit],
            self._compare,
            {*self.inputs, self._other},
            self.outputs,
            self.status,
        )
        on(
            [self._labels.submit],
            self._mask,
            {*self.inputs, self._labels},
            self.outputs,
            self.status,
        )
        closable(self._report, self.status)

    def _tokens(self, values: Updates, draft: Draft, parts: TextParts) -> Tokens:
        template, vocabulary = parts
        is_request = values[self._source] == REQUEST
        return tokenize(
            render(draft.request, template) if is_request else self._given(values), vocabulary
        )

    def _given(self, values: Updates) -> str | list[int]:
        text: str = values[self._text]
        return text if values[self._source] == TEXT else parse_integers(text, "The ids")

    def _python(self, values: Updates, draft: Draft, last_line: str) -> str:
        is_request = values[self._source] == REQUEST
        source = "wb.render(request, template)" if is_request else repr(self._given(values))
        return self._shared.python(
            draft, f"tokens = wb.tokenize({source}, model)", last_line, request=is_request
        )

    def show(self, values: Updates) -> Iterator[Updates]:
        draft, is_request = self._shared.draft(values), values[self._source] == REQUEST
        yield {self._text: gr.update(visible=not is_request), self._report: ""}
        parts = yield from self._shared.loading(values, "tokens", self.status)
        content = payload(
            self._tokens(values, draft, parts), notice=draft.template_notice if is_request else None
        )
        yield {**self.live.show(content), self._code: self._python(values, draft, "tokens")}

    def _prefix(self, values: Updates) -> Iterator[Updates]:
        draft = self._shared.draft(values)
        template, vocabulary = yield from self._shared.loading(values, "report", self.status)
        result = compare_prefix(draft.request, vocabulary, template=template)
        code = self._shared.python(draft, "wb.compare_prefix(request, model, template=template)")
        yield {
            self._report: payload(result, title="This turn against the previous one"),
            self._code: code,
        }

    def _compare(self, values: Updates) -> Iterator[Updates]:
        shared, draft, other = self._shared, self._shared.draft(values), values[self._other].strip()
        shared.settings.require_allowed(other)

        def work() -> str:
            parts = shared.text_parts(draft)
            result = diff(self._tokens(values, draft, parts).text, parts[1], other)
            return payload(result, title="Two tokenizers")

        content = yield from while_loading(
            work, values[shared.session].begin("report"), self.status, other
        )
        code = self._python(values, draft, f"wb.diff(tokens.text, model, {other!r})")
        yield {self._report: content, self._code: code}

    def _mask(self, values: Updates) -> Updates:
        draft, labels = self._shared.draft(values), parse_integers(values[self._labels], "The mask")
        result = Report(
            self._tokens(values, draft, self._shared.text_parts(draft)).compare_mask(labels)
        )
        code = self._python(values, draft, f"tokens.compare_mask({labels})")
        return {self._report: payload(result, title="Your mask against this one"), self._code: code}
