"""The `workbench` command. Exit codes: 0 done, 1 findings of severity error, 2 unusable input."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from workbench.cli.arguments import build_parser
from workbench.cli.output import INTERRUPTED, UNUSABLE_INPUT, complain
from workbench.cli.overwrites import check_outputs
from workbench.core.errors import WorkbenchError
from workbench.core.hub import with_base


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    try:
        check_outputs(arguments)
        _apply_base(arguments)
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


def _apply_base(arguments: Namespace) -> None:
    """Put `--base` into the adapter's name, which is all that the commands then see of it."""
    base = getattr(arguments, "base", None)
    if base is None:
        return
    if arguments.command == "lint":
        arguments.templates = [with_base(adapter, base) for adapter in arguments.templates]
        return
    flag = "tokenizer" if arguments.command == "parse" else "model"
    if arguments.command == "fix" and not arguments.model:
        flag = "template"
    adapter = getattr(arguments, flag)
    if not adapter:
        raise WorkbenchError(
            "--base is the base of the adapter that --model names. "
            "Give --model, or write BASE+ADAPTER wherever a model is named."
        )
    setattr(arguments, flag, with_base(adapter, base))
