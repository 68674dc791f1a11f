"""A training example as it was read from a row, and the recipe by which a trainer uses it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from workbench.core.errors import WorkbenchError
from workbench.core.text import listing
from workbench.core.validation import require_count
from workbench.core.values import Json

Mode = Literal["whole", "completion", "assistant"]
"""Which tokens a trainer computes its loss on."""

Part = Mode | Literal["nothing"]
"""Which tokens of one row are trained. A row that is only a prompt has none."""

Packing = Literal["bfd", "bfd_split", "wrapped"]
"""TRL's ways to pack rows. Only the first cuts off what passes the maximum length."""


class ExampleSide(NamedTuple):
    """One sequence of an example, as a request in OpenAI's form.

    The first `prompt_messages` messages are the prompt, if the row has one. `name` is "chosen" or
    "rejected" in a pair. With `is_plain`, the messages only hold strings that get no template.
    With `is_served`, they were sent to a server, and are fitted to the template as it does.
    """

    request: Json
    prompt_messages: int | None = None
    name: str | None = None
    is_plain: bool = False
    is_served: bool = False


class TrainingExample(NamedTuple):
    """A row to train on. `form` names its layout, and `part` is trained unless a mode is given."""

    form: str
    sides: tuple[ExampleSide, ...]
    part: Part

    @property
    def kind(self) -> str:
        """What the report counts it as: "chat", "text", "preference" or "prompt"."""
        if len(self.sides) > 1:
            return "preference"
        if self.part == "nothing":
            return "prompt"
        if self.sides[0].is_plain:
            return "text"
        return "chat"


@dataclass(frozen=True)
class Recipe:
    """The trainer's settings that decide a row's labels. Without a `mode`, the row's form does."""

    mode: Mode | None = None
    max_length: int | None = None
    packing: Packing | None = None

    def __post_init__(self) -> None:
        _require_choice("mode", self.mode, get_args(Mode))
        _require_choice("packing", self.packing, get_args(Packing))
        if self.max_length is not None:
            require_count("max_length", self.max_length)
        elif self.packing is not None:
            raise WorkbenchError("Packing fills sequences of a maximum length. Give one.")

    @property
    def cut(self) -> int | None:
        """The length past which a row's tokens are lost, if there is one."""
        if self.packing in ("bfd_split", "wrapped"):
            return None
        return self.max_length

    def part_of(self, example: TrainingExample) -> Part:
        """What is trained of an example. A mode that does not apply to it falls back as in TRL."""
        if self.mode is None or example.kind in ("preference", "prompt"):
            return example.part
        (side,) = example.sides
        if self.mode == "completion" and side.prompt_messages is None:
            return "whole"
        if self.mode == "assistant" and side.is_plain:
            return example.part
        return self.mode


def _require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise WorkbenchError(
            f"The {name} {value!r} is unknown. There are {listing(list(choices))}."
        )
