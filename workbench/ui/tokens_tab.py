"""The Tokens tab: a request, plain text or ids as tokens, their comparisons and their scores."""

from collections.abc import Iterator

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Report
from workbench.core.record import Record
from workbench.scoring.given import as_row
from workbench.server.wording import in_page_words, page_findings
from workbench.tokens.pasted_ids import read_pasted
from workbench.tokens.prefix import compare_prefix
from workbench.tokens.tokenize import GivenIds, Tokens, tokenize
from workbench.tracing.diff import diff
from workbench.ui.controls import button, column, pane, switch, text_box, toolbar
from workbench.ui.draft import Draft
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.mount import code_editor, slot
from workbench.ui.results import LiveResult, RequestedResult
from workbench.ui.scoring import against_box, scorer_for, scoring_progress
from workbench.ui.scripts import call
from workbench.ui.tab import Tab
from workbench.ui.workspace import Caption
from workbench.views.payloads import custom_payload, payload, view_data

_REQUEST = "The request"
_TEXT = "Plain text"
_IDS = "Token ids"
_PREFIX = "Check the prefix cache"
_SCORE = "Score"
_LABELS_HINT = "[0, 0, 1, …] or [-100, 42, …]; press Enter"
_ALWAYS_ADAPTED = "This check adapts the request, as a server does."


class TokensTab:
    """The live tokens of the chosen source, and below them the last comparison."""

    def __init__(self, panel: DraftPanel) -> None:
        self._panel = panel
        self._frame = panel.frame
        field = self._frame.field
        self.tab = Tab(self._frame, "Tokens", _PREFIX, "request", "template", "protocol", "adapt")
        with self.tab.toolbar:
            self._score_button = button(_SCORE)
            self._against = field("score_against", against_box())
            self._source = field("tokens_source", switch("Source", [_REQUEST, _TEXT, _IDS], "far"))
        # What the box holds. It differs from the source only until it has been converted.
        self._held = field("tokens_held", slot("tokens-held", _TEXT))
        with self.tab.body():
            with toolbar():
                other = text_box("Another tokenizer", "A Hub id or a folder; press Enter")
                self._other = field("other_tokenizer", other)
                self._labels = field("labels", text_box("Your mask or labels", _LABELS_HINT))
            with column("own-text"):
                text = code_editor("", language="text", label="Text or ids", file_name="text.txt")
                self._text = field("tokens_text", text)
            with pane("main"):
                self._live = LiveResult("tokens-view")
            with pane("bottom"):
                self._report = RequestedResult(self.tab, "tokens-report", follower_id="tokens-view")
        self.own_fields = [self._source, self._held, self._text]
        self._fields = [*panel.fields, *self.own_fields]

    def wire(self) -> None:
        tab = self.tab
        self._report.wire([*self._fields, self._against])
        tab.follow(
            self._fields,
            self._show,
            [*self._live.outputs, self._report.banner, tab.code],
            more_inputs=[self._report.field, self._against],
            on_error=self._live.on_error,
        )
        converted = self._frame.replacing(*self.own_fields)
        tab.on([self._source.input], self._convert, converted)
        tab.on([tab.primary_button.click], self._compare_prefix, [self._report.field])
        tab.on([self._other.submit], self._compare_tokenizers, [self._report.field])
        tab.on([self._labels.submit], self._compare_mask, [self._report.field])
        tab.on([self._score_button.click, self._against.submit], self._score, [self._report.field])

    def show_ids(self, action: Action, draft: Draft, printed: str) -> Updates:
        """Open the tab with a draft and some ids. One Undo takes both back."""
        own = {self._source: _IDS, self._held: _IDS, self._text: printed}
        changes = self._frame.replace(action, {**self._panel.values_of(draft), **own})
        return {**changes, self._frame.open_tab: "Tokens"}

    def _show(self, action: Action) -> Iterator[Updates]:
        """Show the tokens of the request, or of the tab's own text or ids."""
        draft = self._panel.draft(action)
        action.begin_unseen()
        yield from action.load(lambda: self._panel.assets(draft), draft.model)
        if action[self._source] == _REQUEST:
            content = self._request_payload(draft)
        else:
            content = payload(in_page_words(self._tokens(action, draft)))
        yield {
            **self._live.show(content),
            **self._report.check(action),
            self.tab.code: self._script(action, draft, "tokens"),
        }

    def _convert(self, action: Action) -> Iterator[Updates]:
        """After a switch between text and ids, write the same tokens in the other form."""
        wanted = action[self._source]
        held = action[self._held]
        if wanted in (_REQUEST, held):
            yield {}
            return
        if not action[self._text].strip():
            yield {self._held: wanted}
            return
        draft = self._panel.draft(action)
        try:
            yield action.begin()
            tokens = yield from action.load(lambda: self._tokens(action, draft), draft.model)
        except WorkbenchError:  # They were no ids, and the text stays as it is.
            yield {self._held: wanted}
            return
        text = tokens.text if wanted == _TEXT else str(list(tokens.ids))
        action.values[self._source] = held  # It is what Undo goes back to.
        changes = {self._source: wanted, self._held: wanted, self._text: text}
        yield self._frame.replace(action, changes)

    def _request_payload(self, draft: Draft) -> str:
        """The request's tokens, with the findings of every stage and not only their own."""
        prepared = self._panel.inspect(draft)
        findings = page_findings(prepared.findings)
        data = view_data(prepared.tokens)
        if data is None:  # A stage failed, and the findings say why.
            return payload(Report(findings), notice=draft.template_notice)
        data["findings"] = findings
        return custom_payload(Tokens.view, data, notice=draft.template_notice)

    def _tokens(self, action: Action, draft: Draft) -> Tokens:
        """The tokens of the chosen source. Raises if the request does not get that far."""
        if action[self._source] != _REQUEST:
            return self._tokens_of(self._text_or_ids(action), action, draft)
        prepared = self._panel.inspect(draft)
        if prepared.error is not None:
            raise prepared.error
        assert prepared.tokens is not None
        return prepared.tokens

    def _tokens_of(self, source: str | GivenIds, action: Action, draft: Draft) -> Tokens:
        """Ids get their roles from the template, which must run in a worker."""
        panel = self._panel
        vocabulary = panel.assets(draft).vocabulary
        if isinstance(source, str):
            return tokenize(source, vocabulary)
        try:
            template = panel.template(draft)
        except WorkbenchError:  # Ids need none.
            return tokenize(source, vocabulary)
        arguments = (source, panel.tokenizer(draft.model))
        tokens = panel.run(action, "The template", tokenize, *arguments, template=template)
        assert isinstance(tokens, Tokens)
        return tokens

    def _text_or_ids(self, action: Action) -> str | GivenIds:
        text: str = action[self._text]
        if action[self._held] == _IDS:
            return read_pasted(text, "The ids")
        return text

    def _script(self, action: Action, draft: Draft, last_line: str) -> str:
        """A script that sets `tokens`, and ends with this line."""
        is_request = action[self._source] == _REQUEST
        if is_request:
            options = {"adapt": draft.adapt_option, "protocol": draft.protocol}
            tokens = f"wb.tokenize({call('wb.render', 'request', 'template', **options)}, model)"
        else:
            tokens = call("wb.tokenize", repr(self._text_or_ids(action)), "model")
        return self._panel.script(draft, f"tokens = {tokens}", last_line, with_request=is_request)

    def _caption(self, action: Action, title: str, code: str, box_label: str) -> Caption:
        return Caption(
            title=title,
            script=code,
            button=f'Enter in "{box_label}"',
            made_from=self._report.made_from(action, self._fields),
        )

    def _compare_prefix(self, action: Action) -> Iterator[Updates]:
        panel = self._panel
        draft = panel.draft(action)
        yield action.begin()
        template = yield from panel.load_template(action, draft)

        def work() -> Record:
            arguments = (draft.request, panel.tokenizer(draft.model))
            options = {"template": template, "protocol": draft.protocol}
            return panel.run(action, "The template", compare_prefix, *arguments, **options)

        comparison = yield from action.wait_for(work, lambda: notice("Comparing…"))
        line = call(
            "wb.compare_prefix", "request", "model", "template=template", protocol=draft.protocol
        )
        caption = Caption(
            title="This turn against the previous one",
            notice=None if draft.adapt else _ALWAYS_ADAPTED,
            script=panel.script(draft, line),
            button=f'"{_PREFIX}"',
            made_from=self._report.made_from(action, panel.fields),
        )
        yield self._report.show(action, comparison, caption)

    def _compare_tokenizers(self, action: Action) -> Iterator[Updates]:
        panel = self._panel
        draft = panel.draft(action)
        other = action[self._other].strip()

        def compare() -> Record:
            panel.services.assets(other)  # A first download shows its progress only here.
            text = self._tokens(action, draft).text
            sides = [panel.tokenizer(model) for model in (draft.model, other)]
            return panel.run(action, "The diff", diff, text, *sides)

        yield action.begin()
        difference = yield from action.load(compare, other)
        code = self._script(action, draft, f"wb.diff(tokens.text, model, {other!r})")
        caption = self._caption(action, "Two tokenizers", code, "Another tokenizer")
        yield self._report.show(action, difference, caption)

    def _score(self, action: Action) -> Iterator[Updates]:
        """Show the model's loss on the request's answers, or on the tab's own text or ids."""
        panel = self._panel
        draft = panel.draft(action)
        against = action[self._against].strip() or None
        is_request = action[self._source] == _REQUEST
        yield action.begin()
        if is_request:
            row = as_row(draft.request, "The request")
        else:
            tokens = yield from action.load(lambda: self._tokens(action, draft), draft.model)
            row = {"input_ids": tokens.ids}
            if tokens.mask_method:
                row["assistant_masks"] = tokens.assistant_mask
        scores = yield from action.wait_for(
            lambda: scorer_for(panel, draft, against, action.task.cancel).scores(row),
            scoring_progress,
        )
        given = "request" if is_request else repr(row)
        options = {"against": against, "protocol": draft.protocol}
        line = call("wb.score", given, "model", "template=template", **options)
        caption = Caption(
            title="Scores",
            script=panel.script(draft, line, with_request=is_request, needs_template=is_request),
            button=f'"{_SCORE}"',
            made_from=self._report.made_from(action, [*self._fields, self._against]),
        )
        yield self._report.show(action, scores, caption)

    def _compare_mask(self, action: Action) -> Updates:
        draft = self._panel.draft(action)
        labels = read_pasted(action[self._labels], "The mask")
        findings = self._tokens(action, draft).compare_mask(labels)
        code = self._script(action, draft, f"tokens.compare_mask({labels!r})")
        caption = self._caption(action, "Your mask against this one", code, "Your mask or labels")
        return self._report.show(action, Report(findings), caption)
