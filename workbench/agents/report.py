"""The record of a log: its steps, its conversations, and what its breaks cost."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Literal

from workbench.agents.prices import Prices
from workbench.core.codes import Blame
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.record import UNLESS_EMPTY, Record
from workbench.core.text import count
from workbench.redacting.detect import Patterns
from workbench.redacting.masker import SecretMasker
from workbench.redacting.report import MaskedKind

if TYPE_CHECKING:
    from pandas import DataFrame

PartKind = Literal["system", "tools", "user", "assistant", "results", "template"]

_NESTED_FIELDS = ("prefix_break", "context", "part_runs", "findings")


@dataclass(frozen=True, kw_only=True)
class PrefixBreak:
    """Where a step's prompt departs from what its conversation had cached.

    `path` is the field, in the request as it was sent. `kind` names the client's change, such as
    "timestamp", or is "template". `before` and `after` are excerpts of the field, or for a
    template of the prompt, and `line` is then the template's. `lost_tokens` were computed a second
    time. `other_paths` have changed too, and may break the prefix once this is mended.
    """

    path: str
    kind: str
    blame: Blame | None
    before: str
    after: str
    line: int | None
    lost_tokens: int | None
    lost_chars: int
    other_paths: list[str]


@dataclass(frozen=True, kw_only=True)
class BreakCause:
    """The breaks that have one cause, and what they cost over the run. `first` is the earliest."""

    first: PrefixBreak
    steps: list[int]
    lost_tokens: int | None
    lost_chars: int
    cost: float | None
    advice: str


@dataclass(frozen=True, kw_only=True)
class ContextPart:
    """A message, a tool's schema, or all of the template's own text, in one prompt."""

    kind: PartKind
    path: str | None
    label: str
    tokens: int | None
    chars: int
    note: str | None = None
    """Why it may be wasted."""


@dataclass(frozen=True, kw_only=True)
class ToolUse:
    """A tool's schema in the last prompt that lists it, its total over the run, and its calls."""

    name: str
    tokens: int | None
    chars: int
    run_tokens: int | None
    calls: int


@dataclass(frozen=True, kw_only=True)
class LogStep:
    """One request, and its answer if the log has it. What is not known is None.

    `previous` is the step that it continues, repeats or branches from. `reusable_tokens` is what a
    prefix cache could reuse, and `cached_tokens` what the server says that it did. `findings` has
    only what is new in its conversation. `context` has the size of each kind of part, in the log's
    `unit`, and `part_runs` the ranges of the log's `parts` that make up its prompt.
    """

    index: int
    conversation: int
    previous: int | None
    is_retry: bool
    place: str
    protocol: str
    model: str | None
    prompt_tokens: int | None = None
    reusable_tokens: int | None = None
    cached_tokens: int | None = None
    server_prompt_tokens: int | None = None
    output_tokens: int | None = None
    prompt_chars: int | None = None
    reusable_chars: int | None = None
    started_at: float | None = None
    """In seconds since 1970."""
    first_token_ms: float | None = None
    duration_ms: float | None = None
    output: str | None = None
    """The beginning of the answer's text."""
    calls: list[str] = field(default_factory=list)
    finish_reason: str | None = None
    is_failed: bool = False
    cost: float | None = None
    break_path: str | None = None
    """The field at which the prefix broke, or None while it holds."""
    prefix_break: PrefixBreak | None = None
    context: dict[PartKind, int] = field(default_factory=dict)
    part_runs: list[tuple[int, int]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class LoggedConversation:
    """The indexes of one agent's steps. `title` is the beginning of its first user message."""

    title: str
    steps: list[int]
    branched_from: int | None


@dataclass(frozen=True, repr=False, kw_only=True)
class Log(Record):
    """The requests of a log, as steps of conversations. `wb.trace_log` makes one.

    With a `model`, counts are its tokenizer's. Without one, the requests' text was compared, and
    counts are the server's or estimated from them. If the server gave none either, `unit` is
    "characters". `breaks` has the costliest cause first. `parts` holds each distinct part once.
    """

    view = "Log"

    source: str
    model: str | None
    unit: Literal["tokens", "characters"]
    steps: list[LogStep]
    conversations: list[LoggedConversation]
    breaks: list[BreakCause]
    tools: list[ToolUse]
    tool_tokens: dict[str, int]
    """The tokens of each tool's schema in one prompt."""
    parts: list[ContextPart]
    prices: Prices | None
    cost: float | None
    findings: list[Finding]
    masked: Annotated[list[MaskedKind], UNLESS_EMPTY] = field(default_factory=list)
    """What `redacted` has masked."""

    def redacted(self, patterns: Patterns = ()) -> "Log":
        """A copy to share, with secrets masked as `Trace.redacted` does. No count changes."""
        from workbench.agents.redaction import redact_log

        return redact_log(self, SecretMasker(patterns))

    def __getstate__(self) -> dict[str, object]:
        """The fields, and the texts that `redacted` needs, which a worker hands back this way."""
        return {**super().__getstate__(), "_whole_texts": vars(self).get("_whole_texts")}

    def breakdown(self, step: int = -1) -> list[ContextPart]:
        """The parts of one step's prompt, in its order. By default, the last step's."""
        if not -len(self.steps) <= step < len(self.steps):
            raise WorkbenchError(
                f"There is no step {step}. The steps run from 0 to {len(self.steps) - 1}."
            )
        return [part for start, end in self.steps[step].part_runs for part in self.parts[start:end]]

    def to_dataframe(self) -> "DataFrame":
        """A table with one row for each step."""
        import pandas as pd

        names = [column.name for column in fields(LogStep) if column.name not in _NESTED_FIELDS]
        rows = []
        for step in self.steps:
            row = {name: getattr(step, name) for name in names}
            row["break_blame"] = step.prefix_break and step.prefix_break.blame
            row["lost_tokens"] = step.prefix_break and step.prefix_break.lost_tokens
            row["findings"] = [finding.code for finding in step.findings]
            rows.append(row)
        table = pd.DataFrame(rows).set_index("index").rename_axis("step")
        counts = [name for name in rows[0] if name.endswith(("_tokens", "_chars", "previous"))]
        return table.astype(dict.fromkeys(counts, "Int64"))

    def __repr__(self) -> str:
        breaks = sum(len(cause.steps) for cause in self.breaks)
        sizes = (
            count(len(self.steps), "step"),
            count(len(self.conversations), "conversation"),
            count(breaks, "break"),
        )
        return f"Log({', '.join(sizes)})"
