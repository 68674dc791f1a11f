"""`doctor`: run the probes on a server, and say what to change."""

import threading
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace

from workbench.core.files import PathLike
from workbench.core.finding import Finding, merge_findings
from workbench.core.progress import ProgressReport, progress_bar
from workbench.core.validation import require_count
from workbench.generation.assets import ModelAssets
from workbench.generation.model_cache import load_assets
from workbench.generation.remote.connection import CHAT_ROUTE, ServerFailure
from workbench.generation.remote.options import ConnectionOptions
from workbench.probing.advice import change_for
from workbench.probing.catalogue import Probe, chosen_probes
from workbench.probing.commands import curl_command
from workbench.probing.examination import LoggedConnection, ServerExam
from workbench.probing.report import Checkup, ProbeResult
from workbench.probing.symptoms import with_symptoms_explained
from workbench.probing.verdict import (
    EarlyVerdict,
    ProbeVerdict,
    SentRequest,
    failed,
    first_sentence,
    skipped,
)
from workbench.tracing.pipeline import ModelLike, Pipeline, setup_of

DEFAULT_BUDGET = 60_000

_NOT_RUN = skipped("The run was stopped before it.")


def doctor(
    base_url: str,
    model: ModelLike | ModelAssets | None = None,
    *,
    served_name: str | None = None,
    only: str | Iterable[str] | None = None,
    budget: int = DEFAULT_BUDGET,
    headers: Mapping[str, str] | None = None,
    ca_file: PathLike | None = None,
    timeout: float | None = None,
    progress: ProgressReport | None = None,
    cancel: threading.Event | None = None,
) -> Checkup:
    """Whether an OpenAI-compatible server is set up rightly, by a few dozen short probes.

    >>> import workbench as wb
    >>> checkup = wb.doctor("http://127.0.0.1:8080/v1", only="call,prefix-cache")  # doctest: +SKIP
    >>> [(check.name, check.status) for check in checkup.checks]  # doctest: +SKIP
    [('call', 'passed'), ('prefix-cache', 'failed')]
    >>> checkup.findings[0].code, checkup.findings[0].blame  # doctest: +SKIP
    ('no-prefix-cache', 'server')

    `model` is what it should be serving. Its template and tokenizer are the reference, and its
    weights are not loaded. Without it, the reference is the server's own template. `served_name`
    is the name to send, by default the first that the server lists.

    `only` names probes or groups of them. A probe that might take the tokens spent past `budget`
    is skipped. `progress(done, total)` counts probes. After `cancel` or Ctrl-C, the report has
    what was done so far. A server that can't be reached raises.
    """
    probes = chosen_probes(only)
    require_count("budget", budget)
    options = ConnectionOptions.of(headers, ca_file, timeout)
    with LoggedConnection(base_url, options, cancel) as connection:
        exam = ServerExam(connection, _reference(model), served_name, budget)
        version = exam.server.version
        template_name = exam.template.name if exam.template else None
        verdicts = _run(exam, probes, progress)
        is_complete = len(verdicts) == len(probes)
        verdicts += [_NOT_RUN] * (len(probes) - len(verdicts))
        verdicts = with_symptoms_explained(probes, verdicts, exam.server.engine.name)
        findings = merge_findings(*(verdict.findings for verdict in verdicts))
        return Checkup(
            url=connection.url,
            engine=exam.server.engine.name,
            version=version,
            model=exam.model,
            reference=exam.reference.name if exam.reference else template_name,
            checks=[_result(exam, *pair) for pair in zip(probes, verdicts, strict=True)],
            findings=[_without_keys(finding, exam) for finding in findings],
            changes=_changes(exam, verdicts),
            tokens=exam.spent_tokens,
            complete=is_complete,
        )


def _reference(model: ModelLike | ModelAssets | None) -> ModelAssets | None:
    if model is None:
        return None
    assets = setup_of(model).assets if isinstance(model, Pipeline) else load_assets(model)
    assets.template()  # A model that has none fails now, before any token is spent.
    return assets


def _run(
    exam: ServerExam, probes: list[Probe], progress: ProgressReport | None
) -> list[ProbeVerdict]:
    """Each probe's verdict, up to where the run is stopped."""
    verdicts: list[ProbeVerdict] = []
    with progress_bar("Probing", progress, unit="probe") as report:
        try:
            for probe in probes:
                report(len(verdicts), len(probes))
                verdict = _verdict(exam, probe)
                if exam.connection.cancel.is_set():
                    return verdicts
                verdicts.append(verdict)
        except KeyboardInterrupt:
            return verdicts
        report(len(verdicts), len(probes))
    return verdicts


def _verdict(exam: ServerExam, probe: Probe) -> ProbeVerdict:
    if exam.is_gone:  # Each further request might wait as long for nothing.
        return skipped("The server has stopped answering.")
    try:
        return probe.run(exam)
    except EarlyVerdict as early:
        return early.verdict
    except ServerFailure as error:
        exam.is_gone = True
        return failed(first_sentence(error.finding)).because([error.finding])


def _result(exam: ServerExam, probe: Probe, verdict: ProbeVerdict) -> ProbeResult:
    connection = exam.connection
    last = verdict.replies[-1] if verdict.replies else None
    sent = [SentRequest(CHAT_ROUTE, reply.body) for reply in verdict.replies]
    commands = [curl_command(connection, request) for request in [*sent, *verdict.asked_also]]
    return ProbeResult(
        name=probe.name,
        group=probe.group,
        status=verdict.status,
        reason=connection.blanked(verdict.reason),
        codes=list(dict.fromkeys(finding.code for finding in verdict.findings)),
        request=deepcopy(last.body) if last else None,
        curl="\n".join(dict.fromkeys(commands)) or None,
        raw_output=connection.blanked(last.output.text) if last and last.output else None,
    )


def _without_keys(finding: Finding, exam: ServerExam) -> Finding:
    blanked = exam.connection.blanked
    subject = finding.subject and blanked(finding.subject)
    return replace(finding, message=blanked(finding.message), subject=subject)


def _changes(exam: ServerExam, verdicts: list[ProbeVerdict]) -> list[str]:
    """One sentence for each setting, from the first probe that calls for it."""
    changes = {}
    for verdict in verdicts:
        for remedy in verdict.remedies:
            if remedy not in changes:
                spec = verdict.replies[-1].shown_format if verdict.replies else None
                changes[remedy] = change_for(remedy, exam.server.engine, exam.template, spec)
    return [change for change in changes.values() if change]
