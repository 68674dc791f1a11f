"""Whether what precedes a trained answer is the prompt that a server would build for it."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from operator import itemgetter

from workbench.auditing.answers import text_of
from workbench.auditing.labels import LabelledSide
from workbench.auditing.reasoning import SAMPLE_REASONING
from workbench.auditing.trl_templates import trl_training_template
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import common_prefix, quote
from workbench.core.values import Json
from workbench.protocol.request import ChatRequest
from workbench.templates.capabilities import probe
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.render import Prompt
from workbench.templates.template import Template
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.run import Prepared
from workbench.tracing.template_work import unchecked_prompt

_QUOTED_CHARS = 30
_CONTEXT_CHARS = 12
_REACH_CHARS = 200  # How far around the end of a prompt a trial tokenizes.
_CACHED_TAIL_CHARS = 200


class ServingCheck:
    """Compares one training row with serving. `served` is the template that a server would use."""

    def __init__(self, prepared: Prepared, served: Template) -> None:
        assert prepared.prompt is not None and prepared.tokens is not None
        self._request = prepared.request
        self._template = prepared.template
        self._served = served
        self._prompt = prepared.prompt
        self._tokens = prepared.tokens
        self._vocabulary = prepared.assets.vocabulary
        self._is_converted = prepared.conversion is not None

    def prompt_for(self, index: int) -> Prompt | None:
        """What a server builds to get the message at `index`, or None if none would ask for it."""
        if index == 0 or self._request.messages[index - 1]["role"] == "assistant":
            return None
        return _render(self._request, self._served, index, asks=True, adapt=True)

    def difference(self, index: int, asking: Prompt) -> Finding | None:
        """A finding if the row's text or ids do not begin with those of a server's prompt."""
        if not self._prompt.text.startswith(asking.text):
            return self._other_text(index, asking)
        if self._template.code is not None:  # Such code makes its ids a message at a time.
            return None
        first, tail = self.tail_of(asking)
        ids = self._tokens.ids
        shared = common_prefix(tail, ids[first : first + len(tail)])
        if shared == len(tail):
            return None
        path = f"messages[{index}]"
        text = (
            f"The ids of the prompt for {path} are no prefix of the row's: "
            f"{_parting(tail[shared:], ids[first + shared :], self._vocabulary)}."
        )
        token = first + shared
        finding = Finding("prompt-not-prefix", "warning", text, "tokens", path=path, token=token)
        return self._with_remedy(finding, index, asking)

    def tail_of(self, asking: Prompt) -> tuple[int, list[int]]:
        """A prompt's ids from its last added token on, after the position of that token.

        A tokenizer first cuts a text at its added tokens, so the ids before one are settled.
        """
        ids = self._tokens.ids
        offsets = self._tokens.offsets
        first = bisect_right(offsets, len(asking.text), key=itemgetter(1)) - 1
        while first > 0 and ids[first] not in self._vocabulary.added:
            first -= 1
        if first > 0:
            tail = _ids_of(asking.text[offsets[first][0] :], self._vocabulary)
            if tail[:1] == [ids[first]]:
                return first, tail
        special = self._prompt.add_special_tokens
        return 0, self._vocabulary.encode(asking.text, add_special_tokens=special)[0]

    def _other_text(self, index: int, asking: Prompt) -> Finding:
        trained = self._prompt.text
        offset = common_prefix(asking.text, trained)
        start = max(offset - _CONTEXT_CHARS, 0)
        path = f"messages[{index}]"
        text = (
            f"Training differs from serving before {path}: the row has "
            f"{_excerpt(trained, start, offset)} where a server's prompt has "
            f"{_excerpt(asking.text, start, offset)}."
        )
        offset = min(offset, len(trained) - 1)
        line = self._prompt.span_at(offset).line if trained else None
        finding = Finding("serving-mismatch", "warning", text, line=line, path=path, offset=offset)
        return self._with_remedy(finding, index, asking)

    def _with_remedy(self, finding: Finding, index: int, asking: Prompt) -> Finding:
        """The finding with its remedy. It is an info if the row is sound as it is trained."""
        own = self._template
        remedy: str | None
        if self._served is not own and self._agree(
            self._request, index=index, trained=own, served=own
        ):
            remedy = (
                "The cause is the training template, and not the row. Serve with it too: before "
                "you save the model, set tokenizer.chat_template to it (trainer.chat_template in "
                "TRL)."
            )
            finding = replace(finding, severity="info", blame="template")
        elif (remedy := self._change_of_row(index, asking)) is None:
            remedy = self._change_of_template(index)
            finding = replace(finding, blame="template")
        return replace(finding, message=f"{finding.message} {remedy}")

    def _change_of_row(self, index: int, asking: Prompt) -> str | None:
        """The first change that makes training and serving agree when it is tried."""
        request = self._request
        trial = partial(self._agree, index=index, trained=self._template, served=self._served)
        if asking.findings and trial(request, adapt=False):
            change = asking.findings[0].message.partition(". ")[0].rstrip(".")
            return f"A server fits the request to the template ({change}). Do so in the row too."
        ended = _with_messages(request, request.messages[: index + 1])
        split = "Give each answer a row of its own, as the completion of the messages before it"
        is_last = index == len(request.messages) - 1
        if not is_last and trial(ended):
            return f"The template writes a turn otherwise once others follow it. {split}."
        for change, changed in self._changes(request, index):
            if trial(changed):
                return f"To mend it, {change}."
        for change, changed in () if is_last else self._changes(ended, index):
            if trial(changed):
                return f"{split}, and {change}."
        return None

    def _change_of_template(self, index: int) -> str:
        trial = partial(self._agree, self._request, index=index, served=self._served)
        of_trl = trl_training_template(self._template)
        special_tokens = self._template.special_tokens
        if of_trl is not None and trial(trained=of_trl.with_tokens(special_tokens)):
            return f"Train with {of_trl.name}, as assistant_only_loss=True does."
        return (
            "The cause is the template. Train and serve with one in which each answered chat "
            "begins with its generation prompt, token for token."
        )

    def _changes(self, request: ChatRequest, index: int) -> Iterator[tuple[str, ChatRequest]]:
        """Changes to a row that are worth a trial, each in words and as the changed row."""
        message = request.messages[index]
        words = text_of(message)
        if words != words.lstrip():
            trimmed = _with_fields(request, index, content=words.lstrip())
            yield "remove the whitespace that begins the answer", trimmed
        has_reasoning = any(map(message.get, REASONING_FIELDS)) or "</think>" in words
        switches = probe(self._template.program(tools=bool(request.tools))).reasoning_switches
        for name in switches:
            yield _switched(request, name, has_reasoning)
        if has_reasoning:
            if "<think>" not in words:
                opened = _with_fields(request, index, content=f"<think>\n{words}")
                yield "begin the answer with '<think>\\n'", opened
            return
        reasoned = _with_fields(request, index, reasoning_content=SAMPLE_REASONING)
        give = "give the answer its reasoning, in reasoning_content"
        yield give, reasoned
        thought = f"<think>\n{SAMPLE_REASONING}\n</think>\n\n"
        inline = _with_fields(request, index, content=thought + words)
        yield "begin the answer with its reasoning, between '<think>\\n' and '</think>'", inline
        for name in switches:
            change, switched = _switched(reasoned, name, True)
            yield f"{give}, and {change}", switched

    def _agree(
        self,
        request: ChatRequest,
        *,
        index: int,
        trained: Template,
        served: Template,
        adapt: bool = True,
    ) -> bool:
        asking = _render(request, served, index, asks=True, adapt=adapt)
        length = len(request.messages)
        row = _render(request, trained, length, asks=False, adapt=self._is_converted)
        if asking is None or row is None or not row.text.startswith(asking.text):
            return False
        if SAMPLE_REASONING in str(request.messages[index]) and SAMPLE_REASONING not in row.text:
            return False  # Advice to add reasoning is of no use if that is dropped.
        end = len(asking.text)
        start = max(end - _REACH_CHARS, 0)
        tail = self._vocabulary.encode_ids(asking.text[start:])
        around = self._vocabulary.encode_ids(row.text[start : end + _REACH_CHARS])
        return around[: len(tail)] == tail


def _switched(request: ChatRequest, name: str, value: bool) -> tuple[str, ChatRequest]:
    variables = {**(request.chat_template_kwargs or {}), name: value}
    change = (
        f"set {name} to {str(value).lower()} in the row's chat_template_kwargs and in requests "
        "to the server"
    )
    return change, request.model_copy(update={"chat_template_kwargs": variables})


def _with_fields(request: ChatRequest, index: int, **changed: object) -> ChatRequest:
    messages = list(request.messages)
    messages[index] = {**messages[index], **changed}
    return _with_messages(request, messages)


def plain_prefix(side: LabelledSide) -> Iterator[Finding]:
    """A finding if a token joins the end of a plain prompt with the start of its completion."""
    prompt_ids = side.prompt_ids or []
    vocabulary = side.prepared.assets.vocabulary
    shared = common_prefix(prompt_ids, side.ids)
    if vocabulary.special.issuperset(prompt_ids[shared:]):  # The tokenizer ends each text so.
        return
    prompt = side.prepared.request.messages[0]["content"]
    remedy = "End the prompt where a token ends, as before a space."
    if prompt != prompt.rstrip():
        remedy = "Move the whitespace that ends the prompt to the start of the completion."
    text = (
        "The prompt's ids are no prefix of those of prompt and completion: "
        f"{_parting(prompt_ids[shared:], side.ids[shared:], vocabulary)}. {remedy}"
    )
    yield Finding("prompt-not-prefix", "warning", text, "tokens", token=shared, blame="data")


def _parting(of_prompt: list[int], of_row: list[int], vocabulary: Vocabulary) -> str:
    return (
        f"the prompt ends with {quote(vocabulary.text_of(of_prompt), _QUOTED_CHARS)}, where the "
        f"row has the token {quote(vocabulary.text_of(of_row[:1]), _QUOTED_CHARS)}, so the model "
        "is never trained on the tokens that it will be asked with"
    )


def _excerpt(text: str, start: int, offset: int) -> str:
    return quote(text[start : offset + _QUOTED_CHARS], _CONTEXT_CHARS + _QUOTED_CHARS)


def _with_messages(request: ChatRequest, messages: list[Json]) -> ChatRequest:
    return request.model_copy(update={"messages": messages})


def _render(
    request: ChatRequest, template: Template, end: int, *, asks: bool, adapt: bool
) -> Prompt | None:
    """The prompt of the messages before `end`, or None if the template fails on them."""
    changes = {
        "messages": request.messages[:end],
        "add_generation_prompt": asks,
        "continue_final_message": None,
    }
    try:
        return unchecked_prompt(request.model_copy(update=changes), template, adapt=adapt)
    except WorkbenchError:
        return None


def _ids_of(text: str, vocabulary: Vocabulary) -> list[int]:
    if len(text) <= _CACHED_TAIL_CHARS:
        return _cached_ids_of(text, vocabulary)
    return vocabulary.encode_ids(text)


@lru_cache(maxsize=16)  # Most prompts end with the same header.
def _cached_ids_of(text: str, vocabulary: Vocabulary) -> list[int]:
    return vocabulary.encode_ids(text)
