"""The views as notebook widgets, mounted by anywidget."""

import warnings
from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol

import anywidget
import traitlets

from workbench.core.errors import WorkbenchError
from workbench.core.record import Record
from workbench.core.text import suggestion
from workbench.parsing.formats.find import FoundFormat
from workbench.parsing.formats.sample import sample_output
from workbench.parsing.parse import parse
from workbench.parsing.recorder import Parse
from workbench.profiling.report import Profile
from workbench.templates.render import Prompt
from workbench.tokens.tokenize import Tokens
from workbench.tracing.trace import Trace
from workbench.views.assets import script, stylesheet
from workbench.views.payloads import custom_payload, payload, token_starts, view_data

_PROMPT_KEYS = ("path", "line", "columns", "offset", "token", "tokens")
_SELECTION_KEYS = (*_PROMPT_KEYS, "step", "generated", "output_offset", "by")


class _Proposal(Protocol):
    """What traitlets hands to a validator."""

    value: object


class RecordWidget(anywidget.AnyWidget):  # type: ignore[misc]
    """A widget that shows one record. Assign to `record` to show another.

    `selection` is a dict that may have path, line, offset, token, step and generated.
    """

    _esm = script()
    _css = stylesheet()

    _record_type: ClassVar[type[Record]]
    _trace_field: ClassVar[str | None] = None
    """The field in which a trace holds such a record."""
    _tokens: Tokens | None = None
    """What a prompt's view needs to place a selected token."""

    payload = traitlets.Unicode().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)
    record = traitlets.Any()

    def __init__(self, record: Record, **traits: object) -> None:
        # A view has no width of its own, so in an HBox it would collapse.
        traits.setdefault("layout", {"width": "100%", "min_width": "0", "padding": "4px"})
        super().__init__(**traits)
        self.record = record

    @traitlets.validate("record")
    def _record_to_show(self, proposal: _Proposal) -> Record:
        """The assigned record, or this widget's part of it."""
        record = self._shown_part(proposal.value)
        if not isinstance(record, self._record_type):
            raise WorkbenchError(
                f"{type(self).__name__} shows a {self._record_type.view}, "
                f"not {type(record).__name__}."
            )
        return record

    def _shown_part(self, record: object) -> object:
        if not isinstance(record, Trace) or not self._trace_field:
            return record
        self._tokens = record.tokens
        part = getattr(record, self._trace_field)
        if part is None:
            raise WorkbenchError(
                f"This trace stopped before its {self._trace_field}, so there is nothing to show."
            )
        return part

    @traitlets.observe("selection")
    def _warn_of_unknown_keys(self, _change: object) -> None:
        for key in self.selection:
            if key not in _SELECTION_KEYS:
                hint = suggestion(str(key), _SELECTION_KEYS)
                warnings.warn(f"No view reads {key!r} in a selection. {hint}", stacklevel=1)

    @traitlets.observe("record")
    def _update_payload(self, _change: object = None) -> None:
        record = self.record
        tokens = self._tokens
        if isinstance(record, Prompt) and tokens is not None and tokens.text == record.text:
            starts = token_starts(tokens)
            self.payload = custom_payload(record.view, view_data(record), starts=starts)
        else:
            self.payload = payload(record)

    def _repr_mimebundle_(self, **options: object) -> tuple[Mapping[str, object], object]:
        """The widget, and the record's own display for exports and viewers with no kernel."""
        data, metadata = super()._repr_mimebundle_(**options)
        return {**data, "text/html": self.record._repr_html_()}, metadata

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.record!r})"


class TraceWidget(RecordWidget):
    """Every stage of a trace, with one selection among them.

    >>> import workbench as wb
    >>> from workbench.widgets import TraceWidget
    >>> messages = [{"role": "user", "content": "Name a harbour."}]
    >>> trace = wb.trace(messages, "HuggingFaceTB/SmolLM2-135M-Instruct", generate=False)
    >>> TraceWidget(trace, selection={"path": "messages[0].content"})
    TraceWidget(Trace('HuggingFaceTB/SmolLM2-135M-Instruct', finish_reason=None, 0 findings))
    """

    _record_type = Trace


class TemplateWidget(RecordWidget):
    """A template beside the prompt that it wrote. It takes a prompt, or a trace.

    >>> import workbench as wb
    >>> from workbench.widgets import TemplateWidget
    >>> prompt = wb.render([{"role": "user", "content": "Hi"}], "User: {{ messages[0].content }}")
    >>> TemplateWidget(prompt, selection={"line": 1})
    TemplateWidget(Prompt(8 characters, 2 spans))
    """

    _record_type = Prompt
    _trace_field = "prompt"


class TokenWidget(RecordWidget):
    """Tokens, with their origins and the assistant mask. It takes tokens, or a trace.

    >>> import workbench as wb
    >>> from workbench.widgets import TokenWidget
    >>> widget = TokenWidget(wb.tokenize("High tide", "HuggingFaceTB/SmolLM2-135M-Instruct"))
    >>> widget.selection = {"token": 1}  # A click on the second token sets this too.
    >>> widget.record.pieces[widget.selection["token"]]
    ' tide'
    """

    _record_type = Tokens
    _trace_field = "tokens"


class ParserWidget(RecordWidget):
    """A parse to step through, chunk by chunk. It takes a parse, a trace, or a found format.

    Of what `wb.find_format` gives, it shows the parse of the sample.

    >>> import workbench as wb
    >>> from workbench.widgets import ParserWidget
    >>> parse = wb.parse(["<think>Hm.</th", "ink>Six."], "think")
    >>> widget = ParserWidget(parse, selection={"step": 0})
    >>> widget.record.steps[widget.selection["step"]].held
    '</th'
    """

    _record_type = Parse
    _trace_field = "parse"

    def _shown_part(self, record: object) -> object:
        if isinstance(record, FoundFormat):
            chunks, thinking = sample_output(record)
            return parse(chunks, record, thinking=thinking)
        return super()._shown_part(record)


class ProfileWidget(RecordWidget):
    """A profile's timings, and what they went on.

    >>> import workbench as wb
    >>> from workbench.widgets import ProfileWidget
    >>> request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    >>> profile = wb.profile(request, "HuggingFaceTB/SmolLM2-135M-Instruct", runs=2, warmup=0)
    >>> ProfileWidget(profile).record.runs
    2
    """

    _record_type = Profile


def link(
    first: RecordWidget | Sequence[RecordWidget], *others: RecordWidget
) -> list[traitlets.link]:
    """Make widgets share their selection, and return the links. Each has `unlink()`.

    >>> import workbench as wb
    >>> from workbench.widgets import TemplateWidget, TokenWidget, link
    >>> messages = [{"role": "user", "content": "Name a harbour."}]
    >>> trace = wb.trace(messages, "HuggingFaceTB/SmolLM2-135M-Instruct", generate=False)
    >>> template = TemplateWidget(trace)
    >>> tokens = TokenWidget(trace)
    >>> links = link(template, tokens)
    >>> tokens.selection = {"token": 3}
    >>> template.selection
    {'token': 3}

    The widgets may also be given as one list.
    """
    if not isinstance(first, Sequence):
        first = [first]
    widgets = [*first, *others]
    tokens = _first_tokens(widgets)
    for widget in widgets:
        if tokens is not None and isinstance(widget, TemplateWidget):
            widget._tokens = tokens
            widget._update_payload()
    return [
        traitlets.link((widgets[0], "selection"), (other, "selection")) for other in widgets[1:]
    ]


def _first_tokens(widgets: Sequence[RecordWidget]) -> Tokens | None:
    """The first tokens that any of the widgets shows, alone or in a trace."""
    for widget in widgets:
        record = getattr(widget, "record", None)  # Any widget with a `selection` can be linked.
        if isinstance(record, Trace):
            record = record.tokens
        if isinstance(record, Tokens):
            return record
    return None
