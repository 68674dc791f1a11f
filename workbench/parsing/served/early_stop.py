"""What ended an output that stops too soon, where no token limit did."""

from typing import NamedTuple

from workbench.core.codes import Blame
from workbench.core.text import listing, quote
from workbench.parsing.served.received import Received

_FIND_SERVERS_STOP = (
    "Remove any stop string that a gateway or the server adds (llama.cpp --reverse-prompt, Ollama "
    "PARAMETER stop), and check the EOS token in the model's files."
)


class EarlyStop(NamedTuple):
    """Whole sentences that say what ended the output, and what to do."""

    causes: str
    blame: Blame | None


def known_stop(answer: Received, ending: str = "") -> EarlyStop | None:
    """The stop that the server names, or that `ending` shows: the raw text which it cut off."""
    request = answer.context.request
    asked = request.stop_strings if request else []
    named = answer.choice.stop_string
    stop = named or next((stop for stop in asked if ending.startswith(stop)), None)
    if stop in asked:
        causes = f"The request's stop string {quote(str(stop))} ended it. Take that out of stop."
        return EarlyStop(causes, "client")
    if stop and request is None:
        return EarlyStop(f"The stop string {quote(stop)} ended it. Remove that.", None)
    if stop:
        causes = f"The stop string {quote(stop)} ended it, which the request does not have."
        return EarlyStop(f"{causes} {_FIND_SERVERS_STOP}", "server")
    return stop_at_ordinary_token(answer)


def stop_at_ordinary_token(answer: Received) -> EarlyStop | None:
    """The server stopped at a token that is plain text, and the request did not ask for that."""
    token = answer.context.ordinary_last_token
    if not token or answer.stop_strings or answer.context.setting("stop_token_ids"):
        return None
    causes = f"The server stopped at {quote(token)}, which is ordinary text and no stop token."
    return EarlyStop(f"{causes} {_FIND_SERVERS_STOP}", "server")


def suspected_stop(answer: Received) -> EarlyStop | None:
    """What may have ended an answer whose raw output is not known."""
    stop = known_stop(answer)
    if stop is not None or not answer.stop_strings:
        return stop
    stops = listing([quote(stop) for stop in answer.stop_strings])
    causes = (
        f"A stop string of the request ({stops}) is the likely cause, as those match inside calls "
        "too. Send the request without stop."
    )
    return EarlyStop(causes, None)


def stop_of_output(answer: Received, ending: str) -> EarlyStop | None:
    """What ended an unfinished raw output. It is None for the model's own stop token."""
    if answer.is_cut or answer.choice.finish_reason is None:
        return None
    if stop := known_stop(answer, ending):
        return stop
    has_last_token = bool(ending.strip()) or answer.context.last_token is not None
    if has_last_token and answer.context.ordinary_last_token is None:
        return None
    causes = (
        "The raw output has no stop token. So a stop string ended it, unless the "
        f"model's stop token is only left out. {_FIND_SERVERS_STOP}"
    )
    return suspected_stop(answer) or EarlyStop(causes, None)
