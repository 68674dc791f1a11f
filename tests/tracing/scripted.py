"""A backend that plays a script, and a tokenizer for it. Neither needs torch or transformers."""

from dataclasses import dataclass, field

import tiktoken

from workbench.generation.assets import ModelAssets
from workbench.generation.backend import BackendReport, TokenEvent
from workbench.measuring.stopwatch import Clock

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def byte_assets():
    """A model that has one token for each byte, and no weights."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding(
        "bytes", pat_str=r"[\s\S]", mergeable_ranks=ranks, special_tokens={"<|end|>": 256}
    )
    return ModelAssets(encoding)


class SteppedClock(Clock):
    """A clock that moves only when it is told to."""

    seconds = 0.0

    def mark(self):
        return self.seconds


@dataclass
class ScriptedBackend:
    """Each choice's texts are sent a step at a time, without ids, as a server would send them."""

    choices: list[list[str]]
    step_ms: float = 20
    ending: str | None = "stop"
    error: Exception | None = None
    clock: SteppedClock = field(default_factory=SteppedClock)
    steps_run: int = 0
    asked: tuple | None = None

    def generate(self, inputs, params, receiver):
        self.asked = (inputs, params)
        for texts in zip(*self.choices, strict=True):
            if receiver.is_done:
                break
            self.steps_run += 1
            with receiver.stopwatch.phase("forward"):
                self.clock.seconds += self.step_ms / 1000
            for choice, text in enumerate(texts):
                receiver.send(TokenEvent(choice, text, receiver.stopwatch.now_ms()))
        if self.error:
            raise self.error
        if not receiver.is_done:
            for choice in range(len(self.choices)):
                now_ms = receiver.stopwatch.now_ms()
                receiver.send(TokenEvent(choice, "", now_ms, finish_reason=self.ending))
        return BackendReport(device="script")
