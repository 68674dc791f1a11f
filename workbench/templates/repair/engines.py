"""The proof in other engines: what ran the original must run the mended template alike."""

from collections.abc import Mapping

from workbench.core.errors import RenderError
from workbench.templates.portability.in_minijinja import (
    ROUTERS,
    TGI,
    MinijinjaSetup,
    installed_version,
    render_variables,
)
from workbench.templates.repair.cases import ProofCase, TemplateTrial
from workbench.templates.repair.proof import Objection, Verdict, difference
from workbench.templates.repair.removal import without_generation_tags


def engine_names() -> list[str]:
    """The engines that `compare_engines` can run here."""
    version = installed_version()
    if version is None:
        return []
    return [f"minijinja {version}", f"minijinja {version} as {TGI.name} sets it up"]


def compare_engines(
    before: TemplateTrial, after: TemplateTrial, verdicts: Mapping[ProofCase, Verdict]
) -> None:
    """Raise an `Objection` if minijinja renders a case otherwise than it did, and should not.

    TGI deletes generation tags itself, and gets the source. The others get the serving copy.
    """
    if installed_version() is None:
        return
    served = without_generation_tags(before.source), without_generation_tags(after.source)
    for setup, (old, new) in ((ROUTERS, served), (TGI, (before.source, after.source))):
        for case in before.cases if setup is ROUTERS else before.probes:
            verdict = verdicts.get(case, "unchanged")
            if verdict == "refused" or after.outcome(case).text is None:
                continue
            was = _render(old, before, case, setup)
            if was is None:
                continue
            now = _render(new, before, case, setup)
            if now is not None and verdict != "unchanged":
                continue
            if now is not None and setup is TGI and not _agrees(was, before, case, setup):
                continue  # It rewrites the source, so its prompt was wrong already.
            # It may have come to agree with transformers, where it did not.
            if now is None or not (_is_alike(was, now, setup) or _agrees(now, after, case, setup)):
                what = difference(was, now)
                raise Objection(f"In {setup.name}, with {case.title}, the edit {what}.")


def _agrees(text: str, trial: TemplateTrial, case: ProofCase, setup: MinijinjaSetup) -> bool:
    return _is_alike(text, trial.outcome(case).text or "", setup)


def _is_alike(was: str, now: str, setup: MinijinjaSetup) -> bool:
    if setup.trims_blocks:
        return was == now
    return "".join(was.split()) == "".join(now.split())  # Stray whitespace may have been mended.


def _render(
    source: str, trial: TemplateTrial, case: ProofCase, setup: MinijinjaSetup
) -> str | None:
    _, chat = trial.bench.inputs(case)
    try:
        return render_variables(source, chat.template_variables(), setup)
    except RenderError:
        return None
