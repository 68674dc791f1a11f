"""One of two prompts that are compared, with all that is known of how it was made."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile

from workbench.core.codes import Blame
from workbench.core.values import Json
from workbench.generation.remote.answer import ServerAnswer
from workbench.generation.remote.connection import ServerFailure
from workbench.generation.remote.facts import ServerPrompt, ServerTemplate
from workbench.generation.remote.openai_compatible import OpenAICompatible
from workbench.generation.remote.server import RemoteServer
from workbench.templates.engine.source_map import Span, span_at
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template
from workbench.tokens.tokenize import encode_prompt
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.causes.omissions import Measure

SERVER_TEMPLATE_NAME = "the server's template"

_HEAD_TOKENS = 4


@dataclass(frozen=True, kw_only=True)
class PromptSide:
    """A prompt as one party makes it. Whatever is not known is None."""

    name: str
    """What a message calls the party, such as "the server"."""
    request: Json
    """In OpenAI's form."""
    text: str | None = None
    ids: list[int] | None = None
    prompt: Prompt | None = None
    """The source map of `text`."""
    template: Template | None = None
    adapt: bool = True
    vocabulary: Vocabulary | None = None
    bos: str | None = None
    bos_count: int | None = None
    """How many BOS tokens the model gets first."""
    is_decoded: bool = False
    """Whether `text` was made from `ids`."""
    engine: OpenAICompatible | None = None
    """None unless the party is a server."""
    counted: int | None = None
    """The prompt's tokens, as a server's usage has them."""
    context_length: int | None = None
    served_name: str | None = None
    is_refused: bool = False
    """Whether the server answered the request with an error."""
    measure: Measure | None = None
    """Asks the server how many ids it has for another request."""

    @property
    def subject(self) -> str:
        """The name, for the start of a sentence."""
        if self.name.startswith("the "):
            return f"T{self.name[1:]}"
        return self.name

    @property
    def blame(self) -> Blame | None:
        """Who is at fault for what this side is shown to do."""
        return None if self.engine is None else "server"

    @cached_property
    def bare_text(self) -> str:
        """The text without the BOS tokens at its start, which may be added to the ids alone."""
        return without_bos(self.text or "", self.bos)

    @property
    def bare_ids(self) -> list[int] | None:
        return None if self.ids is None else self.ids[self.bos_count or 0 :]

    def text_offset(self, bare_offset: int) -> int:
        """The offset in `text` for one in `bare_text`."""
        return len(self.text or "") - len(self.bare_text) + bare_offset

    def span_at(self, bare_offset: int) -> Span | None:
        """The span at an offset in `bare_text`, or the last one if it lies past the end."""
        if self.prompt is None or not self.prompt.spans:
            return None
        return span_at(self.prompt.spans, self.text_offset(bare_offset))


def without_bos(text: str, bos: str | None) -> str:
    while bos and text.startswith(bos):
        text = text.removeprefix(bos)
    return text


def _bos_in_text(text: str, bos: str | None) -> int:
    if not bos:
        return 0
    return (len(text) - len(without_bos(text, bos))) // len(bos)


def bos_in_ids(ids: list[int], bos_id: int | None) -> int:
    return len(list(takewhile(lambda token_id: token_id == bos_id, ids)))


def rendered_side(
    name: str,
    request: Json,
    template: Template,
    vocabulary: Vocabulary | None = None,
    *,
    adapt: bool = True,
    prompt: Prompt | None = None,
    ids: list[int] | None = None,
) -> PromptSide:
    """Our own rendering of a request. Give its `prompt` and `ids` if they are made already."""
    if prompt is None:
        prompt = render(request, template, adapt=adapt, protocol="openai_chat")
    bos = template.special_tokens.get("bos_token")
    bos_count = _bos_in_text(prompt.text, bos)
    if vocabulary is not None:
        ids = ids or encode_prompt(prompt, vocabulary)[0]
        bos_count = bos_in_ids(ids, vocabulary.bos_id)
    return PromptSide(
        name=name,
        request=request,
        text=prompt.text,
        ids=ids,
        prompt=prompt,
        template=template,
        adapt=adapt,
        vocabulary=vocabulary,
        bos=bos,
        bos_count=bos_count,
    )


def told_side(
    request: Json, told: ServerPrompt, engine: OpenAICompatible, counted: int | None
) -> PromptSide:
    """What a server has told of its prompt."""
    return PromptSide(
        name="the server",
        request=request,
        text=told.text,
        ids=told.ids,
        is_decoded=told.is_decoded,
        engine=engine,
        counted=counted,
    )


def server_side(
    server: RemoteServer, request: Json, told: ServerPrompt, answer: ServerAnswer | None = None
) -> PromptSide:
    """A server's prompt, with what else the server says when asked."""
    model = server.served_name(request.get("model"))
    counted = answer.exchange.counted("prompt_tokens") if answer else None
    side = told_side(request, told, answer.engine if answer else server.engine, counted)
    template = as_our_template(server.template(model))
    bos = template.special_tokens.get("bos_token") if template else None
    side = replace(side, template=template, bos=bos, context_length=server.context_length(model))
    side = replace(side, served_name=model, is_refused=is_refusal(answer))
    if told.ids is not None:
        side = replace(side, measure=partial(_length_at, server))
    if bos is None or told.ids is None:
        return side
    head = server.engine.detokenize(server.connection, model, told.ids[:_HEAD_TOKENS])
    return side if head is None else replace(side, bos_count=_bos_in_text(head, bos))


def is_refusal(answer: ServerAnswer | None) -> bool:
    return answer is not None and (answer.exchange.status or 0) >= 400


def _length_at(server: RemoteServer, request: Json) -> int | None:
    with suppress(ServerFailure):
        ids = server.engine.prompt(server.connection, server.addressed(request)).ids
        return None if ids is None else len(ids)
    return None


def as_our_template(told: ServerTemplate | None) -> Template | None:
    if told is None:
        return None
    eos = told.special_tokens.get("eos_token")
    return Template(
        told.text,
        name=SERVER_TEMPLATE_NAME,
        special_tokens=told.special_tokens,
        stop_tokens=[eos] if eos else [],
    )


def read_with(side: PromptSide, other: PromptSide) -> PromptSide:
    """The side, with its gaps filled from the other's tokenizer and BOS."""
    vocabulary = other.vocabulary
    side = replace(side, bos=side.bos or other.bos)
    if side.ids is None:
        return side
    if vocabulary is not None and side.text is None:
        side = replace(side, text=vocabulary.text_of(side.ids), is_decoded=True)
    if vocabulary is not None and side.is_decoded:
        side = replace(side, text=_without_added_spaces(side, vocabulary))
    if side.bos_count is not None:
        return side
    if side.is_decoded:
        return replace(side, bos_count=_bos_in_text(side.text or "", side.bos))
    if vocabulary is not None:
        return replace(side, bos_count=bos_in_ids(side.ids or [], vocabulary.bos_id))
    return side


def _without_added_spaces(side: PromptSide, vocabulary: Vocabulary) -> str:
    """Decoded text without the spaces that SentencePiece puts first and after added tokens."""
    text = side.text or ""
    ids = side.ids or []
    trimmed = text.removeprefix(" ")
    for token_id in vocabulary.added.keys() & set(ids):
        token = vocabulary.added[token_id]
        trimmed = trimmed.replace(f"{token} ", token)
    if trimmed != text and vocabulary.encode(trimmed)[0] == ids:
        return trimmed
    return text
