"""One render, with the views of it that several checks need."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workbench.protocol.request import ChatRequest
from workbench.templates import masks
from workbench.templates.chat import Chat
from workbench.templates.engine.program import Program, Rendering, Span

_MESSAGE_LOOP = r"\bfor\s+\w+\s+in\s+\S*(messages|msgs)\b"


@dataclass
class Subject:
    request: ChatRequest
    chat: Chat
    program: Program
    rendering: Rendering
    assistants: set[int]
    stop_tokens: list[str]

    @cached_property
    def first_spans(self) -> dict[str | None, Span]:
        """By request path."""
        return {span.path: span for span in reversed(self.rendering.spans)}

    @cached_property
    def shown(self) -> set[str]:
        """Every path that reached the prompt, in whole or in part."""
        paths: set[str] = set()
        for path in self.first_spans:
            while path and path not in paths:
                paths.add(path)
                path = path[: max(path.rfind("."), path.rfind("["), 0)]
        return paths

    @cached_property
    def placeholders(self) -> dict[str, list[Span]]:
        """The template's own text for each content part."""
        found: dict[str, list[Span]] = {}
        for span in self.rendering.spans:
            if span.path is None and span.item is not None and ".content[" in span.item:
                found.setdefault(span.item, []).append(span)
        return found

    @cached_property
    def mask(self) -> list[tuple[int, int]]:
        return self.mask_of(self.rendering, self.chat.generation_prompt)

    def mask_of(self, rendering: Rendering, prompted: bool) -> list[tuple[int, int]]:
        if self.program.has_generation_tags:
            return rendering.generated
        return masks.infer(rendering, self.program, self.assistants, self.stop_tokens, prompted)

    def noted(self, kind: str) -> list[Span]:
        """The first span of each field that went through a conversion and then reached the prompt."""
        paths = [path for each, path in self.rendering.run.notes if each == kind]
        return sorted(self.first_spans[path] for path in paths if path in self.first_spans)

    def parts(self) -> Iterator[tuple[int, str, Any]]:
        for index, message in enumerate(self.request.messages):
            if isinstance(message.get("content"), list):
                for position, part in enumerate(message["content"]):
                    yield index, f"messages[{index}].content[{position}]", part

    def line_with(self, *patterns: str) -> int:
        """The first template line that matches the first pattern to match at all, else the loop over messages."""
        for pattern in (*patterns, _MESSAGE_LOOP, "messages"):
            if found := re.search(pattern, self._code):
                return self._code.count("\n", 0, found.start()) + 1
        return 1

    @cached_property
    def _code(self) -> str:
        return re.sub(
            r"\{#.*?#\}",
            lambda comment: "\n" * comment[0].count("\n"),
            self.program.source,
            flags=re.DOTALL,
        )

    def line_of_message(self, index: int) -> int:
        """Where the template wrote a message, or else where it passed over it."""
        own = [span.line for span in self.rendering.spans if span.message == index]
        if own:
            return own[0]
        written = [
            span.line for span in self.rendering.spans if span.message is not None and span.path
        ]
        loops = [
            at
            for at, line in enumerate(self._code.split("\n"), 1)
            if re.search(_MESSAGE_LOOP, line)
        ]
        return max((at for at in loops if at <= max(written, default=0)), default=self.line_with())
