"""From the flags of a command that calls a server, to the library's arguments."""

from argparse import Namespace
from typing import TypedDict

from workbench.generation.remote.options import parse_headers


class ConnectionArguments(TypedDict):
    """The keyword arguments of every public function that calls a server."""

    headers: dict[str, str]
    ca_file: str | None
    timeout: float | None


def options_of(arguments: Namespace) -> ConnectionArguments:
    """What `--header`, `--ca-file` and `--timeout` say."""
    return {
        "headers": parse_headers(arguments.header),
        "ca_file": arguments.ca_file,
        "timeout": arguments.timeout,
    }
