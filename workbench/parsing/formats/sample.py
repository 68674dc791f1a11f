"""A found format's sample as a parser's input, for the hosts that step through it."""

from typing import NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.parsing.formats.find import FoundFormat
from workbench.parsing.formats.load import load_format
from workbench.parsing.pieces import StandInTokens


class SampleOutput(NamedTuple):
    """The sample in chunks, and where it starts."""

    chunks: list[str]
    thinking: bool | None


def sample_output(found: FoundFormat) -> SampleOutput:
    """The sample, cut about as a model would stream it."""
    if not found.sample:
        raise WorkbenchError(
            f"{found.template} writes no sample of its format. Parse one of the model's outputs."
        )
    spec = load_format(found)
    thinking = None
    # A template may leave an empty think block out, although its prompt opens one.
    if found.opens_reasoning and spec.spellings[spec.think_markers[1]] in found.sample:
        thinking = True
    return SampleOutput(StandInTokens(spec).split(found.sample), thinking)
