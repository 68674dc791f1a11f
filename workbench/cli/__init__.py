"""The `workbench` command. Exit codes: 0 done, 1 findings of severity error, 2 unusable input."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from workbench.cli.arguments import build_parser
from workbench.cli.output import INTERRUPTED, UNUSABLE_INPUT, complain
from workbench.cli.overwrites import check_outputs
from workbench.core.errors import WorkbenchError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    try:
        check_outputs(arguments)
        # Each command is a module of its own, so that it imports only what it needs.
        command = import_module(f"workbench.cli.commands.{arguments.command}")
        code: int = command.run(arguments)
        sys.stdout.flush()
    except WorkbenchError as error:
        complain(str(error))
        return UNUSABLE_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # As with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return code
