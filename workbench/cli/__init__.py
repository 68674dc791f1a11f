"""The `workbench` command. Exit codes: 0 done, 1 findings of severity error, 2 unusable input."""

import os
import sys
from collections.abc import Sequence

from workbench.cli.arguments import build_parser
from workbench.core.errors import WorkbenchError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    from workbench.cli import commands
    from workbench.cli.output import complain

    try:
        code: int = getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except WorkbenchError as error:
        complain(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    except (
        BrokenPipeError
    ):  # As with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return code
