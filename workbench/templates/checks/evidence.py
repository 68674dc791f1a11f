"""What the checks read: one render, and the request as it was at that moment."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

from workbench.core.values import Json, private_copy
from workbench.protocol.calls import asks_for_answer
from workbench.protocol.request import ChatRequest
from workbench.templates import masks
from workbench.templates.chat import Chat
from workbench.templates.engine.program import Program, Rendering
from workbench.templates.engine.run import NoteKind
from workbench.templates.engine.source_map import Span

_MESSAGE_LOOP = r"\bfor\s+\w+\s+in\s+\S*(messages|msgs)\b"
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_ROLE = itemgetter("role")
_CONTENT = itemgetter("content")


class RequestSnapshot:
    """All that the checks ask about a request, before any adaptation.

    The checks may run long after the render, so this shares nothing with the caller. Every render
    pays for it, so it holds no more than they need.
    """

    def __init__(self, request: ChatRequest, *, is_plain: bool) -> None:
        self.roles: list[str] = list(map(_ROLE, request.messages))
        if is_plain:  # Roles and texts are all there is, and two lists are cheaper than the dicts.
            self._texts: list[str] = list(map(_CONTENT, request.messages))
        else:
            self.messages = private_copy(request.messages)
        self.quoted_tool_names = list(map(_quoted_name, request.tools or ()))
        self.has_documents = bool(request.documents)
        self.sets_generation_prompt = request.add_generation_prompt is not None
        self.asks_for_answer = not is_plain and asks_for_answer(request)
        self.variable_names = list(request.chat_template_kwargs or ())
        extra = request.model_extra or {}
        self.unknown_fields = [name for name, value in extra.items() if value not in (None, "", [])]

    @cached_property
    def messages(self) -> list[Json]:
        """The messages. Those of a plain chat are put together again only when a check asks."""
        pairs = zip(self.roles, self._texts, strict=True)
        return [{"role": role, "content": text} for role, text in pairs]


def _quoted_name(tool: Json) -> str:
    return repr(tool.get("function", tool).get("name"))


@dataclass
class Evidence:
    """One render, with the views of it that several checks need."""

    request: RequestSnapshot
    chat: Chat
    program: Program
    rendering: Rendering
    stop_tokens: list[str]

    # The request

    @cached_property
    def assistants(self) -> set[int]:
        """The indexes of the assistant's messages."""
        return {index for index, role in enumerate(self.request.roles) if role == "assistant"}

    def parts(self) -> Iterator[tuple[int, str, object]]:
        """Each content part, after its message's index and its path."""
        for index, message in enumerate(self.request.messages):
            if isinstance(message.get("content"), list):
                for position, part in enumerate(message["content"]):
                    yield index, f"messages[{index}].content[{position}]", part

    # The prompt

    def text_of(self, span: Span) -> str:
        return self.rendering.text[span.start : span.end]

    @cached_property
    def first_spans(self) -> dict[str | None, Span]:
        """The first span of each request path."""
        return {span.path: span for span in reversed(self.rendering.spans)}

    @cached_property
    def spans_by_path(self) -> dict[str | None, list[Span]]:
        """All the spans of each request path."""
        found: dict[str | None, list[Span]] = {}
        for span in self.rendering.spans:
            found.setdefault(span.path, []).append(span)
        return found

    @cached_property
    def shown(self) -> set[str]:
        """Every path that reached the prompt, in whole or in part."""
        paths: set[str] = set()
        for path in self.first_spans:
            while path and path not in paths:
                paths.add(path)
                parent_end = max(path.rfind("."), path.rfind("["), 0)
                path = path[:parent_end]
        return paths

    @cached_property
    def placeholders(self) -> dict[str, list[Span]]:
        """The template's own text for each content part, by the part's path."""
        found: dict[str, list[Span]] = {}
        for span in self.rendering.spans:
            if span.path is None and span.item is not None and ".content[" in span.item:
                found.setdefault(span.item, []).append(span)
        return found

    def noted(self, kind: NoteKind) -> list[Span]:
        """The first span of each field that went through a conversion and reached the prompt."""
        spans = []
        for note_kind, path in self.rendering.run.notes:
            if note_kind == kind and path in self.first_spans:
                spans.append(self.first_spans[path])
        return sorted(spans)

    @cached_property
    def mask(self) -> list[tuple[int, int]]:
        """The ranges of the prompt that are trained."""
        return self.mask_of(self.rendering, self.chat.generation_prompt)

    def mask_of(self, rendering: Rendering, has_generation_prompt: bool) -> list[tuple[int, int]]:
        """The ranges that are trained in any rendering of this chat."""
        if self.program.has_generation_tags:
            return rendering.generated
        return masks.infer(
            rendering,
            self.program,
            self.request.roles,
            self.stop_tokens,
            has_generation_prompt,
            self.chat.variables,
        )

    # The template

    @cached_property
    def _code(self) -> str:
        """The template with its comments blanked, on the same lines."""
        # An opening after the last close would be searched to the end, each time.
        head, close, tail = self.program.source.rpartition("#}")
        return _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), head + close) + tail

    def line_with(self, *patterns: str) -> int:
        """The line of the first pattern that matches, or else of the loop over the messages."""
        for pattern in (*patterns, _MESSAGE_LOOP, "messages"):
            found = re.search(pattern, self._code)
            if found:
                return self._code.count("\n", 0, found.start()) + 1
        return 1

    def line_of_message(self, index: int) -> int:
        """The line that wrote a message, or else that of the loop which passed over it."""
        last_writing_line = 0
        for span in self.rendering.spans:
            if span.message == index:
                return span.line
            if span.message is not None and span.path:
                last_writing_line = max(last_writing_line, span.line)
        lines = self._code.split("\n")
        for number in range(last_writing_line, 0, -1):
            if re.search(_MESSAGE_LOOP, lines[number - 1]):
                return number
        return self.line_with()
