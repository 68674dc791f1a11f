"""What a template writes around reasoning and content, and at the end of a turn."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from workbench.core.values import Json
from workbench.parsing.formats.compiler.literals import TAG, is_markup
from workbench.parsing.formats.inference.samples import (
    CONTENT,
    NAMES,
    REASONING,
    Sample,
    SampleWriter,
)
from workbench.parsing.formats.syntax import ReasoningSyntax
from workbench.templates.engine.program import Program
from workbench.templates.masks import frame_of
from workbench.templates.prober import stand_in_tokens

_TAG = re.compile(TAG)
_THINK_TAG = re.compile(
    r"[<\[◁][^<>\[\]\s◁▷]{0,24}?(?i:think|thought|reason|inner)[^<>\[\]\s◁▷]{0,24}[>\]▷]"
)
_CLOSING = re.compile(r"(?i)/|end|close|suffix|stop")
_OPENING_OR_CLOSING = re.compile(r"(?i)/|end|close|suffix|stop|start|begin|open|prefix|[_|:]")


def units(text: str) -> list[str]:
    """Markup, cut into the stretches that each say one thing.

    >>> units("</think>\\n<answer><|open|>text<|sep|>")
    ['</think>', '<answer>', '<|open|>text<|sep|>']

    Lines are apart, and so are two tags. A word that is glued to a tag stays with it.
    """
    tags = list(_TAG.finditer(text))
    cuts = [
        one.end() for one, other in pairwise(tags) if not text[one.end() : other.start()].strip()
    ]
    stretches = [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
    lines = [line.strip() for stretch in stretches for line in stretch.split("\n")]
    return [line for line in lines if line]


@dataclass(frozen=True)
class Outline:
    """The markup of a turn that has nothing to do with calls."""

    reasoning: ReasoningSyntax | None
    content_open: str
    content_close: str
    endings: tuple[str, ...]
    """What may end a turn. Servers stop there, so it is no part of an output."""
    header: str
    """What begins an assistant's turn."""

    @classmethod
    def of(cls, writer: SampleWriter) -> Self:
        plain = writer.write(content=CONTENT)
        lead, _, ending = (plain.text if plain else "").partition(CONTENT)
        reasoning = _written_reasoning(writer, lead) or _mentioned_reasoning(writer.program)
        content_open = without_reasoning(lead, reasoning).strip()
        endings = units(ending)
        content_close = endings.pop(0) if content_open and len(endings) > 1 else ""
        eos_token = stand_in_tokens(writer.program)["eos_token"]
        header = frame_of(writer.program).header.strip()
        return cls(reasoning, content_open, content_close, (eos_token, *reversed(endings)), header)

    def tables(self) -> Json:
        """The `[reasoning]` and `[content]` of a format file, where there are any."""
        tables: Json = {}
        if self.reasoning is not None:
            tables["reasoning"] = self.reasoning.model_dump(exclude_defaults=True)
        if self.content_open:
            tables["content"] = {"open": self.content_open}
        if self.content_close:
            tables["content"]["close"] = self.content_close
        return tables

    def output_of(self, sample: Sample | None) -> Sample | None:
        """The sample as a server would get it: without its ending, and perhaps in reasoning.

        None if the template turns it into something else: content into reasoning, or one message
        into several turns.
        """
        if sample is None:
            return None
        text = sample.text.rstrip()
        for ending in self.endings:
            text = text.removesuffix(ending).rstrip()
        if self._is_several_turns(text):
            return None
        if self.reasoning is not None and self.reasoning.close not in text:
            text = text.removeprefix(self.reasoning.open)  # It is a prompt's, left for a prefill.
        elif self.reasoning is not None:
            thought = text.partition(self.reasoning.close)[0].partition(self.reasoning.open)[2]
            if CONTENT in thought:
                return None
        thinking = self._starts_in_reasoning(sample)
        if self.reasoning is not None and not thinking:
            text = text.removeprefix(self.reasoning.close)  # A prompt's too, with thinking off.
        return replace(sample, text=text, thinking=thinking)

    def _is_several_turns(self, text: str) -> bool:
        """Whether a turn ends and another begins. Some formats do that after reasoning too."""
        closing = self.reasoning.close if self.reasoning else ""
        return bool(self.header) and any(
            self.header in text.partition(ending)[2] for ending in self.endings if ending != closing
        )

    def _starts_in_reasoning(self, sample: Sample) -> bool | None:
        if self.reasoning is None:
            return None
        opening = self.reasoning.open
        closing = self.reasoning.close
        is_open = sample.lead.rfind(opening) > sample.lead.rfind(closing)
        return True if is_open and closing in sample.text else None


def without_reasoning(lead: str, reasoning: ReasoningSyntax | None) -> str:
    """The text before an answer or a call, without the reasoning block at its start."""
    if reasoning is None:
        return lead
    before, closing, rest = lead.partition(reasoning.close)
    if closing and (reasoning.open in before or not before.strip()):
        return rest
    return lead.lstrip().removeprefix(reasoning.open)


def _written_reasoning(writer: SampleWriter, plain_lead: str) -> ReasoningSyntax | None:
    """The markers around reasoning that the template writes out."""
    sample = writer.write(content=CONTENT, reasoning=REASONING)
    sample = sample or writer.write([(NAMES[0], {"port": "Brest"})], reasoning=REASONING)
    if sample is None:
        return None
    lead, _, rest = sample.text.partition(REASONING)
    gap = re.split(f"{re.escape(CONTENT)}|{NAMES[0]}", rest)[0].strip()
    opening = units(lead) or units(sample.lead)
    closing = units(gap.removesuffix(plain_lead.strip())) or units(gap)
    if CONTENT in lead or not opening or not closing:
        return None
    return ReasoningSyntax(open=opening[-1], close=closing[0])


def _mentioned_reasoning(program: Program) -> ReasoningSyntax | None:
    """The think markers of a template that only opens the block, or only cuts it from history."""
    tags = list(dict.fromkeys(filter(is_markup, _THINK_TAG.findall(program.literals))))
    closings = [tag for tag in tags if _CLOSING.search(tag)]
    openings = [tag for tag in tags if tag not in closings]
    for closing in closings:
        for opening in openings:
            if _OPENING_OR_CLOSING.sub("", opening) == _OPENING_OR_CLOSING.sub("", closing):
                return ReasoningSyntax(open=opening, close=closing)
    for closing in closings:
        if closing[1] == "/":
            return ReasoningSyntax(open=closing[0] + closing[2:], close=closing)
    if "<think>" in openings:
        return ReasoningSyntax(open="<think>", close="</think>")
    return None
