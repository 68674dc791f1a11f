"""One exchange between a client and a server, as it is kept until it has been analysed."""

from dataclasses import dataclass, field
from typing import Annotated

from workbench.core.finding import Finding
from workbench.core.record import UNLESS_EMPTY, Stored
from workbench.protocol.events import TimedChunk


@dataclass(frozen=True, kw_only=True)
class Capture(Stored):
    """A request's body and the answer's events: unpacked and without keys, but not yet read."""

    view = "Capture"
    kind = "capture"
    version = 1

    body: str
    is_readable: bool = True
    """False if `body` is only what could be saved of bytes that were damaged, or too many."""
    is_prompt_blanked: bool = False
    """Whether a key was blanked in a part of `body` from which the prompt is rendered."""
    upstream: str | None = None
    """The server that was asked, or None for our own endpoint."""
    status: int | None = None
    """None if no answer began."""
    chunks: list[TimedChunk] = field(default_factory=list)
    is_abandoned: bool = False
    """Whether the client left before the answer's last byte."""
    is_cut: bool = False
    """Whether the answer went on after the last of `chunks`."""
    failure: Finding | None = None
    """Why the request got no answer, or why the answer broke off."""
    findings: list[Finding] = field(default_factory=list)
    """What could not be recorded."""
    model: str | None = None
    """The model with which to render the request, if any."""
    template: str | None = None
    """The operator's template for that model, as it was given."""
    route: Annotated[str | None, UNLESS_EMPTY] = None
    """What the client asked for, such as "POST /v1/messages". None for a chat completion."""
