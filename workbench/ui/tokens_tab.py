"""The Tokens tab: a request, plain text or ids as tokens, and comparisons of them."""

from collections.abc import Iterator

import gradio as gr

from workbench.core.finding import Report
from workbench.core.record import Record
from workbench.tokens.diff import diff
from workbench.tokens.pasted_ids import read_pasted
from workbench.tokens.prefix import compare_prefix
from workbench.tokens.tokenize import GivenIds, Tokens, tokenize
from workbench.ui.controls import button, toolbar, wire_close
from workbench.ui.draft import Draft
from workbench.ui.events import Updates, Values, on
from workbench.ui.mount import view
from workbench.ui.results import LiveResult
from workbench.ui.scripts import call, python_box
from workbench.ui.tasks import while_loading
from workbench.ui.workspace import Workspace
from workbench.views.payloads import custom_payload, payload, view_data

_REQUEST = "The request"
_TEXT = "Plain text"
_IDS = "Token ids"
_LABELS_HINT = "[0, 0, 1, …] or [-100, -100, 42, …]; press Enter"


class TokensTab:
    """The `live` tokens of the chosen source, and above them the last comparison."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._build()
        self.inputs = {*workspace.inputs, self._source, self._text}
        self.outputs = [*self.live.outputs, self._report, self._code, self._text]
        self._wire()

    def _build(self) -> None:
        with toolbar():
            self._source = gr.Radio(
                [_REQUEST, _TEXT, _IDS], value=_REQUEST, show_label=False, container=False
            )
            self._prefix_button = button("Check the prefix cache")
        self._text = gr.Textbox(
            "", label="Text or ids", lines=3, max_lines=8, visible=False, elem_classes="code"
        )
        title = "Compare with another tokenizer, or with your trainer's mask"
        with gr.Accordion(title, open=False):
            self._other = gr.Textbox(
                "", label="Another tokenizer", placeholder="A Hub id or a folder; press Enter"
            )
            self._labels = gr.Textbox("", label="Your mask or labels", placeholder=_LABELS_HINT)
        self.status = view("tokens-status")
        self._report = view("tokens-report", follower_id="tokens-view")
        self.live = LiveResult("tokens-view")
        self._code = python_box()

    def _wire(self) -> None:
        on(
            [self._source.change, self._text.change],  # `input` misses pasting and deleting.
            self.show,
            self.inputs,
            self.outputs,
            self.status,
            on_error=self.live.on_error,
            trigger_mode="always_last",
        )
        inputs = {*self.inputs, self._other, self._labels}
        on([self._prefix_button.click], self._compare_prefix, inputs, self.outputs, self.status)
        on([self._other.submit], self._compare_tokenizers, inputs, self.outputs, self.status)
        on([self._labels.submit], self._compare_mask, inputs, self.outputs, self.status)
        wire_close(self._report, self.status)

    def show(self, values: Values) -> Iterator[Updates]:
        """Show the tokens of the request, or of the tab's own text or ids."""
        draft = self._workspace.draft(values)
        is_request = values[self._source] == _REQUEST
        yield {self._text: gr.update(visible=not is_request), self._report: ""}
        yield from self._workspace.load_assets(values, "tokens", self.status)
        if is_request:
            content = self._request_payload(draft)
        else:
            content = payload(self._tokens(values, draft))
        yield {**self.live.show(content), self._code: self._script(values, draft, "tokens")}

    def _request_payload(self, draft: Draft) -> str:
        """The request's tokens, with the findings of every stage and not only their own."""
        prepared = self._workspace.inspect(draft)
        data = view_data(prepared.tokens)
        if data is None:  # A stage failed, and the findings say why.
            return payload(Report(prepared.findings), notice=draft.template_notice)
        data["findings"] = prepared.findings
        return custom_payload(Tokens.view, data, notice=draft.template_notice)

    def _tokens(self, values: Values, draft: Draft) -> Tokens:
        """The tokens of the chosen source. Raises if the request does not get that far."""
        if values[self._source] != _REQUEST:
            return tokenize(self._text_or_ids(values), self._workspace.assets(draft).vocabulary)
        prepared = self._workspace.inspect(draft)
        if prepared.error is not None:
            raise prepared.error
        assert prepared.tokens is not None
        return prepared.tokens

    def _text_or_ids(self, values: Values) -> str | GivenIds:
        text: str = values[self._text]
        if values[self._source] == _IDS:
            return read_pasted(text, "The ids")
        return text

    def _script(self, values: Values, draft: Draft, last_line: str) -> str:
        """A script that sets `tokens`, and ends with this line."""
        is_request = values[self._source] == _REQUEST
        if is_request:
            source = call("wb.render", "request", "template", protocol=draft.protocol)
        else:
            source = repr(self._text_or_ids(values))
        first_line = f"tokens = wb.tokenize({source}, model)"
        return self._workspace.script(draft, first_line, last_line, with_request=is_request)

    def _compare_prefix(self, values: Values) -> Iterator[Updates]:
        workspace = self._workspace
        draft = workspace.draft(values)
        yield from workspace.load_assets(values, "report", self.status)
        comparison = workspace.run(
            "The template",
            compare_prefix,
            draft.request,
            workspace.tokenizer(draft.model),
            template=workspace.template(draft),
            protocol=draft.protocol,
        )
        line = call(
            "wb.compare_prefix", "request", "model", "template=template", protocol=draft.protocol
        )
        yield {
            self._report: payload(comparison, title="This turn against the previous one"),
            self._code: workspace.script(draft, line),
        }

    def _compare_tokenizers(self, values: Values) -> Iterator[Updates]:
        workspace = self._workspace
        draft = workspace.draft(values)
        other = values[self._other].strip()

        def compare() -> Record:
            workspace.services.assets(other)  # A first download shows its progress only here.
            text = self._tokens(values, draft).text
            sides = [workspace.tokenizer(model) for model in (draft.model, other)]
            return workspace.run("The diff", diff, text, *sides)

        task = values[workspace.session].begin("report")
        difference = yield from while_loading(compare, task, self.status, other)
        yield {
            self._report: payload(difference, title="Two tokenizers"),
            self._code: self._script(values, draft, f"wb.diff(tokens.text, model, {other!r})"),
        }

    def _compare_mask(self, values: Values) -> Updates:
        draft = self._workspace.draft(values)
        labels = read_pasted(values[self._labels], "The mask")
        findings = self._tokens(values, draft).compare_mask(labels)
        return {
            self._report: payload(Report(findings), title="Your mask against this one"),
            self._code: self._script(values, draft, f"tokens.compare_mask({labels})"),
        }
