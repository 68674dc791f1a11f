"""The API's routes that are traced, and the paths under which clients ask for them."""

from dataclasses import dataclass

# What OpenAI's client asks for if its base URL lacks /v1.
_BARE = ("/chat", "/completions", "/embeddings", "/messages", "/models", "/responses")
API_PATHS = (*_BARE, *(f"{prefix}/{{rest:path}}" for prefix in ("/v1", "/inference/v1", *_BARE)))
"""The patterns of all paths that are the API's, and not the app's."""


@dataclass(frozen=True)
class TracedRoute:
    """A path to which requests are posted, and the protocol of their bodies."""

    path: str
    protocol: str

    @property
    def name(self) -> str:
        """What a trace and the history call it."""
        return f"POST {self.path}"


CHAT = TracedRoute("/v1/chat/completions", "openai_chat")
MESSAGES = TracedRoute("/v1/messages", "anthropic")
COUNT_TOKENS = TracedRoute("/v1/messages/count_tokens", "anthropic")
RESPONSES = TracedRoute("/v1/responses", "responses")
COMPLETIONS = TracedRoute("/v1/completions", "completions")
TOKEN_IDS = TracedRoute("/inference/v1/generate", "token_ids")

_BY_NAME = {
    route.name: route for route in (CHAT, MESSAGES, COUNT_TOKENS, RESPONSES, COMPLETIONS, TOKEN_IDS)
}


def api_path(path: str) -> str:
    """The path that a client means, whether or not its base URL ends in /v1.

    Anthropic's client adds /v1 to its base URL, and OpenAI's does not.

    >>> api_path("/v1/v1/messages"), api_path("/responses"), api_path("/v1/models")
    ('/v1/messages', '/v1/responses', '/v1/models')
    """
    if path.startswith("/v1/v1/"):
        return path.removeprefix("/v1")
    if path.startswith(_BARE):
        return f"/v1{path}"
    return path


def route_named(name: str | None) -> TracedRoute | None:
    """The route with a name such as "POST /v1/messages", if it is traced. No name is a chat."""
    if name is None:
        return CHAT
    return _BY_NAME.get(name.rstrip("/"))


def is_turn(name: str | None) -> bool:
    """Whether a request to this route is a step of a conversation."""
    return route_named(name) in (CHAT, MESSAGES, RESPONSES)
