"""A short cut for plain chats that are built like one which was checked, and found clean.

The checks of a chat depend on its roles, on the branches that the template takes, and on what it
writes around the texts. They depend on the texts only where one holds a marker, is changed, or
joins the tokens of its header. So a chat is rendered and tokenized once, and if all that is as in a
clean chat, it is clean. Anything else gets the checks. tests/ compares the two ways.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from itertools import compress
from operator import itemgetter
from typing import NamedTuple

from workbench.auditing.answers import AnswerReader
from workbench.auditing.example import TrainingExample
from workbench.auditing.labels import LabelledSide
from workbench.auditing.serving import ServingCheck
from workbench.core.errors import WorkbenchError
from workbench.templates.chat import Chat
from workbench.templates.engine.program import Rendering
from workbench.templates.masks import MARKER
from workbench.templates.template import Template
from workbench.tokens.checks import control_ids
from workbench.tokens.label_checks import runs_of
from workbench.tokens.vocabulary import Vocabulary

_MOST_SHAPES = 1000
_MOST_CHARS = 100_000
_PLAIN_ROLES = ("system", "user", "assistant")
_PLAIN_SETTINGS = {"messages", "add_generation_prompt"}
_SWITCH = re.compile(r"(?<=['\"])/\w+")  # Such as /no_think.


class PlainChat(NamedTuple):
    """A rendered chat, and what it shares with each that gets the same verdict."""

    rendering: Rendering
    shape: Hashable


class CleanChat(NamedTuple):
    """The numbers of a chat's tokens, and of its trained ones."""

    tokens: int
    trained_tokens: int


class _Anchor(NamedTuple):
    """A place among the tokens: past `tail`, which starts at the control token of that number."""

    control: int
    tail: list[int]


class _Verdict(NamedTuple):
    """A clean chat's control tokens, its trained ranges, and the ends of its answers' prompts."""

    controls: list[int]
    trained: list[tuple[_Anchor, _Anchor]]
    prompt_ends: list[_Anchor]


class KnownChats:
    """The shapes of the clean chats so far. Rows of more than `most_tokens` are never known."""

    def __init__(
        self,
        template: Template,
        served: Template,
        vocabulary: Vocabulary,
        reader: AnswerReader,
        most_tokens: int | None,
    ) -> None:
        self._template = template
        self._served = served
        self._vocabulary = vocabulary
        self._most_tokens = most_tokens
        self._program = template.program(tools=False)
        self._control_ids = control_ids(vocabulary, self._program.source)
        sources = self._program.source + served.program(tools=False).source
        signs = {*reader.markers, *_SWITCH.findall(sources)}
        signs.update(marker for marker in MARKER.findall(sources) if len(marker) > 2)
        self._any_sign = re.compile("|".join(map(re.escape, sorted(signs))))
        self._verdicts: dict[Hashable, _Verdict | None] = {}

    def plain_chat(self, example: TrainingExample) -> PlainChat | None:
        """The example rendered, if it is only roles and texts, and each text arrives whole."""
        side = example.sides[0]
        is_chat = example.kind == "chat" and side.request.keys() == _PLAIN_SETTINGS
        if not is_chat or side.request["add_generation_prompt"] or self._template.code is not None:
            return None
        messages = side.request["messages"]
        if type(messages) is not list or not messages or not all(map(self._is_plain, messages)):
            return None
        try:
            chat = Chat.of(messages, None, dict(self._template.special_tokens))
            rendering = chat.render(self._program)
        except WorkbenchError:
            return None
        frame = _frame(rendering, [message["content"] for message in messages])
        if frame is None or len(rendering.text) > _MOST_CHARS:
            return None
        roles = tuple(map(itemgetter("role"), messages))
        run = rendering.run
        way = (bytes(run.reached), frozenset(run.notes))
        return PlainChat(rendering, (example.part, side.prompt_messages, roles, frame, way))

    def _is_plain(self, message: object) -> bool:
        if type(message) is not dict or len(message) != 2:
            return False
        text = message.get("content")
        if message.get("role") not in _PLAIN_ROLES or type(text) is not str:
            return False
        first_char = text.lstrip()[:1]
        if not first_char or (first_char in "{[" and message["role"] == "assistant"):
            return False  # Some formats read that as a call.
        return self._any_sign.search(text) is None

    def measure(self, chat: PlainChat) -> CleanChat | None:
        """The chat's numbers, if it is as clean as one that `learn` was given."""
        verdict = self._verdicts.get(chat.shape)
        if verdict is None:
            return None
        try:
            ids = self._vocabulary.encode_ids(chat.rendering.text)
        except WorkbenchError:
            return None
        places = self._control_places(ids)
        if [ids[place] for place in places] != verdict.controls:
            return None
        if self._is_too_long(ids):
            return None

        def position(anchor: _Anchor) -> int:
            start = places[anchor.control] if anchor.tail else 0
            end = start + len(anchor.tail)
            if ids[start:end] != anchor.tail:
                raise LookupError
            return end

        try:
            for anchor in verdict.prompt_ends:
                position(anchor)
            trained = sum(position(end) - position(start) for start, end in verdict.trained)
        except LookupError:
            return None
        return CleanChat(len(ids), trained)

    def learn(self, chat: PlainChat, side: LabelledSide) -> None:
        """Remember a chat in which the checks found nothing."""
        if self._is_too_long(side.ids):  # Cutting or packing it has changed its mask.
            return
        if chat.shape in self._verdicts or len(self._verdicts) >= _MOST_SHAPES:
            return
        try:
            self._verdicts[chat.shape] = self._verdict_of(side)
        except LookupError:
            self._verdicts[chat.shape] = None

    def _is_too_long(self, ids: list[int]) -> bool:
        return self._most_tokens is not None and len(ids) > self._most_tokens

    def _control_places(self, ids: list[int]) -> list[int]:
        return list(compress(range(len(ids)), map(self._control_ids.__contains__, ids)))

    def _verdict_of(self, side: LabelledSide) -> _Verdict:
        """Raises `LookupError` if a place depends on a text, as it does with no marker near it."""
        prompt = side.prepared.prompt
        tokens = side.prepared.tokens
        assert prompt is not None and tokens is not None
        places = self._control_places(side.ids)

        def anchor(position: int) -> _Anchor:
            if position == 0:
                return _Anchor(0, [])
            control = bisect_left(places, position) - 1
            if control < 0:
                raise LookupError
            start = places[control]
            if any(path and not path.endswith(".role") for path in tokens.paths[start:position]):
                raise LookupError
            return _Anchor(control, side.ids[start:position])

        serving = ServingCheck(side.prepared, self._served)
        prompt_ends = []
        for index, role in enumerate(prompt.roles):
            asking = serving.prompt_for(index) if role == "assistant" else None
            if asking is not None and prompt.text.startswith(asking.text):
                end = bisect_right(tokens.offsets, len(asking.text), key=itemgetter(1))
                prompt_ends.append(anchor(end))
        trained = [(anchor(run.start), anchor(run.stop)) for run in runs_of(side.mask)]
        return _Verdict([side.ids[place] for place in places], trained, prompt_ends)


def _frame(rendering: Rendering, contents: list[str]) -> tuple[object, ...] | None:
    """All of a rendering but its messages' texts, or None unless each is there whole or trimmed."""
    text = rendering.text
    frame: list[object] = []
    end_of_last = 0
    for start, end, _, _, path, message, _ in rendering.spans:
        if path is None or message is None or not path.endswith("content"):
            continue
        content = contents[message]
        written = text[start:end]
        trimmed = content.strip()
        if written != content and written != trimmed:
            return None
        frame += (text[end_of_last:start], path, written == content, content == trimmed)
        end_of_last = end
    return (*frame, text[end_of_last:])
