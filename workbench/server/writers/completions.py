"""Answers of `/v1/completions`: the model's text as it wrote it, with no parser in between."""

from collections import Counter
from collections.abc import Iterator

from workbench.core.values import Json
from workbench.generation.choice import ChoiceUpdate
from workbench.protocol.response import Logprobs
from workbench.server.events import update_logprobs
from workbench.server.served_request import ServedRequest
from workbench.tracing.trace import Trace


class CompletionWriter:
    """The choices for one prompt. They are numbered on from those of the prompts before it."""

    def __init__(self, served: ServedRequest, prompt_index: int, *, has_echo: bool) -> None:
        head = served.head
        self.head: Json = {
            "id": head.id,
            "object": "text_completion",
            "created": head.created,
            "model": head.model,
        }
        self._served = served
        self._first_index = prompt_index * (served.request.n or 1)
        prompt = served.prepared.prompt
        self._echo = prompt.text if prompt and has_echo else ""
        self._begun: set[int] = set()
        self._listed_chars: Counter[int] = Counter()

    def choices(self, update: ChoiceUpdate) -> Iterator[Json]:
        """The entry of `choices` in the chunk for an update."""
        logprobs = update_logprobs(self._served, update)
        yield self._choice(update.choice, update.text, update.finish_reason, logprobs)

    def whole_choices(self, trace: Trace) -> Iterator[Json]:
        """The entries of `choices` in an answer that is not streamed."""
        answers = trace.response.choices if trace.response else []
        for choice, answer in zip(trace.choices, answers, strict=True):
            written = choice.generation
            yield self._choice(answer.index, written.text, written.finish_reason, answer.logprobs)

    def _choice(self, index: int, text: str, reason: str | None, logprobs: Logprobs | None) -> Json:
        if index not in self._begun:
            self._begun.add(index)
            text = self._echo + text
        return {
            "index": self._first_index + index,
            "text": text,
            "logprobs": logprobs and self._in_columns(index, logprobs),
            "finish_reason": reason,
        }

    def _in_columns(self, index: int, logprobs: Logprobs) -> Json:
        """The log-probabilities in this route's older form. The chosen token is always listed."""
        tokens = logprobs.content or []
        offsets = []
        for token in tokens:
            offsets.append(self._listed_chars[index])
            self._listed_chars[index] += len(token.token)
        return {
            "tokens": [token.token for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [
                {listed.token: listed.logprob for listed in (*token.top_logprobs, token)}
                for token in tokens
            ],
            "text_offset": offsets,
        }
