"""The views, mounted by anywidget."""

from typing import Any, ClassVar

import anywidget
import traitlets

from workbench.core.errors import WorkbenchError
from workbench.core.record import Record
from workbench.parsing.record import Parse
from workbench.profiling.record import Profile
from workbench.templates.prompt import Prompt
from workbench.tokens.record import Tokens
from workbench.tracing.record import Trace
from workbench.views.assets import script, stylesheet
from workbench.views.payloads import payload


class RecordWidget(anywidget.AnyWidget):  # type: ignore[misc]
    """Assign to `record` to show another. `selection` is a dict with any of path, line, offset, token and step."""

    _esm = script()
    _css = stylesheet()
    _shows: ClassVar[type[Record]]
    _stage: ClassVar[str | None] = None  # Where a trace holds such a record.

    payload = traitlets.Unicode().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)
    record = traitlets.Any()

    def __init__(self, record: Record, **traits: Any) -> None:
        super().__init__(**traits)
        self.record = record

    @traitlets.validate("record")
    def _own_part(self, proposal: Any) -> Record:
        record = proposal.value
        record = getattr(record, self._stage) if isinstance(record, Trace) and self._stage else record
        if not isinstance(record, self._shows):
            raise WorkbenchError(f"{type(self).__name__} shows a {self._shows.__name__}, not {type(record).__name__}.")
        return record

    @traitlets.observe("record")
    def _show(self, change: Any) -> None:
        self.payload = payload(change.new)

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


def link(first: RecordWidget, *others: RecordWidget) -> list[Any]:
    """Make widgets share their selection. Each link that is returned has `unlink()`."""
    return [traitlets.link((first, "selection"), (other, "selection")) for other in others]
