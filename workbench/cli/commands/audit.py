"""`workbench audit`: check every row of a dataset or a request log."""

import sys
from argparse import Namespace

from workbench.auditing.audit import audit
from workbench.auditing.report import Audit
from workbench.auditing.signals import deferred_signals
from workbench.cli.output import ERRORS_FOUND, INTERRUPTED, emit

_BY_SIGNAL = 128  # A shell's exit code for a signal is this plus its number.


def run(arguments: Namespace) -> int:
    with deferred_signals() as stop:
        try:
            # A signal ends the loading at once. From the first row on, `audit` puts it off.
            result = stop.allow(_audit, arguments)
        except KeyboardInterrupt:
            code = INTERRUPTED
        else:
            code = _report(result, arguments)
    if stop.number is not None:
        return _BY_SIGNAL + stop.number
    return code


def _audit(arguments: Namespace) -> Audit:
    return audit(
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


def _report(result: Audit, arguments: Namespace) -> int:
    code = emit(result, arguments)
    sys.stdout.flush()  # While signals are still put off.
    if not result.complete:
        return INTERRUPTED
    if arguments.strict and result.clean_rows < result.rows:
        return ERRORS_FOUND
    return code
