"""`workbench check`: compare the prompts, ids and findings of many cases with a snapshot."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from workbench.checking import report
from workbench.checking.cases import Case, case_files, read_cases
from workbench.checking.observe import Observation, from_model, from_server, from_template
from workbench.checking.snapshot import Snapshot, Source
from workbench.cli.connection import options_of
from workbench.cli.output import emit
from workbench.cli.overwrites import protect
from workbench.core.errors import WorkbenchError
from workbench.core.files import read_text
from workbench.core.finding import worst_first
from workbench.core.progress import progress_bar
from workbench.generation.model_cache import load_assets
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.options import ConnectionOptions
from workbench.generation.remote.server import RemoteServer
from workbench.templates.template import Template


def run(arguments: Namespace) -> int:
    source = _source(arguments)
    files = case_files(arguments.cases, arguments.snapshot)
    protect(arguments, files, "one of the cases")
    is_folder = files != [arguments.cases]
    cases = read_cases(files, arguments.protocol, is_folder=is_folder)
    old = _stored(arguments.snapshot, may_be_missing=arguments.update)

    observations: list[Observation] = []
    with _observer(arguments) as observe, progress_bar("Checking", unit="case") as progress:
        for case in cases:
            observations.append(observe(case))
            progress(len(observations), len(cases))

    checked = report.compare(old, observations, source)
    if arguments.update:
        new = report.updated(old, observations, checked, source)
        if new != old:
            new.save(arguments.snapshot)
        findings = report.unchecked(None, observations, source)
    else:
        advice = report.how_to_accept(old, observations, source)
        findings = report.failures(checked, advice) + report.unchecked(old, observations, source)
    if arguments.strict:
        findings += report.findings_of_cases(checked)
    result = report.SnapshotCheck(
        arguments.snapshot, source, checked, arguments.update, worst_first(findings)
    )
    return emit(result, arguments, is_strict=arguments.strict)


def _source(arguments: Namespace) -> Source:
    is_local = arguments.model or arguments.template
    if arguments.url and is_local:
        raise WorkbenchError(
            "--url checks the server's own prompts. Leave out --model and --template. A case "
            'names the served model in its "model".'
        )
    if arguments.url:
        return "server"
    if not is_local:
        raise WorkbenchError("Give --model, --template or --url.")
    return "model" if arguments.model else "template"


def _stored(name: str, *, may_be_missing: bool) -> Snapshot | None:
    """The snapshot. `--update` may replace a damaged one, but never a file of another kind."""
    if name == "-":
        raise WorkbenchError("--snapshot needs a file's name.")
    path = Path(name).expanduser()
    text = read_text(path) if path.is_file() else ""
    if not text.strip():
        if may_be_missing:
            return None
        raise WorkbenchError(f"There is no snapshot in {name} yet. Write it with --update.")
    try:
        return Snapshot.load(path)
    except WorkbenchError as error:
        is_ours = f'"kind": "{Snapshot.kind}"' in text
        if not is_ours:
            raise WorkbenchError(f"{name} is no snapshot. Choose another name.") from error
        if f'"schema_version": {Snapshot.version},' not in text:
            raise
        if not may_be_missing:
            reason = str(error).removesuffix(" Save it again.")
            raise WorkbenchError(f"{reason} --update writes it anew.") from error
    return None


@contextmanager
def _observer(arguments: Namespace) -> Iterator[Callable[[Case], Observation]]:
    options = ConnectionOptions.of(**options_of(arguments))
    if arguments.url:
        with Connection(arguments.url, options) as connection:
            yield partial(from_server, server=RemoteServer(connection))
        return
    options.refuse_without_server()
    trust = arguments.trust_remote_code
    if arguments.model:
        assets = load_assets(arguments.model, trust_remote_code=trust)
        template = assets.template(arguments.template)
        yield partial(from_model, assets=assets, template=template, protocol=arguments.protocol)
    else:
        template = Template.load(arguments.template, trust_remote_code=trust)
        yield partial(from_template, template=template, protocol=arguments.protocol)
