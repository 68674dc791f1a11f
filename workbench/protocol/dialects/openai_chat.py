"""OpenAI's chat completions: the form that every other dialect is converted to."""

from workbench.core.values import Json

_OBJECT_NAMES = ("chat.completion.chunk", "chat.completion", "text_completion", "error")
_USAGE_KEYS = frozenset({"prompt_tokens", "completion_tokens", "total_tokens"})


class OpenAIChat:
    """The `Dialect` of `/v1/chat/completions`. It also reads the streams of `/v1/completions`."""

    name = "openai_chat"
    title = "OpenAI chat"
    route: str | None = "chat/completions"

    def request_evidence(self, body: Json) -> None:
        """None: a request is OpenAI's when no other dialect has evidence."""

    def convert_request(self, body: Json) -> None:
        """None: the request is in OpenAI's form already."""

    def recognises_event(self, event: Json) -> bool:
        """Whether the event is a chunk, a report of usage, or an error."""
        if event.get("object") in _OBJECT_NAMES:
            return True
        choices = event.get("choices")
        if isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices):
            return True
        usage = event.get("usage")
        if isinstance(usage, dict) and not _USAGE_KEYS.isdisjoint(usage):
            return True
        error = event.get("error")
        return bool(error) and isinstance(error, dict | str)

    def read_event(self, event: Json) -> Json:
        """The event itself. An error that stands bare, as SGLang sends it, is put under `error`."""
        if event.get("object") == "error" and "error" not in event:
            return {"error": event}
        return event
