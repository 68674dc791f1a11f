"""One function for each command."""

import os
import re
from argparse import Namespace
from dataclasses import replace
from itertools import count
from typing import Any

import workbench as wb
from workbench.cli.inputs import media_policy, pipeline_of, request_of, require_writable, tools_of
from workbench.cli.output import complain, emit, exit_code, note, write_json, write_lines
from workbench.core.errors import RenderError, RenderLimitError, WorkbenchError
from workbench.core.files import parse_integers, read_text
from workbench.core.finding import Finding, merge_findings, worst_first
from workbench.core.progress import progress_bar
from workbench.core.write import write_atomically
from workbench.parsing.formats.load import load_format
from workbench.parsing.output import in_pieces, read_output
from workbench.profiling.sweep import parse_axes
from workbench.protocol.read import as_request
from workbench.templates.lint import report
from workbench.templates.render import Prompt
from workbench.templates.template import Template
from workbench.tokens.load import as_vocabulary, check_model
from workbench.tokens.models import load_text_parts
from workbench.tracing.setup import DEFAULT_MODEL
from workbench.views import terminal, terminal_parts


def trace(arguments: Namespace) -> int:
    request, spec = request_of(arguments), arguments.format and load_format(arguments.format)
    require_writable(arguments, "save", "html")
    pipeline = pipeline_of(arguments, arguments.model or as_request(request).model or DEFAULT_MODEL)
    with progress_bar("Generating", unit="delta") as progress:
        deltas = count(1)
        result = wb.trace(
            request,
            pipeline,
            format=spec,
            generate=not arguments.no_generate,
            on_delta=lambda _: progress(next(deltas), None),
        )
    if arguments.save:
        result.save(arguments.save)
    if result.failure is None or result.failure.stage == "template":
        return emit(result, arguments)
    if arguments.json or arguments.html:  # The stages before it are still worth having.
        emit(result, arguments)
    raise WorkbenchError(result.failure.message)


def _rendered(arguments: Namespace, request: Any, template: Template) -> Prompt | None:
    """A template that fails on this request is a finding. One that isn't Jinja, or never ends, is unusable."""
    template.program(tools=bool(as_request(request).tools))
    try:
        return wb.render(request, template, adapt=not arguments.no_adapt)
    except RenderLimitError:
        raise
    except RenderError as error:
        finding = Finding.from_error(error, "template")
    if arguments.json:
        write_json({"findings": [finding.to_dict()]})
    else:
        write_lines(terminal_parts.findings([finding]))
    return None


def render(arguments: Namespace) -> int:
    if not arguments.model and not arguments.template:
        raise WorkbenchError("Give --model or --template.")
    request, template = request_of(arguments), Template.load(arguments.template or arguments.model)
    require_writable(arguments, "html")
    if arguments.model and arguments.template:
        template = template.on_model(arguments.model)
    prompt = _rendered(arguments, request, template)
    if prompt is not None and arguments.spans and not arguments.json:
        rows = [
            (f"{span.line}:{span.column}", span.path, repr(prompt.text[span.start : span.end]))
            for span in prompt.spans
        ]
        write_lines([terminal_parts.table(["line", "field", "text"], rows)])
    return 1 if prompt is None else emit(prompt, arguments)


def tokens(arguments: Namespace) -> int:
    require_writable(arguments, "html")
    trust = {"trust_remote_code": arguments.trust_remote_code}
    if arguments.labels and (arguments.text or arguments.ids or arguments.prefix):
        raise WorkbenchError(
            "--labels is compared with a request's mask. Leave out --text, --ids and --prefix."
        )
    if arguments.text or arguments.ids:
        text = read_text(arguments.request)
        given = parse_integers(text, arguments.request) if arguments.ids else text
        return emit(wb.tokenize(given, arguments.model, **trust), arguments)
    request = request_of(arguments)
    template, vocabulary = load_text_parts(arguments.model, arguments.template, **trust)
    if arguments.prefix:
        return emit(wb.compare_prefix(request, vocabulary, template=template), arguments)
    if (prompt := _rendered(arguments, request, template)) is None:
        return 1
    result = wb.tokenize(
        prompt, vocabulary, sanitize_control_tokens=arguments.sanitize_control_tokens
    )
    findings = merge_findings(prompt.findings, result.findings)
    if arguments.labels:
        labels = parse_integers(read_text(arguments.labels), arguments.labels)
        findings = worst_first([*result.compare_mask(labels), *findings])
    return emit(replace(result, findings=findings), arguments)


def lint(arguments: Namespace) -> int:
    if arguments.html and arguments.templates[1:]:
        raise WorkbenchError("--html shows one template. Lint one at a time.")
    reports, is_unusable = [], False
    for location in arguments.templates:
        try:
            reports.append(report(Template.load(location)))
        except WorkbenchError as error:
            complain(str(error))
            is_unusable = True
    if arguments.html and reports:
        reports[0].to_html(arguments.html)
    if arguments.json and reports:
        found = [
            {**finding.to_dict(), "template": each.template}
            for each in reports
            for finding in each.findings
        ]
        write_json(
            {
                "findings": found,
                "capabilities": {each.template: each.to_dict()["capabilities"] for each in reports},
            }
        )
    else:
        write_lines(line for each in reports for line in terminal.describe(each))
    return 2 if is_unusable else exit_code(finding for each in reports for finding in each.findings)


def diff(arguments: Namespace) -> int:
    require_writable(arguments, "html")
    source = read_text(arguments.request) if arguments.text else request_of(arguments)
    options = {
        "model": arguments.model,
        "adapt": not arguments.no_adapt,
        "trust_remote_code": arguments.trust_remote_code,
    }
    return emit(wb.diff(source, arguments.left, arguments.right, **options), arguments)


def parse(arguments: Namespace) -> int:
    require_writable(arguments, "html", "export_test")
    spec = arguments.format and load_format(arguments.format)
    output, how_read = read_output(read_text(arguments.output), as_text=arguments.text)
    if how_read:
        note(f"{how_read} To read it as plain text, add --text.")
    tokenizer = arguments.tokenizer and as_vocabulary(
        arguments.tokenizer, trust_remote_code=arguments.trust_remote_code
    )
    options = {
        "thinking": arguments.thinking,
        "tools": tools_of(arguments.tools),
        "tokenizer": tokenizer,
    }
    peer = {"parser": arguments.parser, "python": arguments.python}
    if arguments.parser and not (arguments.check or arguments.export_test):
        return emit(wb.compare_parser(output, spec, **options, **peer), arguments)
    parsed = wb.parse(in_pieces(output, spec, arguments.thinking), spec, **options)
    if not (arguments.check or arguments.export_test):
        return emit(parsed, arguments)
    with progress_bar("Replaying") as progress:
        check = wb.check_parser(
            output, arguments.format, progress=lambda runs: progress(runs, None), **options, **peer
        )
    if arguments.export_test and check.counterexamples:
        write_atomically(arguments.export_test, check.to_pytest())
    elif arguments.export_test:
        note("The check found no difference, so no test was written.")
    return emit(
        replace(check, findings=worst_first([*check.findings, *parsed.findings])), arguments
    )


def profile(arguments: Namespace) -> int:
    require_writable(arguments, "save", "csv", "chrome_trace", "html")
    if arguments.compare:
        before, after = map(wb.Profile.load, arguments.compare)
        return emit(before.compare(after), arguments)
    if arguments.request is None or not (arguments.model or arguments.url):
        raise WorkbenchError(
            "Give a REQUEST with --model or --url, or --compare two saved profiles."
        )
    axes = parse_axes(arguments.sweep)
    if axes and (
        arguments.url or arguments.chrome_trace or arguments.operators or arguments.compile
    ):
        raise WorkbenchError(
            "--sweep goes with none of --url, --chrome-trace, --operators and --compile."
        )
    request = request_of(arguments)
    model = arguments.model if arguments.url else pipeline_of(arguments, arguments.model)
    options = axes or {
        name: getattr(arguments, name) for name in ("url", "concurrency", "operators", "compile")
    }
    run: Any = wb.sweep if axes else wb.profile
    with progress_bar("Profiling") as progress:
        result = run(
            request,
            model,
            runs=arguments.runs,
            warmup=arguments.warmup,
            progress=progress,
            **options,
        )
    if arguments.save:
        write_atomically(arguments.save, result.to_json() + "\n")
    for path, method in ((arguments.csv, "to_csv"), (arguments.chrome_trace, "to_chrome_trace")):
        if path:
            getattr(result, method)(path)
    return emit(result, arguments)


def audit(arguments: Namespace) -> int:
    require_writable(arguments, "output", "html")
    names = (
        "template",
        "max_length",
        "format",
        "thinking",
        "output",
        "workers",
        "scheduler",
        "trust_remote_code",
    )
    result = wb.audit(
        arguments.dataset, arguments.model, **{name: getattr(arguments, name) for name in names}
    )
    code = emit(result, arguments)
    return (
        int(code or (arguments.strict and result.clean_rows < result.rows))
        if result.complete
        else 130
    )


def ui(arguments: Namespace) -> int:
    from workbench.server.settings import KEY_VARIABLE, Settings

    try:
        re.compile(arguments.logits_processor_pattern or "")
    except re.error as error:
        raise WorkbenchError(
            f"--logits-processor-pattern is not a regular expression: {error}."
        ) from error
    settings = Settings(
        host=arguments.host,
        model=arguments.model,
        template=arguments.template,
        format=arguments.format,
        upstream=arguments.upstream,
        device=arguments.device,
        dtype=arguments.dtype,
        key=os.environ.get(KEY_VARIABLE) or None,
        other_models=arguments.allow_model,
        trust_remote_code=arguments.trust_remote_code,
        media=media_policy(
            arguments, trusted=False, folder=arguments.media_folder, domains=arguments.media_domain
        ),
        processor_pattern=arguments.logits_processor_pattern,
    )
    if arguments.template:  # A mistake in these would otherwise show only at the first request.
        Template.load(arguments.template)
    if arguments.format:
        load_format(arguments.format)
    if arguments.model:
        check_model(arguments.model)
    opened = arguments.trace and wb.Trace.load(arguments.trace)
    from workbench.ui.launch import launch

    launch(
        settings,
        arguments.port,
        trace=opened,
        parser_only=arguments.parser_only,
        browser=not arguments.no_browser,
    )
    return 0
