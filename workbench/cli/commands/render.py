"""`workbench render`: render a request with a source map."""

from argparse import Namespace

from workbench.cli.output import emit, emit_findings, write_lines
from workbench.cli.request_file import choose_request
from workbench.core.errors import RenderError, RenderLimitError, WorkbenchError
from workbench.core.finding import Finding
from workbench.protocol.request import ChatRequest
from workbench.templates.render import render
from workbench.templates.template import Template


def run(arguments: Namespace) -> int:
    if not arguments.model and not arguments.template:
        raise WorkbenchError("Give --model or --template.")
    request = choose_request(arguments)
    trust = arguments.trust_remote_code
    template = Template.load(arguments.template or arguments.model, trust_remote_code=trust)
    if arguments.model and arguments.template:
        template = template.on_model(arguments.model, trust_remote_code=trust)
    try:
        prompt = render(
            request.sent, template, protocol=arguments.protocol, adapt=not arguments.no_adapt
        )
    except RenderError as error:
        raise_if_unusable(error, template, request.chat)
        failure = Finding.from_error(error, "template")
        return emit_findings([failure, *request.conversion_findings], arguments)
    if arguments.spans and not arguments.json:
        from workbench.views.terminal.prompts import span_table

        write_lines([span_table(prompt)])
    return emit(prompt, arguments)


def raise_if_unusable(error: WorkbenchError, template: Template, request: ChatRequest) -> None:
    """Raise an error that means unusable input. A template that fails on a request is a finding.

    A template is unusable if it isn't Jinja, or never ends.
    """
    if not isinstance(error, RenderError) or isinstance(error, RenderLimitError):
        raise error
    template.program(tools=bool(request.tools))  # Raises if it does not compile.
