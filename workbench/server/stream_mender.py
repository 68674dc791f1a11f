"""Adds the indexes that a Responses stream lacks, without which OpenAI's stream helpers fail.

llama.cpp leaves them out. This is the one repair that the proxy makes.
"""

import json
import re
from collections import Counter

from workbench.core import limits
from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.server.keys import decoded_if_small

MENDED = Finding(
    "mended-stream",
    "warning",
    "The upstream's events lack output_index or content_index, and without them the stream helper "
    "of OpenAI's client fails. The proxy added them for this client, and the events here are the "
    "upstream's own. To do without the proxy, use responses.create(stream=True).",
    "response",
)

_DATA_LINE = re.compile(rb"^(data: ?)(\{.*\})(?=\r?$)", re.MULTILINE)
_PART_EVENTS = (
    "response.content_part.",
    "response.output_text.",
    "response.reasoning_text.",
    "response.refusal.",
)


class StreamMender:
    """A filter for one stream. An event that has its indexes stays as it is, byte for byte."""

    def __init__(self) -> None:
        self.held = bytearray()
        """The start of a line, which follows at the stream's end."""
        self.has_mended = False
        self._item_count = 0
        self._indexes: dict[str, int] = {}  # By the ids of items, and of calls.
        self._part_counts: Counter[int] = Counter()

    def feed(self, chunk: bytes) -> bytes:
        """The lines that this chunk completes."""
        lines, line_end, rest = chunk.rpartition(b"\n")
        if not line_end and len(self.held) <= limits.BODY_BYTES:
            self.held += chunk
            return b""
        whole = bytes(self.held) + lines + line_end
        self.held = bytearray(rest)
        return _DATA_LINE.sub(self._mended_line, whole)

    def _mended_line(self, line: re.Match[bytes]) -> bytes:
        event = decoded_if_small(line[2].decode(errors="replace"))
        if not isinstance(event, dict):
            return line[0]
        indexes = self._indexes_of(event)
        missing = {name: index for name, index in indexes.items() if name not in event}
        if not missing:
            return line[0]
        self.has_mended = True
        fields = json.dumps(missing, separators=(",", ":")).encode()
        return line[0].removesuffix(b"}") + b"," + fields.removeprefix(b"{")

    def _indexes_of(self, event: Json) -> dict[str, int]:
        """The indexes that an event should have."""
        kind = str(event.get("type"))
        item = event["item"] if isinstance(event.get("item"), dict) else {}
        given = (event.get("item_id"), item.get("id"), item.get("call_id"))
        ids = [item_id for item_id in given if isinstance(item_id, str)]
        if kind == "response.output_item.added":
            self._indexes |= dict.fromkeys(ids, self._item_count)
            self._item_count += 1
        index = next((self._indexes[item_id] for item_id in ids if item_id in self._indexes), None)
        if index is None:
            return {}
        if kind == "response.content_part.added":
            self._part_counts[index] += 1
        if kind.startswith(_PART_EVENTS):
            return {"output_index": index, "content_index": max(self._part_counts[index] - 1, 0)}
        return {"output_index": index}
