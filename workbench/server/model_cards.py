"""The cards of `/v1/models`, which never wait long for a model's files."""

import asyncio
import threading
import time
from collections.abc import Sequence

from workbench.core.errors import WorkbenchError
from workbench.core.hub import ModelFiles
from workbench.core.values import Json
from workbench.tokens.vocabulary import context_length_of

_FRESH_SECONDS = 60
_FIRST_WAIT_SECONDS = 0.6
_POLL_SECONDS = 0.01


class ModelCards:
    """The offered models. Context lengths are looked up in the background, and remembered."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._created = int(time.time())
        self._context_lengths: dict[str, int | None] = {}
        self._lookups: dict[str, threading.Thread] = {}
        self._looked_up_s = -float("inf")
        self._waiting_ends_s: float | None = None

    def look_up(self) -> None:
        """Start to look the context lengths up, unless that was done lately."""
        if time.monotonic() - self._looked_up_s < _FRESH_SECONDS:
            return
        self._looked_up_s = time.monotonic()
        for name in self._names:
            if name not in self._lookups or not self._lookups[name].is_alive():
                self._lookups[name] = threading.Thread(target=self._read, args=[name], daemon=True)
                self._lookups[name].start()

    async def cards(self) -> list[Json]:
        """A card for each model. Only the first caller waits, and briefly, for what is unknown."""
        self.look_up()
        self._waiting_ends_s = self._waiting_ends_s or time.monotonic() + _FIRST_WAIT_SECONDS
        while time.monotonic() < self._waiting_ends_s:
            if len(self._context_lengths) == len(self._names):
                break
            await asyncio.sleep(_POLL_SECONDS)
        return [self._card(name) for name in self._names]

    def _read(self, name: str) -> None:
        try:
            self._context_lengths[name] = context_length_of(ModelFiles(name).json("config.json"))
        except WorkbenchError:
            self._context_lengths.setdefault(name, None)

    def _card(self, name: str) -> Json:
        return {
            "id": name,
            "object": "model",
            "created": self._created,
            "owned_by": "chat-workbench",
            "parent": None,
            "root": name,
            "max_model_len": self._context_lengths.get(name),
            "permission": [],
        }
