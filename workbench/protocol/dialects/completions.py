"""OpenAI's plain completions, whose prompt is given whole and goes through no template."""

from workbench.core.values import Json
from workbench.protocol.dialects.conversion import Conversion
from workbench.protocol.dialects.converter import Loss, RequestConverter, SentTurn, Text
from workbench.protocol.dialects.openai_chat import OpenAIChat

_SETTINGS = ("model", "max_tokens", "n_predict", "temperature", "stream", "stop")
_OTHERS_KEYS = ("messages", "completion", "chosen", "response", "output", "answer", "system")
_LOSSES = {
    "other prompts": Loss(
        "warning", "A trace follows one prompt, so {} is left out. Send each in its own request."
    ),
    "suffix": Loss(
        "warning",
        "{} is not in the prompt. Write it into `prompt`, between the model's own markers for "
        "filling in the middle.",
    ),
}


class Completions:
    """The `Dialect` of `/v1/completions`. Its answers are read as those of chat completions."""

    name = "completions"
    title = "plain completions"
    route: str | None = "completions"

    def request_evidence(self, body: Json) -> str | None:
        """A `prompt` of text or ids beside a setting, and none of the keys of a dataset's row."""
        prompt = body.get("prompt")
        if not prompt or not isinstance(prompt, str | list) or isinstance(prompt[0], dict):
            return None
        if any(body.get(key) is not None for key in _OTHERS_KEYS):
            return None
        for key in _SETTINGS:
            if body.get(key) is not None:
                return f"prompt and {key}, and no messages"
        return None

    def convert_request(self, body: Json) -> Conversion:
        """The request with its prompt as one message, which is then written as it is."""
        return _CompletionsConverter().convert(body)

    def recognises_event(self, event: Json) -> bool:
        """False: `OpenAIChat` recognises these events."""
        return False

    def read_event(self, event: Json) -> Json:
        """The event as `OpenAIChat` reads it."""
        return OpenAIChat().read_event(event)


class _CompletionsConverter(RequestConverter):
    name = "completions"
    losses = _LOSSES
    turns_key = "prompt"

    def read(self, body: Json) -> Json:
        prompt = body.get("prompt")
        path = "prompt"
        if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
            for index in range(1, len(prompt)):
                self.lose("other prompts", f"prompt[{index}]")
            prompt = prompt[0]
            path = "prompt[0]"
        if isinstance(prompt, list) and prompt and all(type(item) is int for item in prompt):
            text = str(prompt)  # A vocabulary puts their text in its place.
        elif isinstance(prompt, str):
            text = prompt
        else:
            raise self.malformed(path, prompt, "a string or a list of token ids")
        self.turns.append(SentTurn("user", path, [Text(text, path)]))
        if body.get("suffix"):
            self.lose("suffix", "suffix")
        read = ("prompt", "suffix", "logprobs")
        settings = self.other_fields(body, read, ("messages", "tools", "echo", "best_of", "user"))
        settings.setdefault("add_special_tokens", True)
        alternatives = body.get("logprobs")
        if alternatives is not None and alternatives is not False:
            settings["logprobs"] = True
            self.move(settings, "top_logprobs", alternatives, "logprobs")
        return settings
