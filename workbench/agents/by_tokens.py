"""A log measured with its model's template and tokenizer.

The cache is taken to hold each conversation's latest prompt and what was generated after it, as
one slot of llama.cpp does.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.agents.answers import LoggedAnswer
from workbench.agents.logged import AgentRequest
from workbench.agents.meter import Reuse, end_of_history, first_new_turn
from workbench.agents.turns import KnownTurn
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.media.parts import has_media, modality_of
from workbench.protocol.changes import REASONING_KEYS, changes_between
from workbench.protocol.request import ChatRequest
from workbench.templates.adapt import decode_arguments
from workbench.templates.checks import ROW_CHECKS, Check, loss_mask, stability
from workbench.templates.engine.source_map import Span
from workbench.templates.render import Prompt
from workbench.templates.template import Template
from workbench.tokens import checks
from workbench.tokens.pieces import PiecedTokens, PieceEncoder
from workbench.tokens.prefix import rendered_answer
from workbench.tracing.template_work import adapted_prompt

_CHECKS: tuple[Check, ...] = (
    *(check for check in ROW_CHECKS if check is not loss_mask.generation_tags),
    stability.date,
)
# A template may trim an answer, or close it with other whitespace. That is not worth a finding.
_SLACK_TOKENS = 2
_BRIEF = [{"role": "user", "content": "Go on."}]
_UNCOUNTED_MEDIA = Finding(
    "uncounted-media",
    "info",
    "Images and other media count only as their placeholders here, so the server's counts are "
    "higher. Trace the request for their real size.",
    "tokens",
    subject="log",
)


class TokenPrompt:
    """A request's rendered prompt, and its tokens."""

    def __init__(self, request: AgentRequest, prompt: Prompt, pieces: PiecedTokens) -> None:
        self.request = request
        self.prompt = prompt
        self.pieces = pieces
        self.text = prompt.text
        self.spans: Sequence[Span] = prompt.spans
        self.tokens: int | None = len(pieces)

    def tokens_between(self, start: int, end: int) -> int:
        return self.pieces.count_before(end) - self.pieces.count_before(start)


@dataclass(frozen=True)
class _Output:
    """What a request's answer left in the cache. `message` is None unless it was sent back."""

    text: str = ""
    ids: tuple[int, ...] = ()
    message: Json | None = None


class TokenMeter:
    """The `Meter` of a model whose tokenizer we have."""

    def __init__(self, assets: ModelAssets, template: Template) -> None:
        self.model: str | None = assets.name
        self._context_length = assets.context_length
        self._vocabulary = assets.vocabulary
        self._template = template
        self._encoder = PieceEncoder(assets.vocabulary, template)

    def measure(self, request: AgentRequest) -> TokenPrompt:
        prompt = self._prompt(request.chat)
        return TokenPrompt(request, prompt, self._encoder.encode(prompt))

    def render(self, chat: ChatRequest) -> str:
        return self._prompt(chat).text

    def _prompt(self, chat: ChatRequest) -> Prompt:
        """Its paths point into `chat`: mapping every span back would cost more than the render."""
        return adapted_prompt(chat, self._template, _CHECKS)

    def findings(self, prompt: TokenPrompt, new_from: int) -> list[Finding]:
        found = [*prompt.prompt.findings, *self._vocabulary.caveats]
        found += checks.context_overflow(len(prompt.pieces), self._context_length)
        found += self._control_tokens(prompt, new_from)
        if has_media(prompt.request.chat.messages):
            found.append(_UNCOUNTED_MEDIA)
        return found

    def _control_tokens(self, prompt: TokenPrompt, new_from: int) -> Iterator[Finding]:
        """Control tokens in the new messages. No other token needs its offsets."""
        pieces = prompt.pieces
        first = pieces.count_before(new_from)
        control = checks.control_ids(self._vocabulary, prompt.prompt.template_source)
        numbered = enumerate(pieces.ids_from(first), first)
        markers = {token: token_id for token, token_id in numbered if token_id in control}
        offsets = [(pieces.start_of(token), pieces.start_of(token + 1)) for token in markers]
        ids = list(markers.values())
        prompt_checks = checks.PromptChecks(prompt.prompt, ids, offsets, [], self._vocabulary)
        for finding in prompt_checks.control_tokens():
            yield replace(finding, token=list(markers)[finding.token or 0], subject=finding.path)

    def shared(self, prompt: TokenPrompt, other: TokenPrompt) -> Reuse:
        tokens = prompt.pieces.shared_with(other.pieces)
        chars = prompt.pieces.start_of(tokens)
        new_media = _first_new_media(prompt, other.request.chat)
        if new_media is not None and new_media < chars:
            chars = new_media
            tokens = prompt.pieces.count_before(new_media)
        return Reuse(tokens=tokens, chars=chars, earlier=other.request.chat, cached_text=other.text)

    def reuse(self, prompt: TokenPrompt, earlier: TokenPrompt) -> Reuse:
        reuse = self.shared(prompt, earlier)
        output = self._output(earlier, prompt)
        tokens = reuse.tokens or 0
        if tokens == len(earlier.pieces):
            tokens += common_prefix(output.ids, tuple(prompt.pieces.ids_from(tokens)))
            reuse = replace(reuse, tokens=tokens, chars=prompt.pieces.start_of(tokens))
        cached_tokens = len(earlier.pieces)
        if output.message is not None:  # An answer that was thrown away is not computed twice.
            cached_tokens += len(output.ids)
            answered = _with_message(reuse.earlier, output.message)
            reuse = replace(reuse, earlier=answered, cached_text=earlier.text + output.text)

        offset = common_prefix(reuse.cached_text, prompt.text)
        new_media = _first_new_media(prompt, earlier.request.chat)
        if new_media is not None:
            offset = min(offset, new_media)
        if offset == len(reuse.cached_text):
            return reuse
        history_end = end_of_history(prompt, earlier.request, has_answer=bool(output.message))
        lost = max(min(cached_tokens, prompt.pieces.count_before(history_end)) - tokens, 0)
        if offset >= len(earlier.text) and lost <= _SLACK_TOKENS:
            return reuse
        lost_chars = prompt.pieces.start_of(tokens + lost) - reuse.chars
        return replace(reuse, break_offset=offset, lost_tokens=lost, lost_chars=lost_chars)

    def _output(self, earlier: TokenPrompt, prompt: TokenPrompt) -> _Output:
        """The earlier request's output: its logged answer, or else the one in `prompt`."""
        request = prompt.request
        answer = earlier.request.answer
        position = first_new_turn(request, earlier.request)
        following = [turn for turn in request.turns[position:][:1] if turn.role == "assistant"]
        echo = following[0] if following else None
        turn = answer.turn or echo
        if turn is None:
            return _Output()
        message = None
        if echo is not None and _is_same_answer(echo, turn):
            message = _as_answered(echo, turn)
        text = self._output_text(earlier, prompt, message or turn.message, turn)
        ids = self._encode(text)
        limit = answer.output_tokens
        if answer.turn is None and limit is None:
            chat = earlier.request.chat
            most = chat.max_completion_tokens or chat.max_tokens
            if most is not None and len(ids) > most + _SLACK_TOKENS:
                return _Output()  # The model can't have written what stands in the history.
        if limit is not None and len(ids) != limit:
            verbatim = _with_own_arguments(text, turn)
            if verbatim != text and len(self._encode(verbatim)) == limit:
                text = verbatim
                ids = self._encode(text)
        if answer.finish_reason == "length" or (answer.message and answer.turn is None):
            message = None  # Of an answer that was cut off, a client makes what it can.
        # The last token was sampled, and never fed to the model.
        if ids and ids[-1] in self._vocabulary.eos_ids:
            text = text.removesuffix(self._vocabulary.token_text(ids.pop()))
        if limit is not None:
            del ids[max(limit - 1, 0) :]
        return _Output(text, tuple(self._as_generated(ids, answer)), message)

    def _as_generated(self, ids: list[int], answer: LoggedAnswer) -> list[int]:
        """The ids, as far as the answer's `logprobs` don't show that the model wrote others.

        It may split a word otherwise than its tokenizer does, or space a call in its own way.
        """
        listed = answer.token_bytes
        spelled = list(map(self._vocabulary.token_bytes, ids))
        # Some servers list only the content's tokens, or give no bytes for some.
        is_whole = len(listed) == answer.output_tokens and listed[:1] == spelled[:1]
        is_spelled = all(listed[:-1]) and "\ufffd".encode() not in b"".join(listed)
        if (is_whole and is_spelled) or b"".join(listed).startswith(b"".join(spelled)):
            return ids[: common_prefix(spelled, listed)]
        return ids

    def _encode(self, text: str) -> list[int]:
        return self._vocabulary.encode_inside(text, as_plain_text=False)

    def _output_text(
        self, earlier: TokenPrompt, prompt: TokenPrompt, message: Json, turn: KnownTurn
    ) -> str:
        """An answer as the template writes a final turn, which is how the model learnt to.

        Most templates write it the same after any history. If the next prompt bears that out, the
        whole history need not be rendered again.
        """
        chat = earlier.request.chat
        brief = chat.model_copy(update={"messages": _BRIEF, "tools": chat.tools and chat.tools[:1]})
        text = self._final_turn(brief, None, message)
        if not text or text not in prompt.text:
            text = self._final_turn(chat, earlier.prompt, message)
        reasoning = turn.reasoning.strip()
        if reasoning not in text:  # The template never writes it, but the model did.
            return f"{reasoning}\n{text}"
        return text

    def _final_turn(self, chat: ChatRequest, asked: Prompt | None, message: Json) -> str:
        try:
            asked = asked or self._prompt(chat)
            answered = _with_message(chat, message)
            return rendered_answer(answered, len(chat.messages), asked, self._template)[0]
        except WorkbenchError:
            return ""


def _with_message(chat: ChatRequest, message: Json) -> ChatRequest:
    return chat.model_copy(update={"messages": [*chat.messages, message]})


def _is_same_answer(echo: KnownTurn, answer: KnownTurn) -> bool:
    """Whether a message in the history is that answer, whatever the client has done to it."""
    if echo.gist == answer.gist:
        return True
    if answer.calls:
        call_ids = {call["id"] for call in answer.calls if call["id"]}
        return any(isinstance(call["id"], str) and call["id"] in call_ids for call in echo.calls)
    return bool(echo.text.strip()) and echo.text.strip() in answer.text


def _as_answered(echo: KnownTurn, answer: KnownTurn) -> Json:
    """The history's message with the answer's values, so that only real changes are differences."""
    message = dict(echo.message)
    if echo is answer:
        return message
    if echo.text != answer.text:
        message["content"] = answer.text
    if echo.reasoning != answer.reasoning:
        keys = [key for key in REASONING_KEYS if message.get(key)] or [REASONING_KEYS[0]]
        message |= dict.fromkeys(keys, answer.reasoning)
    if echo.calls != answer.calls:
        message["tool_calls"] = answer.message.get("tool_calls")
    return message


def _with_own_arguments(text: str, answer: KnownTurn) -> str:
    """The text with each call's arguments as the server gave them, not as templates write them."""
    for call in answer.calls:
        arguments = call["arguments"]
        decoded = decode_arguments(arguments) if isinstance(arguments, str) else None
        if decoded:
            text = text.replace(json.dumps(decoded, ensure_ascii=False), arguments, 1)
    return text


def _first_new_media(prompt: TokenPrompt, earlier: ChatRequest) -> int | None:
    """Where the first placeholder stands whose image has changed, which no text shows."""
    chat = prompt.request.chat
    if not has_media(earlier.messages):
        return None
    for change in changes_between(earlier, chat):
        if change.message is None or len(change.keys) < 5 or change.keys[2] != "content":
            continue
        position = change.keys[3]
        if not modality_of(chat.messages[change.message]["content"][position]):
            continue
        item = f"messages[{change.message}].content[{position}]"
        start = next((span.start for span in prompt.spans if span.item == item), None)
        if start is not None:
            return start
    return None
