"""`workbench diff`: compare two templates, models or tokenizers, token by token."""

from argparse import Namespace

from workbench.cli.output import emit
from workbench.cli.request_file import choose_request
from workbench.core.files import read_text
from workbench.protocol.read import RequestLike
from workbench.tokens.diff import diff


def run(arguments: Namespace) -> int:
    result = diff(
        _text_or_request(arguments),
        arguments.left,
        arguments.right,
        model=arguments.model,
        protocol=arguments.protocol,
        adapt=not arguments.no_adapt,
        trust_remote_code=arguments.trust_remote_code,
    )
    return emit(result, arguments)


def _text_or_request(arguments: Namespace) -> str | RequestLike:
    if arguments.text:
        return read_text(arguments.request)
    return choose_request(arguments).sent
