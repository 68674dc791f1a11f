"""Masking a server's events, in any protocol. A secret there is spread over many of them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from workbench.protocol.events import decode_event, storable
from workbench.redacting import walk
from workbench.redacting.masker import SecretMasker

# Fields that spell a prompt or an output token by token.
_TOKEN_FIELD = re.compile(r"logprobs|probabilities|token_?ids|(?:in|out)put_ids|^tokens$|^context$")
_COUNTERS = ("index", "output_index", "content_index", "summary_index")

_Channel = tuple[object, ...]
_Slot = tuple[Any, str]
"""An object of a decoded event, and the name of one of its strings."""


class DecodedEvents:
    """The events of one answer. A whole body is one event."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts
        self._events = [_decoded(text) for text in texts]
        for event in self._events:
            _drop_tokens(event)
        channels: defaultdict[_Channel, list[_Slot]] = defaultdict(list)
        for event in self._events:
            kind = event.get("type") if isinstance(event, dict) else None
            for channel, slot in _strings_in(event, (str(kind),)):
                channels[channel].append(slot)
        # A field that is the same in each event, such as the id, is no text in pieces.
        self._streamed = [
            slots for slots in channels.values() if len({owner[name] for owner, name in slots}) > 1
        ]

    @property
    def joined_texts(self) -> list[str]:
        """Each text that came in pieces, such as the content or one call's arguments."""
        return ["".join(owner[name] for owner, name in slots) for slots in self._streamed]

    def teach(self, masker: SecretMasker) -> None:
        for text in self.joined_texts:
            masker.learn(text)
        pieces = self._swap_pieces([[""] * len(slots) for slots in self._streamed])
        walk.learn_from(self._events, masker)
        self._swap_pieces(pieces)

    def masked(self, masker: SecretMasker) -> list[str]:
        """The events' data without secrets or token ids. One that had neither stays as it came."""
        self._swap_pieces(
            [masker.pieces([owner[name] for owner, name in slots]) for slots in self._streamed]
        )
        texts = []
        for text, event in zip(self._texts, self._events, strict=True):
            event = walk.masked(event, masker)
            if isinstance(event, str):
                texts.append(event)
            elif event == _decoded(text):
                texts.append(masker.text(text))  # A name that is given twice hides a value.
            else:
                texts.append(masker.json_text(json.dumps(event, ensure_ascii=False)))
        return texts

    def _swap_pieces(self, pieces: list[list[str]]) -> list[list[str]]:
        old = [[owner[name] for owner, name in slots] for slots in self._streamed]
        for slots, texts in zip(self._streamed, pieces, strict=True):
            for (owner, name), text in zip(slots, texts, strict=True):
                owner[name] = text
        return old


def _decoded(text: str) -> object:
    with suppress(ValueError, RecursionError):
        event = decode_event(text)
        if isinstance(event, dict | list):
            return storable(event)
    return text


def _drop_tokens(value: object) -> None:
    if isinstance(value, list):
        for item in value:
            _drop_tokens(item)
    elif isinstance(value, dict):
        for name, member in value.items():
            if isinstance(member, dict | list) and _TOKEN_FIELD.search(name):
                value[name] = None
            else:
                _drop_tokens(member)


def _strings_in(value: object, channel: _Channel) -> Iterator[tuple[_Channel, _Slot]]:
    if isinstance(value, list):
        for item in value:
            yield from _strings_in(item, channel)
    elif isinstance(value, dict):
        channel = (*channel, *(str(value[name]) for name in _COUNTERS if name in value))
        for name, member in value.items():
            if isinstance(member, str):
                yield (*channel, name), (value, name)
            else:
                yield from _strings_in(member, (*channel, name))
