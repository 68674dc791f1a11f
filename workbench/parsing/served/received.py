"""One choice of a server's answer, with the facts that several checks ask about."""

from dataclasses import dataclass
from functools import cached_property

from workbench.parsing.served.context import AnswerContext
from workbench.parsing.served.token_limit import MAX_TOKENS, TokenLimit, limit_reached
from workbench.parsing.server_stream import Reassembly, ServerChoice
from workbench.protocol.response import Message

_LIMIT_FIELDS = ("n_predict", "max_completion_tokens", "max_tokens")


@dataclass(frozen=True)
class Received:
    """What a client got for one choice of a stream."""

    stream: Reassembly
    choice: ServerChoice
    context: AnswerContext

    @cached_property
    def message(self) -> Message:
        return self.choice.message

    @property
    def content(self) -> str:
        return self.message.content or ""

    @property
    def reasoning(self) -> str:
        return self.message.reasoning or ""

    @property
    def generated_tokens(self) -> int | None:
        """What the server counted. Its count is of all choices, so there must be only one."""
        counted = (self.stream.usage or {}).get("completion_tokens")
        if isinstance(counted, int) and len(self.stream.choices) <= 1:
            return counted
        return None

    @property
    def may_hide_reasoning(self) -> bool:
        """Whether the server counts reasoning that it does not send, or was asked not to send."""
        if self.reasoning:
            return False
        details = (self.stream.usage or {}).get("completion_tokens_details")
        is_counted = isinstance(details, dict) and bool(details.get("reasoning_tokens"))
        return is_counted or self.context.setting("include_reasoning") is False

    @property
    def is_cut(self) -> bool:
        """Whether the token limit ended it. Some servers say "tool_calls" even then."""
        if self.choice.finish_reason in ("length", "max_tokens", "model_length"):
            return True
        return self._asked_tokens is not None and self._asked_tokens == self.generated_tokens

    @cached_property
    def limit(self) -> TokenLimit:
        """The limit that cut it, if one did. Without the request, that seems to be max_tokens."""
        if self.context.request is None:
            return MAX_TOKENS
        prompt_tokens = (self.stream.usage or {}).get("prompt_tokens")
        return limit_reached(
            asked=self._asked_tokens,
            generated=None if self.may_hide_reasoning else self.generated_tokens or None,
            prompt=prompt_tokens if isinstance(prompt_tokens, int) else None,
            context_length=self.context.context_length,
        )

    @property
    def _asked_tokens(self) -> int | None:
        """The request's own limit, under any server's name for it."""
        limits = list(map(self.context.setting, _LIMIT_FIELDS))
        options = self.context.setting("options")
        if isinstance(options, dict):
            limits.append(options.get("num_predict"))
        return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)

    @property
    def stop_strings(self) -> list[str]:
        """The request's, and the one that the server names as the cause of the end."""
        request = self.context.request
        named = [self.choice.stop_string] if self.choice.stop_string else []
        return [*(request.stop_strings if request else []), *named]

    @property
    def prefill(self) -> str:
        """The start of the answer that the request gave. llama.cpp sends it back with the rest."""
        request = self.context.request
        last = request.messages[-1] if request and request.messages else {}
        content = last.get("content") if last.get("role") == "assistant" else None
        return content if isinstance(content, str) else ""

    @property
    def is_broken_off(self) -> bool:
        """Whether the stream, or what was pasted of it, ends before the answer did."""
        return self.choice.finish_reason is None and not self.stream.is_closed

    @property
    def parsed_parts(self) -> str:
        """What shows that a parser is on, as words that can go before "arrived"; or ""."""
        parts = []
        if self.reasoning.strip():
            parts.append("reasoning")
        if self.message.tool_calls:
            parts.append("a call")
        return " and ".join(parts)
