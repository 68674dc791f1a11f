"""`workbench audit`: check every row of a dataset or a request log."""

import sys
from argparse import Namespace
from itertools import chain
from pathlib import Path

from workbench.auditing.audit import audit
from workbench.auditing.columns import parse_columns
from workbench.auditing.locations import local_files
from workbench.auditing.report import Audit
from workbench.auditing.signals import deferred_signals
from workbench.cli.output import ERRORS_FOUND, INTERRUPTED, emit
from workbench.cli.overwrites import protect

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
    names = arguments.dataset
    protect(arguments, chain.from_iterable(map(local_files, names)), "a file of DATASET")
    return audit(
        names[0] if len(names) == 1 else list(map(Path, names)),
        arguments.model,
        protocol=arguments.protocol,
        template=arguments.template,
        mode=arguments.mode,
        max_length=arguments.max_length,
        packing=arguments.packing,
        columns=parse_columns(arguments.column or ()),
        id_column=arguments.id_column,
        split=arguments.split,
        subset=arguments.subset,
        format=arguments.format,
        thinking=arguments.thinking,
        output=arguments.output,
        keep=arguments.keep,
        drop=arguments.drop,
        repair=arguments.repair,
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
