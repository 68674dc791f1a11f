"""Which limit cut an answer: the request's, the context's, or one of the server's own."""

from typing import NamedTuple

from workbench.core.codes import Blame
from workbench.core.text import count

_RAISE_CONTEXT = (
    "start the server with a longer context (llama.cpp --ctx-size, vLLM --max-model-len, SGLang "
    "--context-length, Ollama num_ctx)"
)
_LIFT_CAP = (
    "lift the cap of the server or of a gateway (llama.cpp --n-predict, vLLM max_new_tokens in "
    "the generation config, Ollama num_predict)"
)
_SLACK_TOKENS = 1  # Servers differ in whether they count, or keep room for, the last token.


class TokenLimit(NamedTuple):
    """A limit in words. `advice` is whole sentences, which follow one that has the name."""

    name: str
    advice: str
    blame: Blame | None = None

    @property
    def title(self) -> str:
        """The name at the start of a sentence."""
        return self.name if self is MAX_TOKENS else self.name[0].upper() + self.name[1:]


MAX_TOKENS = TokenLimit("max_tokens", "Raise max_tokens.")


def limit_reached(
    *, asked: int | None, generated: int | None, prompt: int | None, context_length: int | None
) -> TokenLimit:
    """The limit that cut the answer to a known request. `asked` is None if that sets none."""
    if asked is not None and (generated is None or generated + _SLACK_TOKENS >= asked):
        return MAX_TOKENS
    is_measured = False
    if context_length and prompt and generated:
        is_measured = True
        if prompt + generated + _SLACK_TOKENS >= context_length:
            advice = f"The prompt took {prompt:,} of them. Shorten it, or {_RAISE_CONTEXT}."
            return TokenLimit(f"the context length of {context_length:,} tokens", advice)
    name = "a limit of the server's"
    if generated:
        name = f"the server's limit of {count(generated, 'token')}"
    if asked is None:
        advice = f"The request sets no max_tokens. Set it; if the answer is still cut, {_LIFT_CAP}"
    else:
        advice = f"max_tokens is {asked:,}, so raising it won't help: {_LIFT_CAP}"
    if is_measured:
        return TokenLimit(name, f"{advice}.", None if asked is None else "server")
    return TokenLimit(name, f"{advice}. Or the context is full: {_RAISE_CONTEXT}.")
