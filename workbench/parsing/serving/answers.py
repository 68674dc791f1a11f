"""A template's samples as a server gets them: whatever follows the generation prompt.

A template writes an earlier turn whole, with the `<think>` that its generation prompt has already,
or with no reasoning at all. A parser that reads only that would fail on the model's real output.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.core.values import Json
from workbench.parsing.formats.compiler.literals import TAG
from workbench.parsing.formats.inference.examine import Examination
from workbench.parsing.formats.inference.outline import Outline
from workbench.parsing.formats.inference.proof import ONE_CALL, calls_of
from workbench.parsing.formats.inference.samples import CONTENT, REASONING, Sample, SampleWriter
from workbench.parsing.formats.spec import Format
from workbench.parsing.formats.syntax import ReasoningSyntax
from workbench.parsing.serving.made_up import made_up_call
from workbench.protocol.response import Message
from workbench.templates.engine.program import Program
from workbench.templates.prober import Prober

SHOWN = "the sample"

_SWITCHES = ("thinking", "enable_thinking")  # Those that servers look for in a request.


@dataclass(frozen=True)
class ServedAnswer:
    """A model's output, what a server knows of the request, and what the client should get."""

    name: str
    """The part of the round trip that it stands for."""
    text: str
    message: Message
    tools: list[Json]
    prompt_end: str = ""
    """What follows the user's words in the prompt."""
    starts_in_reasoning: bool = False
    thinking: bool | None = None
    """Whether the request turns thinking on or off. With None it says nothing of it."""
    after_reasoning: str = ""
    """The text without its think block."""

    def is_read_as(self, got: Message) -> bool:
        """Whether a parser's message is the right one, but for whitespace around its texts."""
        wanted = self.message
        if (got.content or "").strip() != (wanted.content or ""):
            return False
        if (got.reasoning or "").strip() != (wanted.reasoning or ""):
            return False
        try:
            return calls_of(got) == calls_of(wanted)
        except ValueError:
            return False

    def without_reasoning(self) -> "ServedAnswer":
        """What a reasoning parser leaves for the tool parser."""
        message = self.message.model_copy(update={"reasoning": None})
        return ServedAnswer(self.name, self.after_reasoning, message, self.tools)


class ServedAnswers:
    """The answers that one template's model may give. `SHOWN` comes first, if there is one."""

    def __init__(self, program: Program, examined: Examination) -> None:
        self._prober = Prober(program)
        self._spec = examined.format
        outline = Outline.of(SampleWriter(program))
        self._reasoning = _think_markers(self._spec, outline)
        self.stops = list(outline.endings)
        """The markers at which a server stops, and which it leaves out."""
        if self._spec is not None and self._spec.syntax is not None:
            self.stops += self._spec.syntax.content.stops

        proved = {part.name for part in examined.proof if part.status == "proved"}
        samples = {name: each for name, each in examined.trials.samples.items() if name in proved}
        if examined.sample is not None:
            samples = {SHOWN: examined.sample, **samples}
        plain = examined.trials.samples.get("content")
        if plain is not None:
            samples = self._with_mentioned(samples, plain, is_mentioned=examined.is_mentioned)
        self._samples = samples
        self.all = [
            self._served(name, sample, self._variables_for(sample))
            for name, sample in samples.items()
        ]
        self.all += self._for_other_requests(samples)

    def shown_text(self) -> str:
        """The sample for people, after a think block if the model must close one first."""
        sample = self._samples.get(SHOWN) or self._samples.get("reasoning")
        if sample is None:
            return ""
        text = sample.text
        if not self.all[0].starts_in_reasoning or self._cut(text)[1] != text:
            return text
        return self._block(REASONING) + text

    def _with_mentioned(
        self, samples: dict[str, Sample], plain: Sample, *, is_mentioned: bool
    ) -> dict[str, Sample]:
        """The samples, with made-up ones for what the template only spells out the markers of."""
        samples = dict(samples)
        is_written = any(sample.message.reasoning for sample in samples.values())
        if self._reasoning is not None and not is_written:
            text = self._block(REASONING) + self._cut(plain.text)[1]
            message = Message(reasoning=REASONING, content=CONTENT)
            samples["reasoning"] = replace(plain, text=text, message=message)
        if is_mentioned and self._spec is not None:
            call = made_up_call(self._spec, plain)
            if call is not None:
                if self._reasoning is not None:
                    message = call.message.model_copy(update={"reasoning": REASONING})
                    call = replace(call, text=self._block(REASONING) + call.text, message=message)
                samples.pop(SHOWN, None)
                samples = {SHOWN: call, **samples}
        return samples

    def _variables_for(self, sample: Sample) -> Json:
        """The `chat_template_kwargs` of a request that gets this answer."""
        variables = dict(sample.request["chat_template_kwargs"])
        if sample.message.reasoning and self._switch_matters(True):
            variables |= dict.fromkeys(_SWITCHES, True)
        return variables

    def _for_other_requests(self, samples: dict[str, Sample]) -> list[ServedAnswer]:
        """Plain answers with thinking left alone and turned off. The same flags must read them."""
        can_turn_off = self._switch_matters(False) and self._prompts[False] is not None
        answers = []
        for name in ("content", ONE_CALL):
            sample = samples.get(name)
            if sample is None:
                continue
            if _switch_in(self._variables_for(sample)) is not None:
                answers.append(self._served(f"{name} with thinking left alone", sample, {}))
            if self._reasoning is not None and can_turn_off:
                off = dict.fromkeys(_SWITCHES, False)
                answers.append(self._served(f"{name} with thinking off", sample, off))
        return answers

    def _served(self, name: str, sample: Sample, variables: Json) -> ServedAnswer:
        thinking = _switch_in(variables)
        prompt_end = self._tail(sample.request["messages"][:1], sample.tools, variables) or ""
        text = sample.text
        for stop in self.stops:
            text = text.removesuffix(stop)

        state = self._state(prompt_end)
        thought, rest = self._cut(text)
        message = sample.message
        if self._reasoning is not None:
            if state == "open":
                thought = thought or REASONING
                text = thought + self._reasoning.close + rest
            elif state == "closed" or thinking is False:
                thought = ""
                text = rest.lstrip()
            elif rest == text and self._switch_matters(False):  # It thinks unless told not to.
                thought = REASONING
                text = self._block(thought) + rest
            message = message.model_copy(update={"reasoning": thought or None})
        return ServedAnswer(
            name=name,
            text=text,
            message=message,
            tools=sample.tools,
            prompt_end=prompt_end,
            starts_in_reasoning=state == "open",
            thinking=thinking,
            after_reasoning=rest.lstrip(),
        )

    def _switch_matters(self, is_on: bool) -> bool:
        """Whether turning thinking on, or off, changes the prompt."""
        return self._prompts[is_on] != self._prompts[None]

    @cached_property
    def _prompts(self) -> dict[bool | None, str | None]:
        """A prompt with thinking turned on, turned off, and left alone."""
        prompts = {}
        for value in (True, False, None):
            variables = {} if value is None else dict.fromkeys(_SWITCHES, value)
            messages = [self._prober.message("user")]
            asked = self._prober.render(messages, generation_prompt=True, variables=variables)
            prompts[value] = asked.text if asked else None
        return prompts

    def _tail(self, messages: list[Json], tools: list[Json], variables: Json) -> str | None:
        """What follows the last message's own text in a prompt, or None if it can't be rendered."""
        asked = self._prober.render(messages, tools, generation_prompt=True, variables=variables)
        if asked is None:
            return None
        return asked.text[max((span.end for span in asked.spans if span.path), default=0) :]

    def _state(self, prompt_end: str) -> str:
        """Whether a prompt leaves a think block "open" or "closed", or has "none"."""
        if self._reasoning is None:
            return "none"
        opened = prompt_end.rfind(self._reasoning.open.strip())
        if opened < 0 and self._close_ends_turns:
            return "none"
        closed = prompt_end.rfind(self._reasoning.close.strip())
        if opened == closed:
            return "none"
        return "open" if opened > closed else "closed"

    @property
    def _close_ends_turns(self) -> bool:
        """Whether the marker that closes reasoning closes any message, and so the user's too."""
        return self._reasoning is not None and self._reasoning.close.strip() in self.stops

    def _before_reasoning(self, tail: str) -> str:
        """The end of a prompt, without any think markers that it writes for the model."""
        if self._reasoning is None:
            return tail
        tail = tail.partition(self._reasoning.open.strip())[0]
        if self._close_ends_turns:
            return tail
        return tail.partition(self._reasoning.close.strip())[0]

    def _block(self, thought: str) -> str:
        assert self._reasoning is not None
        return self._reasoning.open + self._reasoning.label + thought + self._reasoning.close

    def _cut(self, text: str) -> tuple[str, str]:
        """The reasoning in a text, and the rest of it."""
        reasoning = self._reasoning
        if reasoning is None or reasoning.close.strip() not in text:
            return "", text
        block, _, rest = text.partition(reasoning.close.strip())
        before, _, thought = block.rpartition(reasoning.open.strip())
        if before.strip():
            rest = before + rest
        return thought.strip().removeprefix(reasoning.label.strip()).strip(), rest

    def start_anchors(self) -> list[str]:
        """The texts after which an answer begins: after a user's turn, and after a tool's."""
        chats: list[tuple[list[Json], list[Json]]] = [([self._prober.message("user")], [])]
        shown = self._samples.get(SHOWN)
        if shown is not None and shown.message.tool_calls:
            result = self._prober.result_message(shown.message.tool_calls[0].id)
            chats.append(([*shown.request["messages"][:2], result], shown.tools))
        anchors: list[str] = []
        for messages, tools in chats:
            tail = self._before_reasoning(self._tail(messages, tools, {}) or "")
            if not tail or any(tail.endswith(anchor) for anchor in anchors):
                continue
            unprompted = self._prober.render(messages, tools)
            anchors.append(_header(tail, unprompted.text if unprompted else ""))
        return list(dict.fromkeys(anchors))


def _think_markers(spec: Format | None, outline: Outline) -> ReasoningSyntax | None:
    """The markers of the template's think block, as the format knows them if it does."""
    if spec is None or outline.reasoning is None:
        return outline.reasoning
    if spec.syntax is None:
        return None  # Headers route reasoning, so it is no block before the answer.
    known = spec.syntax.reasoning
    if known is not None and known.close.strip() == outline.reasoning.close:
        return known
    return outline.reasoning


def _switch_in(variables: Json) -> bool | None:
    """What `chat_template_kwargs` say of thinking."""
    return next((bool(variables[switch]) for switch in _SWITCHES if switch in variables), None)


def _header(tail: str, unprompted: str) -> str:
    """The part of a prompt's end that asks for an answer. If none does, it is its last marker."""
    size = next(size for size in range(len(tail), -1, -1) if unprompted.endswith(tail[:size]))
    if tail[size:].strip():
        return tail[size:]
    return tail[max((tag.start() for tag in re.finditer(TAG, tail)), default=0) :]
