"""What a redaction masked: kinds, counts and places, and never a value."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.core.finding import Finding, merge_findings
from workbench.core.text import count, listing
from workbench.redacting.masker import SecretMasker

_CODE = "redacted"
_LISTED_PLACES = 50
_SENT_FIELD = re.compile(r"(?:conversion\.original|request)\.(.+)")


@dataclass(frozen=True)
class MaskedKind:
    """The secrets of one kind: how many differ, how often they stood, and in which fields."""

    kind: str
    secrets: int
    masks: int
    places: list[str]


def masked_kinds(
    masker: SecretMasker, places: list[tuple[str, str]], earlier: Iterable[MaskedKind]
) -> list[MaskedKind]:
    """A row for each kind among `places`, added to the rows of an earlier redaction."""
    secrets = Counter(masker.kinds.values())
    rows = {row.kind: row for row in earlier}
    for kind, masks in Counter(kind for kind, _ in places).items():
        before = rows.get(kind, MaskedKind(kind, 0, 0, []))
        paths = dict.fromkeys([*before.places, *(path for each, path in places if each == kind)])
        total = before.secrets + max(secrets[kind], 1)
        rows[kind] = MaskedKind(kind, total, before.masks + masks, list(paths)[:_LISTED_PLACES])
    return list(rows.values())


def with_report(
    findings: list[Finding], rows: list[MaskedKind], masker: SecretMasker, unchecked: list[str]
) -> list[Finding]:
    """The findings, and those that tell of a redaction. `unchecked` is what it can't look into."""
    notes = [_finding_of(row) for row in rows]
    if not rows:
        notes.append(_note(summary(rows), "nothing"))
    for kind in masker.detector.own_kinds:
        if kind not in masker.kinds.values():
            notes.append(_note(f"Your {kind} matched nothing. Check it.", f"idle {kind}"))
    notes += [_note(message, f"unchecked {number}") for number, message in enumerate(unchecked)]
    others = [finding for finding in findings if finding.code != _CODE]
    return type(findings)([*others, *merge_findings(notes)])


def summary(rows: list[MaskedKind]) -> str:
    """What was masked, in one sentence."""
    if not rows:
        return "Nothing was masked: no key, token, password or e-mail address was found."
    kinds = [f"{count(row.secrets, 'value')} as {row.kind}" for row in rows]
    return f"Masked {listing(kinds, 8)}."


def _finding_of(row: MaskedKind) -> Finding:
    message = (
        f"Masked as {row.kind}: {count(row.secrets, 'value')}, {count(row.masks, 'time')}, "
        f"in {listing(row.places, 6)}."
    )
    sent = sorted(filter(_SENT_FIELD.fullmatch, row.places), key=lambda path: path[0] == "r")
    path = _SENT_FIELD.sub(r"\1", sent[0]) if sent else None
    return _note(message, row.kind, path)


def _note(message: str, subject: str, path: str | None = None) -> Finding:
    return Finding(_CODE, "info", message, "request", path=path, subject=subject)
