"""A server's prompt and ids as the records that our views draw, with origins found again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.values import Json
from workbench.templates.relocate import Leaf, relocated_spans
from workbench.templates.render import Prompt, render
from workbench.tokens.diff import PlacedSide, side_of_prompt, side_of_tokens
from workbench.tokens.tokenize import Tokenization, Tokens
from workbench.tokens.vocabulary import Offsets, Vocabulary
from workbench.tracing.causes.sides import PromptSide

NO_TEMPLATE_NAME = "the server's prompt"

_MARKER = re.compile(rb"<\S+>|\[/?[A-Z_]+\]")
_UNWRITTEN_KEYS = ("role", "type")  # Their values are too common to be found by searching.


class ToldVocabulary(Vocabulary):
    """The few tokens that a server has spelled. It can't encode, and guesses what is special."""

    def __init__(self, name: str, spellings: Mapping[int, bytes]) -> None:
        super().__init__(name)
        self._spellings = spellings

    @property
    def tokenizer(self) -> object:
        raise self._no_tokenizer()

    @cached_property
    def added(self) -> dict[int, str]:
        markers = (key for key, spelling in self._spellings.items() if _MARKER.fullmatch(spelling))
        return {token_id: self.token_text(token_id) for token_id in markers}

    @cached_property
    def special(self) -> frozenset[int]:
        return frozenset(self.added)

    @cached_property
    def size(self) -> int:
        return max(self._spellings, default=-1) + 1

    def decode(self, ids: Sequence[int]) -> str:
        return self.text_of(ids)

    def _encode(self, text: str, add_special_tokens: bool) -> tuple[list[int], Offsets]:
        raise self._no_tokenizer()

    def _encode_plain(self, text: str) -> list[int]:
        raise self._no_tokenizer()

    def _spell(self, token_id: int) -> bytes:
        return self._spellings.get(token_id, b"")

    def _no_tokenizer(self) -> ModelError:
        return ModelError("A server does not hand out its tokenizer. Give its model as reference.")


def prompt_of(side: PromptSide, like: PromptSide | None = None) -> Prompt | None:
    """A server's text as the model reads it, with a source map. None if it has told no text.

    A server may add the BOS to the ids alone. If it does not tell them, it is taken to add as many
    as `like` has.
    """
    if side.text is None:
        return None
    text = side.text
    bos_count = side.bos_count
    if bos_count is None and like is not None and text == side.bare_text:
        bos_count = like.bos_count
    if bos_count is not None:
        text = (side.bos or "") * bos_count + side.bare_text
    rendered = _own_rendering(side)
    if rendered.text == text:
        return rendered
    leaves = _leaves({key: side.request.get(key) for key in ("messages", "tools")}, "")
    spans, masked = relocated_spans(
        rendered.text, rendered.spans, rendered.assistant_spans, text, leaves
    )
    findings = [replace(finding, offset=None) for finding in rendered.findings]
    return replace(rendered, text=text, spans=spans, assistant_spans=masked, findings=findings)


def _own_rendering(side: PromptSide) -> Prompt:
    """The request through the server's own template, or else an empty prompt."""
    if side.template is not None:
        with suppress(WorkbenchError):
            return render(side.request, side.template, adapt=side.adapt, protocol="openai_chat")
    return Prompt(
        text="",
        spans=[],
        assistant_spans=[],
        mask_method="inferred",
        findings=[],
        roles=[message["role"] for message in side.request["messages"]],
        template_name=NO_TEMPLATE_NAME,
        template_source="",
        lines_run=[],
        branches=[],
        add_special_tokens=False,
        continued=bool(side.request.get("continue_final_message")),
    )


def _leaves(value: object, path: str) -> Iterator[Leaf]:
    if isinstance(value, str) and value.strip():
        yield Leaf(value, path, None)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        fields: Json = value
        for key, item in fields.items():
            if key not in _UNWRITTEN_KEYS:
                yield from _leaves(item, f"{path}.{key}" if path else key)


def tokens_of(side: PromptSide, prompt: Prompt, vocabulary: Vocabulary | None) -> Tokens | None:
    """A server's ids, laid over its prompt. None if it has told none, or they can't be spelled."""
    if side.ids is None or vocabulary is None:
        return None
    offsets = vocabulary.align(side.ids, prompt.text)
    tokenization = Tokenization(prompt.text, side.ids, offsets, vocabulary, prompt)
    # The checks of tokens need the tokenizer itself.
    known: Json = {"findings": [], "context_length": side.context_length, "expected_mask": []}
    if not prompt.template_source:
        known["lines"] = [None] * len(side.ids)
    return Tokens.deferred(known, tokenization.__getattribute__)


def diff_side(name: str, prompt: Prompt, tokens: Tokens | None) -> PlacedSide:
    """A prompt as one side of a diff: by its tokens, or else by its words."""
    placed = side_of_prompt(prompt) if tokens is None else side_of_tokens(tokens, prompt)
    side = replace(placed.side, name=name)
    if not prompt.template_source:
        side = replace(side, lines=[None] * len(side.pieces))
    return replace(placed, side=side)
