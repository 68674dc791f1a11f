"""What a server tells of an exchange that is over: in its answer, and when asked afterwards."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.generation.remote.answer import ServerAnswer, read_answer
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.engines import engine_of_answer
from workbench.generation.remote.exchange import Exchange
from workbench.generation.remote.facts import ServerPrompt
from workbench.generation.remote.own_protocol import Inquiry, SentBody
from workbench.generation.remote.server import RemoteServer
from workbench.tracing.causes.sides import PromptSide, server_side, told_side

Connector = Callable[[], Connection]
"""A function that opens a connection to the server which answered."""


@dataclass(frozen=True)
class Hearing:
    """An answer and the prompt behind it. `server` is None unless it can be asked for more."""

    answer: ServerAnswer
    prompt: ServerPrompt
    side: PromptSide
    server: RemoteServer | None = None
    notes: list[Finding] = field(default_factory=list)


@contextmanager
def hearing_of(
    exchange: Exchange, connect: Connector | None, sent: SentBody | None = None
) -> Iterator[Hearing]:
    """All that can be learnt without generating again. `sent` is a body that was no chat's.

    Only a server whose answer gives its engine away is asked anything. If it can't be reached any
    more, the answer alone must do.
    """
    answer = read_answer(exchange, engine_of_answer(exchange))
    counted = exchange.counted("prompt_tokens")
    side = told_side(exchange.body, answer.prompt, answer.engine, counted)
    hearing = Hearing(answer, answer.prompt, side)
    with ExitStack() as connections:
        if connect is not None and answer.engine.has_prompt_route:
            with suppress(WorkbenchError):
                server = RemoteServer(connections.enter_context(connect()))
                if server.engine is answer.engine:
                    hearing = _asked(server, exchange, sent)
        yield hearing


def _asked(server: RemoteServer, exchange: Exchange, sent: SentBody | None) -> Hearing:
    answer = server.read(exchange, exchange.body)
    inquiry = Inquiry(server, exchange.body, sent)
    prompt = inquiry.confirmed(inquiry.prompt(answer), exchange.counted("prompt_tokens"))
    if answer.prompt.text is None and prompt.text_source:
        prompt = replace(prompt, text_source=f"{prompt.text_source}, after the exchange")
    if answer.prompt.ids is None and prompt.ids_source:
        prompt = replace(prompt, ids_source=f"{prompt.ids_source}, after the exchange")
    side = server_side(server, exchange.body, prompt, answer)
    side = replace(side, measure=None)  # The proxy shows the server no request of its own making.
    return Hearing(answer, prompt, side, server, inquiry.notes)
