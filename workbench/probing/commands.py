"""The shell commands that reproduce a probe."""

import re

from workbench.generation.remote.connection import Connection
from workbench.probing.questions import FILLER
from workbench.probing.verdict import SentRequest

_LONG_FILLER = re.compile(f"(?:{re.escape(FILLER)}){{10,}}")


def curl_command(connection: Connection, request: SentRequest) -> str:
    """A command that sends a request. A long prompt's filler is repeated by the shell."""
    command = connection.curl(*request)
    if not _LONG_FILLER.search(command):
        return command
    # Through a pipe, since a program's argument may be at most 128 kB long.
    curl, _, data = command.rpartition(" -d ")
    return f"printf %s {_LONG_FILLER.sub(_repeated_by_shell, data)} | {curl} -d @-"


def _repeated_by_shell(filler: re.Match[str]) -> str:
    """Shell text for the inside of single quotes."""
    times = len(filler[0]) // len(FILLER)
    return f"""'"$(printf '{FILLER}%.0s' $(seq {times}))"'"""
