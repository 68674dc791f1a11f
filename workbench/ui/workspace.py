"""A workspace as a file, and the results that it holds. No key is written into either."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

from workbench.agents.report import Log
from workbench.auditing.report import Audit
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Report
from workbench.core.record import Record, Stored
from workbench.core.secrets import Blanker, blank_url, secrets_in, secrets_in_url
from workbench.core.urls import is_server_url
from workbench.core.values import Json
from workbench.parsing.formats.find import FoundFormat
from workbench.parsing.formats.lint import Lint
from workbench.parsing.recorder import Parse
from workbench.parsing.replay.check import ReplayCheck
from workbench.parsing.replay.compare import ParserComparison
from workbench.probing.report import Checkup
from workbench.profiling.report import Profile, ProfileComparison
from workbench.profiling.sweep import Sweep
from workbench.protocol.logs.entry import LogEntry, LogPlace
from workbench.protocol.logs.shapes import items_of
from workbench.protocol.pasted import command_above
from workbench.scoring.ranking import Ranking
from workbench.scoring.scores import Scores
from workbench.server.actions import UnreadableRow
from workbench.server.key_scan import keys_in_text
from workbench.server.keys import Keys, decoded_if_small
from workbench.templates.repair.fix import Fix
from workbench.tokens.diff import Diff
from workbench.tokens.prefix import PrefixComparison
from workbench.tracing.keyless import without_keys
from workbench.tracing.trace import Trace
from workbench.ui.store import Inputs

_RECORD_TYPES: tuple[type[Record], ...] = (
    Audit,
    Checkup,
    Diff,
    Fix,
    FoundFormat,
    Lint,
    Log,
    Parse,
    ParserComparison,
    PrefixComparison,
    Profile,
    ProfileComparison,
    Ranking,
    ReplayCheck,
    Report,
    Scores,
    Sweep,
    Trace,
    UnreadableRow,
)
_URL_FIELDS = ("model", "diff_left_location", "diff_right_location")
_TYPES_BY_VIEW = {record_type.view: record_type for record_type in _RECORD_TYPES}


@dataclass(frozen=True, kw_only=True)
class Caption:
    """What the page shows around a record, and what it needs to tell that it is out of date."""

    title: str | None = None
    """With a title, the view can be closed."""
    notice: str | None = None
    script: str = ""
    button: str = ""
    """The label of the button that makes the record again."""
    made_from: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each input on which the record depends."""
    details: dict[str, str] = field(default_factory=dict)
    """What else the record's tab needs to know of it."""


@dataclass(frozen=True)
class SavedResult(Stored):
    """A record of any kind that a tab shows, as JSON values, with its caption."""

    view = "SavedResult"
    kind = "result"
    version = 1

    record_view: str
    record: Json
    caption: Caption

    @classmethod
    def of(cls, record: Record, caption: Caption, keys: Collection[str]) -> Self:
        """The result, with these keys blanked."""
        if isinstance(record, Trace):
            data = json.loads(without_keys(record, keys).saved_json())
        elif keys:
            data = Blanker(keys).json(record.to_dict(), keep_length=True)
        else:
            data = record.to_dict()
        script = Blanker(keys).text(caption.script)
        return cls(record.view, data, replace(caption, script=script))

    def opened(self) -> Record:
        """The record itself."""
        record_type = _TYPES_BY_VIEW.get(self.record_view)
        if record_type is None:
            raise WorkbenchError("This result is of a later release. Upgrade chat-workbench.")
        if issubclass(record_type, Stored):
            return record_type.from_saved(self.record, "The result")
        try:
            return record_type.from_dict(self.record)
        except ValueError as error:
            raise WorkbenchError("This result is damaged. Make it again.") from error


@dataclass(frozen=True)
class Workspace(Stored):
    """All of a page's work in one file: its inputs and its results, each by its name."""

    view = "Workspace"
    kind = "workspace"
    version = 1

    inputs: Inputs
    results: dict[str, SavedResult]


def keys_in_inputs(inputs: Inputs) -> set[str]:
    """The keys in the request, which may be a curl command or broken JSON, and in the URL."""
    text = str(inputs.get("request") or "")
    decoded = decoded_if_small(text)
    keys = keys_in_text(text) if decoded is None else secrets_in(decoded)
    for item in items_of(decoded, LogPlace("")) or ():  # A HAR has its headers as names and values.
        keys |= item.keys if isinstance(item, LogEntry) else set()
    for name in ("parser_output", "parser_served"):  # A capture may stand under its command.
        keys |= keys_in_text(command_above(str(inputs.get(name) or "")))
    return keys.union(*(secrets_in_url(url) for url in _urls_in(inputs).values()))


def _urls_in(inputs: Inputs) -> dict[str, str]:
    """The servers' URLs, by their fields' names."""
    return {
        name: str(value)
        for name, value in inputs.items()
        if value and (name == "profile_url" or (name in _URL_FIELDS and is_server_url(value)))
    }


def inputs_without_keys(inputs: Inputs, operator_keys: Collection[str]) -> Inputs:
    """The inputs with their own keys, and the operator's, blanked as the history blanks them."""
    keys = Keys(operator_keys, keys_in_inputs(inputs))
    blanked = dict(inputs)
    for name, value in inputs.items():
        if isinstance(value, str):
            blanked[name] = keys.text(value)
    return blanked | {name: blank_url(url) for name, url in _urls_in(blanked).items()}
