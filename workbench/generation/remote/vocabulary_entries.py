"""The bytes behind a vocabulary's entries, such as 'Ġtide' or '▁tide', without its tokenizer."""

import re
from collections.abc import Mapping

# A byte-level vocabulary writes these bytes as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = [byte for byte in range(0x100) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(_SHIFTED)
}
_SPACE_AND_NEWLINE = {"Ġ", "Ċ"}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def spellings_of(entries: Mapping[int, str]) -> dict[int, bytes]:
    """The bytes of each entry. All must be of one vocabulary, whose kind they show together."""
    is_byte_level = any(_SPACE_AND_NEWLINE & set(entry) for entry in entries.values())
    spell = _byte_level if is_byte_level else _sentence_piece
    return {token_id: spell(entry) for token_id, entry in entries.items()}


def _byte_level(entry: str) -> bytes:
    if set(entry) <= _BYTE_OF.keys():
        return bytes(_BYTE_OF[character] for character in entry)
    return entry.encode()  # An added token is written as it is.


def _sentence_piece(entry: str) -> bytes:
    fallback = _FALLBACK_BYTE.fullmatch(entry)
    if fallback:
        return bytes.fromhex(fallback[1])
    if entry.startswith("<"):  # An added token may have this character in its name.
        return entry.encode()
    return entry.replace("▁", " ").encode()
