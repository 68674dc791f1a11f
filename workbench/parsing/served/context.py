"""What is known about a server's answer, besides the answer itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.core.values import Json
from workbench.parsing.formats.from_output import detect_from_output, has_other_markers
from workbench.parsing.formats.load import shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.readers.base import Schemas
from workbench.parsing.stream_parser import schemas_of
from workbench.protocol.request import ChatRequest

_SPECIAL_LOOK = re.compile(r"\s*(?:<.+>|\[.+[\[\]]|◁.+▷)\s*")


def looks_special(token: str) -> bool:
    """Whether a token is spelled as special tokens are, so that no prose has it by chance."""
    return _SPECIAL_LOOK.fullmatch(token) is not None


@dataclass(frozen=True)
class AnswerContext:
    """Each field may be unknown. The more is known, the more a finding can say."""

    request: ChatRequest | None = None
    tools: list[Json] | None = None
    """The tools, if they are not the request's."""
    format: Format | None = None
    """The format in which this model writes. Never give a guess."""
    thinking: bool | None = None
    """Whether the prompt leaves a think block open. A request that turns it off says no."""
    stop_tokens: Sequence[str] = ()
    """The text of each token that ends this model's turn."""
    detected: Format | None = None
    """The format whose markers one field's text has. `seen_in` sets it."""
    context_length: int | None = None
    """The most tokens that the server lets a prompt and its output have."""
    last_token: str | None = None
    """The text of the token at which the server stopped, if it lists that. It may be empty."""

    def __post_init__(self) -> None:
        if self.thinking is None and self._is_switched(to=False):
            object.__setattr__(self, "thinking", False)

    @property
    def special_stop_tokens(self) -> tuple[str, ...]:
        """The stop tokens that are markup. A server with a wrong EOS id may name a plain one."""
        return tuple(filter(looks_special, [*self.stop_tokens, self.last_token or ""]))

    @property
    def ordinary_last_token(self) -> str | None:
        """The token at which the server stopped, if that is plain text."""
        if self.last_token and not looks_special(self.last_token):
            return self.last_token
        return None

    @property
    def asks_for_thinking(self) -> bool:
        """Whether the request turns thinking on, while its prompt is not known."""
        return self.thinking is None and self._is_switched(to=True)

    def _is_switched(self, *, to: bool) -> bool:
        switches = self.setting("chat_template_kwargs")
        if not isinstance(switches, dict):
            return False
        return switches.get("enable_thinking") is to or switches.get("thinking") is to

    def seen_in(self, text: str) -> "AnswerContext":
        """This context, with the format that a text's markers point to, if any do."""
        plain = shipped()["think"]
        if not has_other_markers(text, plain):
            return self
        spec = detect_from_output(text)
        return self if spec is plain else replace(self, detected=spec)

    @property
    def known_tools(self) -> list[Json] | None:
        """The tools that the model was offered, or None if that is not known."""
        if self.tools:
            return self.tools
        if self.request is None:
            return None
        legacy_functions = self.setting("functions")
        if not self.request.tools and isinstance(legacy_functions, list):
            return [tool for tool in legacy_functions if isinstance(tool, dict) and "name" in tool]
        return self.request.tools or []

    @cached_property
    def schemas(self) -> Schemas | None:
        """Each tool's parameter schema, or None if the tools are not known."""
        tools = self.known_tools
        if tools is None:
            return None
        schemas = schemas_of(tools)
        for tool in tools:
            custom = tool.get("custom")
            if isinstance(custom, dict) and isinstance(custom.get("name"), str):
                schemas[custom["name"]] = {}
        return schemas

    @property
    def forces_call(self) -> bool:
        """Whether the request's `tool_choice` demands a call."""
        if self.request is None:
            return False
        return self.request.tool_choice == "required" or self.request.named_tool is not None

    def setting(self, name: str) -> object:
        """A field of the request, or None if it is unset or the request is not known."""
        return getattr(self.request, name, None)
