"""The stored record of what each case gave. It is laid out for people who review its changes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import StringConstraints

from workbench.core.finding import Finding
from workbench.core.record import UNLESS_EMPTY, Stored, encodable_json
from workbench.core.text import escape_json_controls

Source = Literal["template", "model", "server"]
IdRow = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,12}( [0-9]{1,12})*$")]

# A row ends after a multiple of this. So a new token changes one row, and shifts no others.
_ROW_END_DIVISOR = 16
_MOST_IDS_IN_ROW = 32


@dataclass(frozen=True, kw_only=True)
class CaseSnapshot:
    """What one case gave. What its source could not tell is None."""

    name: str
    prompt: list[str] | None = None
    """Its lines, each with its newline."""
    ids: list[IdRow] | None = None
    prompt_tokens: Annotated[int | None, UNLESS_EMPTY] = None
    """The count of a server that tells neither its prompt nor its ids, or not as many ids."""
    findings: list[str]
    """Each without its wording and its template line, which change when nothing else does."""

    @property
    def text(self) -> str | None:
        return None if self.prompt is None else "".join(self.prompt)

    @property
    def token_ids(self) -> list[int] | None:
        if self.ids is None:
            return None
        return [int(word) for row in self.ids for word in row.split()]

    @property
    def token_count(self) -> int | None:
        """How many tokens the model gets."""
        if self.prompt_tokens is None and self.token_ids is not None:
            return len(self.token_ids)
        return self.prompt_tokens

    @property
    def is_only_counted(self) -> bool:
        return self.prompt_tokens is not None and self.ids is None

    @property
    def unlisted_tokens(self) -> int:
        """How many more tokens the server counts than it lists. It is below 0 for fewer."""
        if self.prompt_tokens is None or self.token_ids is None:
            return 0
        return self.prompt_tokens - len(self.token_ids)


@dataclass(frozen=True, kw_only=True)
class Snapshot(Stored):
    """Every case. It holds no date, path or address of its own, so it is the same everywhere."""

    view = "Snapshot"
    kind = "snapshot"
    version = 1

    source: Source
    cases: list[CaseSnapshot]

    def saved_json(self) -> str:
        """JSON with a line for each line of a prompt, and invisible characters as escapes."""
        lines = self.to_json(indent=2).replace("{\n  ", "{", 1)
        return escape_json_controls(lines)


def as_lines(text: str) -> list[str]:
    """A prompt as it is stored. Half of a character becomes U+FFFD, as it does in any file."""
    *lines, last = json.loads(encodable_json(text)).split("\n")
    return [line + "\n" for line in lines] + ([last] if last else [])


def as_rows(ids: Sequence[int]) -> list[str]:
    """Ids as they are stored.

    >>> as_rows([5, 32, 7, 9])
    ['5 32', '7 9']
    """
    rows: list[list[str]] = [[]]
    for token_id in ids:
        rows[-1].append(str(token_id))
        if token_id % _ROW_END_DIVISOR == 0 or len(rows[-1]) == _MOST_IDS_IN_ROW:
            rows.append([])
    return [" ".join(row) for row in rows if row]


def finding_line(finding: Finding) -> str:
    """A finding as it is stored."""
    return " ".join(filter(None, (finding.severity, finding.code, finding.path)))


def finding_lines(findings: Iterable[Finding]) -> list[str]:
    return sorted(map(finding_line, findings))
