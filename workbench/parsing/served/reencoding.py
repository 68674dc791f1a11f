"""Text that was encoded once too often on its way: read as Latin-1, or escaped for HTML."""

import html
import re

# Windows-1252 has signs for most of the bytes that are controls in Latin-1.
_AS_LATIN_1 = {
    ord(sign): byte
    for byte in range(0x80, 0xA0)
    if (sign := bytes([byte]).decode("cp1252", errors="ignore"))
}
# What no language writes. Others, such as "é" before a no-break space and "»", are UTF-8 by chance.
_TELLING = re.compile(
    r"(?<![A-Z]{2})[ÂÃ][\x80-\xbf]|â[\x80-\x9f]|ð\x9f|(?:[\xc2-\xf4][\x80-\xbf]{1,3} ?){2}"
)


def read_as_utf8(text: str) -> str | None:
    """The text that was meant, if all of this one is UTF-8 that was read as Latin-1.

    >>> read_as_utf8("Ã‰tel"), read_as_utf8("Étel")
    ('Étel', None)
    """
    if text.isascii():
        return None
    latin = text.translate(_AS_LATIN_1)
    try:
        meant = latin.encode("latin-1").decode()
    except UnicodeError:
        return None
    return meant if _TELLING.search(latin) else None


def how_reencoded(wrote: str, got: str) -> str | None:
    """A sentence on what made one text of the other, if that was only an encoding."""
    if wrote == got:
        return None
    meant = read_as_utf8(got)
    if meant is not None and meant.strip() == wrote:
        return "Its UTF-8 was read as Latin-1. Have each gateway decode it as UTF-8."
    if html.unescape(got) == wrote:
        return "It was escaped for HTML. Turn that off in the server or the gateway."
    return None


def decoded_again(text: str) -> str:
    """The text without either encoding."""
    return html.unescape(read_as_utf8(text) or text)
