"""`workbench tokens`: show the tokens of a request, of text or of ids."""

from argparse import Namespace
from dataclasses import replace

from workbench.cli.commands.render import raise_if_unusable
from workbench.cli.output import emit, emit_findings
from workbench.cli.request_file import choose_request
from workbench.core.errors import WorkbenchError
from workbench.core.files import read_text
from workbench.core.finding import worst_first
from workbench.generation.model_cache import load_assets
from workbench.tokens.pasted_ids import read_pasted
from workbench.tokens.prefix import compare_prefix
from workbench.tokens.tokenize import GivenIds, tokenize
from workbench.tracing.run import prepare


def run(arguments: Namespace) -> int:
    if arguments.labels and (arguments.text or arguments.ids or arguments.prefix):
        raise WorkbenchError(
            "--labels is compared with a request's mask. Leave out --text, --ids and --prefix."
        )
    if arguments.text or arguments.ids:
        return _show_text_or_ids(arguments)
    if arguments.prefix:
        return _show_prefix(arguments)
    return _show_request(arguments)


def _show_text_or_ids(arguments: Namespace) -> int:
    text = read_text(arguments.request)
    source: str | GivenIds = text
    if arguments.ids:
        source = read_pasted(text, arguments.request)
    tokens = tokenize(source, arguments.model, trust_remote_code=arguments.trust_remote_code)
    return emit(tokens, arguments)


def _show_prefix(arguments: Namespace) -> int:
    request = choose_request(arguments)
    assets = load_assets(arguments.model, trust_remote_code=arguments.trust_remote_code)
    template = assets.template(arguments.template)
    comparison = compare_prefix(
        request.sent, assets.vocabulary, protocol=arguments.protocol, template=template
    )
    return emit(comparison, arguments)


def _show_request(arguments: Namespace) -> int:
    request = choose_request(arguments)
    prepared = prepare(
        request.sent,
        load_assets(arguments.model, trust_remote_code=arguments.trust_remote_code),
        purpose="inspection",
        protocol=arguments.protocol,
        template=arguments.template,
        adapt=not arguments.no_adapt,
        sanitize_control_tokens=arguments.sanitize_control_tokens,
    )
    if prepared.error is not None:
        raise_if_unusable(prepared.error, prepared.template, prepared.request)
    findings = prepared.findings
    if prepared.tokens is None:
        return emit_findings(findings, arguments)
    if arguments.labels:
        labels = read_pasted(read_text(arguments.labels), arguments.labels)
        findings = worst_first([*prepared.tokens.compare_mask(labels), *findings])
    return emit(replace(prepared.tokens, findings=findings), arguments)
