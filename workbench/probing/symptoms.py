"""Failures that may only follow from a fault which another probe has found."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.probing.advice import Remedy
from workbench.probing.catalogue import Probe
from workbench.probing.verdict import ProbeVerdict

_READ_BY_PARSERS = ("calls", "stream-calls")
_SHAPED_BY_THE_MODEL = (*_READ_BY_PARSERS, "structure", "answer")

# By its remedy, the probes and groups that a fault can upset. The deepest fault comes first.
_UPSETS: dict[Remedy, tuple[str, ...]] = {
    "model": _SHAPED_BY_THE_MODEL,
    "template": _SHAPED_BY_THE_MODEL,
    "stop-token": _SHAPED_BY_THE_MODEL,
    "suppressed-stop": _SHAPED_BY_THE_MODEL,
    "special-tokens": _SHAPED_BY_THE_MODEL,
    "dropped-part": _READ_BY_PARSERS,
    "tool-parser": _READ_BY_PARSERS,
}


def with_symptoms_explained(
    probes: Sequence[Probe], verdicts: Sequence[ProbeVerdict], engine: str | None
) -> list[ProbeVerdict]:
    """The verdicts, where a likely symptom has the findings of its cause in place of its own.

    It still fails. A failure that names its own setting to change is no symptom.
    """
    upsets = dict(_UPSETS)
    if engine == "llama.cpp":  # Its parser also makes the grammars.
        upsets["tool-parser"] += ("structure",)
    explained = list(verdicts)
    for remedy in reversed(upsets):
        causes = (index for index, verdict in enumerate(verdicts) if remedy in verdict.remedies)
        first = next(causes, None)
        if first is None:
            continue
        for index, (probe, verdict) in enumerate(zip(probes, verdicts, strict=True)):
            if _is_unexplained(verdict) and {probe.name, probe.group} & set(upsets[remedy]):
                explained[index] = _as_symptom(verdict, probes[first], verdicts[first])
            elif remedy in ("model", "template"):
                explained[index] = _without_weak_model(explained[index])
    return explained


def _is_unexplained(verdict: ProbeVerdict) -> bool:
    return verdict.status == "failed" and set(verdict.remedies) <= {"constraint"}


def _as_symptom(verdict: ProbeVerdict, probe: Probe, cause: ProbeVerdict) -> ProbeVerdict:
    reason = f"{verdict.reason} Mend {probe.name} first, since this may follow from it."
    return replace(verdict, reason=reason, findings=cause.findings, remedies=[])


def _without_weak_model(verdict: ProbeVerdict) -> ProbeVerdict:
    """A model that gets another's template is not shown to be weak."""
    findings = [finding for finding in verdict.findings if finding.code != "weak-model"]
    return replace(verdict, findings=findings)
