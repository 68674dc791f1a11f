"""The views, mounted by anywidget."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import anywidget
import traitlets

from workbench.core.errors import WorkbenchError
from workbench.core.record import Record
from workbench.core.text import suggestion
from workbench.parsing.recorder import Parse
from workbench.profiling.report import Profile
from workbench.templates.render import Prompt
from workbench.tokens.tokenize import Tokens
from workbench.tracing.trace import Trace
from workbench.views.assets import script, stylesheet
from workbench.views.payloads import custom_payload, payload, view_data

_KEYS = ("path", "line", "offset", "token", "step", "generated", "output_offset", "by")


class RecordWidget(anywidget.AnyWidget):  # type: ignore[misc]
    """Assign to `record` to show another. `selection` may have path, line, offset, token, step and generated."""

    _esm = script()
    _css = stylesheet()
    _shows: ClassVar[type[Record]]
    _stage: ClassVar[str | None] = None  # Where a trace holds such a record.
    _tokens: Tokens | None = None  # A prompt's view needs them to place a selected token.

    payload = traitlets.Unicode().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)
    record = traitlets.Any()

    def __init__(self, record: Record, **traits: Any) -> None:
        # A view has no width of its own, so in an HBox it would collapse.
        traits.setdefault("layout", {"width": "100%", "min_width": "0", "padding": "4px"})
        super().__init__(**traits)
        self.record = record

    @traitlets.validate("record")
    def _own_part(self, proposal: Any) -> Record:
        record = proposal.value
        if isinstance(record, Trace) and self._stage:
            self._tokens = record.tokens
            if (record := getattr(record, self._stage)) is None:
                raise WorkbenchError(
                    f"This trace stopped before its {self._stage}, so there is nothing to show."
                )
        if not isinstance(record, self._shows):
            raise WorkbenchError(
                f"{type(self).__name__} shows a {self._shows.__name__}, not {type(record).__name__}."
            )
        return record

    @traitlets.observe("selection")
    def _check_keys(self, change: Any) -> None:
        for key in change.new.keys() - set(_KEYS):
            warnings.warn(
                f"No view reads {key!r} in a selection. {suggestion(str(key), _KEYS)}", stacklevel=1
            )

    @traitlets.observe("record")
    def _show(self, change: Any = None) -> None:
        record, tokens = self.record, self._tokens
        if isinstance(record, Prompt) and tokens is not None and tokens.text == record.text:
            self.payload = custom_payload(
                "Prompt", view_data(record), starts=[start for start, _ in tokens.offsets]
            )
        else:
            self.payload = payload(record)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """With the record's own display, for exports and viewers that have no kernel."""
        data, metadata = super()._repr_mimebundle_(**options)
        return {**data, "text/html": self.record._repr_html_()}, metadata

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.record!r})"


class TraceWidget(RecordWidget):
    _shows = Trace


class TemplateWidget(RecordWidget):
    _shows, _stage = Prompt, "prompt"


class TokenWidget(RecordWidget):
    _shows, _stage = Tokens, "tokens"


class ParserWidget(RecordWidget):
    _shows, _stage = Parse, "parse"


class ProfileWidget(RecordWidget):
    _shows = Profile


def link(first: RecordWidget | Sequence[RecordWidget], *others: RecordWidget) -> list[Any]:
    """Make widgets share their selection. Each link that is returned has `unlink()`."""
    widgets = [*(first if isinstance(first, Sequence) else [first]), *others]
    records = [getattr(widget, "record", None) for widget in widgets]
    tokens = [
        each for record in records if isinstance(each := getattr(record, "tokens", record), Tokens)
    ]
    for widget in widgets:
        if tokens and isinstance(widget, TemplateWidget):
            widget._tokens = tokens[0]
            widget._show()
    return [
        traitlets.link((widgets[0], "selection"), (other, "selection")) for other in widgets[1:]
    ]
