"""What all the probes of one server share: its facts, its answers so far, and the token budget."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from workbench.core.errors import RenderError
from workbench.core.finding import Finding
from workbench.core.text import count
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.remote.connection import ChunkListener, Connection
from workbench.generation.remote.exchange import Exchange
from workbench.generation.remote.server import RemoteServer
from workbench.parsing.formats.detect import format_for, thinking_of
from workbench.parsing.served.context import AnswerContext
from workbench.probing import endings, questions
from workbench.probing.advice import Remedy
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import (
    EarlyVerdict,
    ProbeVerdict,
    SentRequest,
    failed,
    first_sentence,
    skipped,
)
from workbench.protocol.read import as_request
from workbench.templates.capabilities import Capabilities, probe
from workbench.templates.render import render
from workbench.templates.stops import answer_ends
from workbench.templates.template import Template
from workbench.tracing.causes.compare import PromptComparison, compare_prompts
from workbench.tracing.causes.sides import as_our_template

THINKING_TOKENS = 1024
"""The room that a model gets for its reasoning."""

# For a model whose template is not known.
_USUAL_STOP_TOKENS = (
    *("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|return|>", "<｜end▁of▁sentence｜>"),
    *("<|end_of_text|>", "<|endoftext|>", "</s>"),
)
_ANSWER_TOKENS = 32
_CHARS_PER_TOKEN = 3
_PAST_CAP_TOKENS = 8
_WORD_WITH_DIGIT = re.compile(r"\S*\d\S*")
_TEMPLATE_TOKENS = 200  # What a template may add to a request's own text.


class LoggedConnection(Connection):
    """A connection that can tell which questions the server has answered."""

    @cached_property
    def answered(self) -> list[SentRequest]:
        return []

    def send(
        self, route: str, body: Json | None = None, listener: ChunkListener | None = None
    ) -> Exchange:
        exchange = super().send(route, body, listener)
        if body is not None and exchange.status == 200:
            self.answered.append(SentRequest(route, body))
        return exchange


class ServerExam:
    """One server under examination. A request is sent once, however many probes read its answer.

    A question that gets no answer ends its probe, by raising `EarlyVerdict`.
    """

    def __init__(
        self,
        connection: LoggedConnection,
        reference: ModelAssets | None,
        served_name: str | None,
        budget: int,
    ) -> None:
        self.connection = connection
        self.server = RemoteServer(connection)
        self.reference = reference
        self.model = self.server.served_name(served_name)
        self.spent_tokens = 0
        self._budget = budget
        self._replies: dict[str, ProbeReply] = {}
        self.is_gone = False
        self._has_reported_refusal = False

    @cached_property
    def template(self) -> Template | None:
        """The reference's template, or else the server's own, if we can run that."""
        if self.reference is not None:
            return self.reference.template()
        template = as_our_template(self.server.template(self.model))
        with suppress(RenderError):
            if template is not None and render(questions.CAPITAL, template):
                return template
        return None

    @cached_property
    def capabilities(self) -> Capabilities | None:
        return probe(self.template.program(tools=True)) if self.template else None

    @cached_property
    def turn_ends(self) -> list[str]:
        """The markers with which the template ends an answer."""
        return answer_ends(self.template) if self.template else []

    @cached_property
    def stop_tokens(self) -> list[str]:
        """Those markers, and the model's EOS."""
        eos = self.template.special_tokens.get("eos_token") if self.template else None
        known = [*self.turn_ends, *filter(None, [eos])]
        return list(dict.fromkeys(known or _USUAL_STOP_TOKENS))

    @cached_property
    def servers_eos(self) -> str:
        """The text of the EOS token that the server states. It is empty if it states none."""
        template = self.server.template(self.model)
        return template.special_tokens.get("eos_token", "") if template else ""

    @cached_property
    def context_length(self) -> int | None:
        return self.server.context_length(self.model)

    @property
    def writes_tools(self) -> bool:
        """Whether the template tells the model of tools. One that is not known is taken to."""
        return self.capabilities is None or self.capabilities.tools

    @property
    def has_got_a_call(self) -> bool:
        """Whether the server has parsed any call so far."""
        return any(reply.message.tool_calls for reply in self._replies.values())

    @property
    def tokens_left(self) -> int:
        return max(self._budget - self.spent_tokens, 0)

    def plain_reply(self) -> ProbeReply:
        """The answer to a plain question. If there is none, only the first probe fails for it."""
        reply = self.attempt(questions.CAPITAL, _ANSWER_TOKENS)
        if reply.is_answered:
            return reply
        if self._has_reported_refusal:
            raise EarlyVerdict(skipped("The server does not answer even a plain question.", reply))
        self._has_reported_refusal = True
        raise EarlyVerdict(self.refusal(reply))

    def ask(self, request: Json, tokens: int = _ANSWER_TOKENS) -> ProbeReply:
        """The answer to a request, with room for `tokens` after any reasoning."""
        plain = self.plain_reply()
        if plain.has_thought or plain.context.thinking or (plain.is_cut and not plain.content):
            tokens += THINKING_TOKENS
        return self.send(request, tokens)

    def send(
        self, request: Json, max_tokens: int, *, prompt_tokens: int | None = None
    ) -> ProbeReply:
        """The answer to a request. A refusal fails the probe, and so does an end that is forced."""
        self.plain_reply()
        reply = self.attempt(request, max_tokens, prompt_tokens=prompt_tokens)
        if not reply.is_answered:
            raise EarlyVerdict(self.refusal(reply))
        if max_tokens > 1:  # Else only the prompt is of interest.
            forced = self._early_cut(reply) or self._early_stop(reply)
            if forced is not None:
                raise EarlyVerdict(forced)
        return reply

    def attempt(
        self, request: Json, max_tokens: int, *, prompt_tokens: int | None = None
    ) -> ProbeReply:
        """The answer to a request, or its refusal. `prompt_tokens` replaces our own estimate."""
        body = {**request, "max_tokens": max_tokens, "temperature": 0}
        if self.model is not None:
            body = {"model": self.model, **body}
        key = json.dumps(body)
        if key not in self._replies:
            if prompt_tokens is None:
                prompt_tokens = len(key) // _CHARS_PER_TOKEN + _TEMPLATE_TOKENS
            self._replies[key] = self._generate(body, prompt_tokens)
        return self._replies[key]

    def repeat(self, reply: ProbeReply) -> ProbeReply:
        """A new answer to a request that has been answered."""
        return self._generate(reply.body, reply.prompt_tokens or _TEMPLATE_TOKENS)

    def compare(self, reply: ProbeReply) -> PromptComparison:
        """The server's prompt for a reply's request, against the reference's."""
        answer = None if reply.failure else reply.answer
        return compare_prompts(self.server, reply.request, self.reference, answer=answer)

    def overrun_in(self, reply: ProbeReply) -> tuple[str, str] | None:
        """A stop token that the model wrote, and the text that it then ran on with."""
        text = reply.output.text if reply.output else reply.content
        for token in self.stop_tokens:
            after = text.partition(token)[2]
            for other in set(self.turn_ends) - {token}:  # Some turns end with two markers.
                after = after.replace(other, "")
            if after.strip():
                return token, after
        return None

    def refusal(self, reply: ProbeReply) -> ProbeVerdict:
        """The verdict on a request that got no answer."""
        finding = reply.failure or next(iter(reply.stream.problems.values()), None)
        is_other_page = reply.failure is None and not reply.answer.exchange.is_streamed
        if finding is None or (is_other_page and finding.code == "broken-stream"):
            message = f"The answer is no chat completion. Check the URL, {self.connection.url}."
            finding = Finding("broken-stream", "error", message, "response")
        if endings.is_about_context(finding):
            return endings.small_context(first_sentence(finding), reply, self.context_length)
        remedy: Remedy | None = None
        is_about_tools = "tools" in reply.body and "tool" in finding.message.lower()
        if is_about_tools and any(
            word in finding.message for word in ("parser", "jinja", "support")
        ):
            remedy = "tool-parser"
        # Refusals with one status may have different causes. Numbers don't tell them apart.
        words = _WORD_WITH_DIGIT.sub("…", finding.message)
        subject = remedy or f"{reply.answer.exchange.status}: {words}"
        finding = replace(finding, severity="error", subject=subject)
        return failed(first_sentence(finding), reply).because([finding], remedy)

    def _early_cut(self, reply: ProbeReply) -> ProbeVerdict | None:
        """The failure of an answer that a limit other than the request's has cut."""
        if not reply.is_cut_early:
            return None
        seen = endings.shortfall(reply)
        if endings.has_filled(reply, self.context_length):
            return endings.small_context(seen, reply, self.context_length)
        story = self.attempt(questions.STORY, (reply.generated_tokens or 0) + _PAST_CAP_TOKENS)
        if story.is_cut_early and story.generated_tokens == reply.generated_tokens:
            return endings.capped(reply)
        if self.plain_reply().finish_reason == "length":  # It may say so of every answer.
            return None
        seen += " Another prompt's was not, so the context is probably full."
        return endings.small_context(seen, reply, self.context_length)

    def _early_stop(self, reply: ProbeReply) -> ProbeVerdict | None:
        """The failure of an answer that the server has ended at ordinary text."""
        token = endings.plain_stop(reply, self.reference)
        if token is None:
            return endings.hidden_stop(reply, self.plain_reply(), self.reference)
        if token == self.servers_eos:
            return endings.wrong_eos(reply, token, self.reference)
        return endings.stopped_early(reply, token)

    def _generate(self, body: Json, prompt_tokens: int) -> ProbeReply:
        needed = prompt_tokens + body["max_tokens"]
        left = self.tokens_left
        if needed > left:
            reason = f"It may take {count(needed, 'token')}, and the budget has {left:,} left."
            raise EarlyVerdict(skipped(reason))
        answer = self.server.answer(body, may_ask_twice=False)
        exchange = answer.exchange
        if exchange.is_abandoned:
            raise KeyboardInterrupt
        self.is_gone = exchange.status is None
        reply = ProbeReply(answer, self._context_of(body))
        if exchange.status == 200:
            generated = reply.generated_tokens or len(reply.content) // _CHARS_PER_TOKEN
            self.spent_tokens += (reply.prompt_tokens or prompt_tokens) + generated
        return reply

    def _context_of(self, body: Json) -> AnswerContext:
        """What the template says of how the answer to a request is written."""
        request = as_request(body)
        if self.template is None:
            return AnswerContext(request=request)
        try:
            spec, doubts = format_for(request, self.template, None)
            thinking = thinking_of(render(request, self.template), request, spec)
        except RenderError:
            return AnswerContext(request=request)
        is_guess = bool(doubts) or (bool(request.tools) and not self.writes_tools)
        return AnswerContext(
            request=request,
            format=None if is_guess else spec,
            thinking=thinking,
            stop_tokens=self.turn_ends,
            context_length=self.context_length,
        )
