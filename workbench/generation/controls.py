"""How a caller follows and stops a generation. Importing this loads no torch."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.protocol.response import Delta


class Probabilities(NamedTuple):
    logprob: float
    entropy: float
    top: list[tuple[int, float]]


@dataclass(frozen=True)
class Piece:
    """What one token of one choice releases. `probabilities` comes only if the request asked for logprobs."""

    choice: int
    token_id: int | None
    text: str
    deltas: list[Delta]
    finish_reason: str | None
    probabilities: Probabilities | None = None
    state: str | None = None


@dataclass
class Controls:
    """What the caller adds to a request. `on_piece` stops generation by returning true."""

    on_piece: Callable[[Piece], Any] | None = None
    cancel: threading.Event = field(default_factory=threading.Event)
    reuse_cache: bool = True
    processor_pattern: str | None = None
    generate_arguments: dict[str, Any] = field(default_factory=dict)
