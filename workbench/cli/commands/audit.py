"""`workbench audit`: check every row of a dataset or a request log."""

from argparse import Namespace

from workbench.auditing.audit import audit
from workbench.cli.output import ERRORS_FOUND, INTERRUPTED, emit


def run(arguments: Namespace) -> int:
    result = audit(
        arguments.dataset,
        arguments.model,
        protocol=arguments.protocol,
        template=arguments.template,
        max_length=arguments.max_length,
        format=arguments.format,
        thinking=arguments.thinking,
        output=arguments.output,
        workers=arguments.workers,
        scheduler=arguments.scheduler,
        trust_remote_code=arguments.trust_remote_code,
    )
    code = emit(result, arguments)
    if not result.complete:
        return INTERRUPTED
    if arguments.strict and result.clean_rows < result.rows:
        return ERRORS_FOUND
    return code
