"""The round trip: does a format read back what the template writes?"""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from workbench.parsing.engine import Engine
from workbench.parsing.formats.inference.outline import Outline
from workbench.parsing.formats.inference.samples import (
    CONTENT,
    NAMES,
    REASONING,
    NamedArguments,
    Sample,
    SampleWriter,
)
from workbench.parsing.formats.spec import Format
from workbench.parsing.sink import DISCARDED
from workbench.protocol.request import tool_schemas
from workbench.protocol.response import Message, assemble

Status = Literal["proved", "failed", "not written"]

_TIDE, _WIND = NAMES
_BREST = [(_TIDE, {"port": "Brest"})]
_TYPED = {"code": "0042", "days": 2, "depth": -1.5, "metric": True, "wait": False, "zone": "7"}
_NESTED = {"ports": ["Brest", "Cork"], "stops": [{"days": 2, "port": "Oban"}], "when": {"hour": 6}}
_RANDOM_CHUNKINGS = 2


class _Answer(NamedTuple):
    calls: list[NamedArguments]
    content: str = ""
    reasoning: str = ""


ONE_CALL = "one call"
_ANSWERS = {
    "content": _Answer([], CONTENT),
    "reasoning": _Answer([], CONTENT, REASONING),
    ONE_CALL: _Answer(_BREST),
    "several arguments": _Answer([(_TIDE, {"port": "Brest", "unit": "metres"})]),
    "several calls": _Answer([*_BREST, (_WIND, {"port": "Cork"})]),
    "no arguments": _Answer([(_TIDE, {})]),
    "typed values": _Answer([(_TIDE, _TYPED)]),
    "nested values": _Answer([(_TIDE, _NESTED)]),
    "quotes": _Answer([(_TIDE, {"port": "L'Aber \"Wrac'h\", C:\\new {1 < 2}"})]),
    "newlines": _Answer([(_TIDE, {"port": "\n  Brest,\n\n\tFrance\n"})]),
    "non-ASCII text": _Answer([(_TIDE, {"port": "Île de Sein 潮 🌊"})]),
    "dotted names": _Answer([("sea.get-tide_v2", {"port": "Brest"})]),
    "content beside calls": _Answer(_BREST, CONTENT),
    "reasoning beside calls": _Answer(_BREST, reasoning=REASONING),
}
_SHOWN = [(_TIDE, {"days": 2, "port": "Brest"})]


@dataclass(frozen=True, slots=True)
class ProofPart:
    """One part of the round trip, with what the template writes for it."""

    name: str
    status: Status
    output: str


class ReadBack(NamedTuple):
    """What a format makes of a sample. It is clean if nothing was discarded or forgiven."""

    message: Message
    is_right: bool
    is_clean: bool


class Trials:
    """A template's samples for each part of the proof."""

    def __init__(self, writer: SampleWriter, outline: Outline) -> None:
        self._writer = writer
        self._outline = outline
        samples = {name: self._write(answer) for name, answer in _ANSWERS.items()}
        self.samples = {name: sample for name, sample in samples.items() if sample is not None}

    def _write(self, answer: _Answer) -> Sample | None:
        sample = self._writer.write(
            answer.calls, content=answer.content, reasoning=answer.reasoning
        )
        return self._outline.output_of(sample)

    def shown_sample(self, spec: Format | None) -> Sample | None:
        """The sample for people and for other parsers: the fullest that the format reads."""
        answers = [_Answer(_SHOWN, reasoning=REASONING), _Answer(_SHOWN), _Answer(_BREST)]
        samples = list(filter(None, map(self._write, answers)))
        for sample in samples:
            if spec is not None and read(spec, sample).is_right:
                return sample
        return samples[-1] if samples else self.samples.get("reasoning")

    def readings(self, spec: Format) -> dict[str, ReadBack]:
        """What the format makes of each sample, fed whole."""
        return {name: read(spec, sample) for name, sample in self.samples.items()}

    def proof(self, spec: Format | None) -> list[ProofPart]:
        """Each part, tried whole, by single characters and in random chunks."""
        parts = []
        for name in _ANSWERS:
            sample = self.samples.get(name)
            if sample is None:
                parts.append(ProofPart(name, "not written", ""))
                continue
            is_proved = spec is not None and all(
                read(spec, sample, chunks).is_right for chunks in _chunkings(sample.text)
            )
            parts.append(ProofPart(name, "proved" if is_proved else "failed", sample.text))
        return parts


def read(spec: Format, sample: Sample, chunks: list[str] | None = None) -> ReadBack:
    """Parse a sample. The engine is used bare, since a `Parse` would import jsonschema."""
    schemas = tool_schemas(sample.tools)
    engine = Engine(spec, sample.thinking, schemas, None, recording=chunks is None)
    deltas = [delta for chunk in chunks or [sample.text] for delta in engine.feed(chunk, None)]
    message = assemble([*deltas, *engine.finish()])
    return ReadBack(message, _is_same(message, sample.message), _is_clean(engine, sample.text))


def _is_same(got: Message, wanted: Message) -> bool:
    """Whether a message is the one that was rendered. A template may add reasoning of its own."""
    if (got.content or "").strip() != (wanted.content or ""):
        return False
    if wanted.reasoning and (got.reasoning or "").strip() != wanted.reasoning:
        return False
    try:
        return calls_of(got) == calls_of(wanted)
    except ValueError:
        return False


def calls_of(message: Message) -> list[tuple[str, str]]:
    """Each call's name and arguments, in a form in which 1 and true differ, and key order not."""
    functions = [call.function for call in message.tool_calls]
    return [
        (each.name, json.dumps(json.loads(each.arguments), sort_keys=True)) for each in functions
    ]


def _is_clean(engine: Engine, text: str) -> bool:
    if any(call.problem or call.is_cut for call in engine.sink.calls):
        return False
    for step in engine.transitions:
        move = engine.format.states[step.source].on.get(step.marker or "")
        if move is not None and move.recovers:
            return False
    fates = zip(text, engine.sink.ledger or b"", strict=False)
    return all(char.isspace() for char, fate in fates if fate == DISCARDED)


def _chunkings(text: str) -> Iterator[list[str]]:
    yield [text]
    yield list(text)
    chance = random.Random(text)
    for _ in range(_RANDOM_CHUNKINGS):
        cuts = sorted(chance.sample(range(len(text)), len(text) // 4))
        yield [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
