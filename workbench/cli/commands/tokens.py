"""`workbench tokens`: show the tokens of a request, of text or of ids."""

from argparse import Namespace
from dataclasses import replace

from workbench.cli.commands.render import raise_if_unusable
from workbench.cli.output import emit, emit_findings
from workbench.cli.request_file import ChosenRequest, choose_request
from workbench.core.errors import WorkbenchError
from workbench.core.files import read_text
from workbench.core.finding import Finding, worst_first
from workbench.generation.model_cache import load_assets
from workbench.protocol.read import RequestLike
from workbench.tokens.pasted_ids import read_pasted
from workbench.tokens.prefix import compare_prefix
from workbench.tokens.tokenize import GivenIds, Tokens, tokenize
from workbench.tracing.replay import with_changes
from workbench.tracing.run import prepare


def run(arguments: Namespace) -> int:
    if arguments.labels and (arguments.text or arguments.prefix):
        raise WorkbenchError(
            "--labels is compared with the mask of a request or of ids. "
            "Leave out --text and --prefix."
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
    tokens = tokenize(
        source,
        arguments.model,
        template=arguments.template,
        trust_remote_code=arguments.trust_remote_code,
    )
    if arguments.labels:
        tokens = _with_labels(tokens, tokens.findings, arguments.labels)
    return emit(tokens, arguments)


def _with_labels(tokens: Tokens, findings: list[Finding], path: str) -> Tokens:
    labels = read_pasted(read_text(path), path)
    return replace(tokens, findings=worst_first([*tokens.compare_mask(labels), *findings]))


def _as_training_row(request: ChosenRequest) -> RequestLike:
    """The request without the generation prompt that a server would add, unless it asks for one."""
    if request.chat.add_generation_prompt is not None or request.chat.continue_final_message:
        return request.sent
    return with_changes(request.sent, {"add_generation_prompt": False})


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
        _as_training_row(request) if arguments.labels else request.sent,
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
        return emit(_with_labels(prepared.tokens, findings, arguments.labels), arguments)
    return emit(replace(prepared.tokens, findings=findings), arguments)
