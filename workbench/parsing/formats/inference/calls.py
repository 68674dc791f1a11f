"""The syntaxes in which a template may be writing its calls.

Calls with known names, ids, keys and values are rendered, and these are replaced by slots. What is
left is fixed text. Where that can be read in several ways, each is a candidate for the proof.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.parsing.formats.compiler.literals import is_markup
from workbench.parsing.formats.inference.outline import Outline, without_reasoning
from workbench.parsing.formats.inference.repeats import Repeat, numbered, repeats
from workbench.parsing.formats.inference.samples import CONTENT, NAMES, SampleWriter
from workbench.parsing.formats.syntax import Parts

_STRINGS = {"berth": "Qxa", "pilot": "Qxb"}
_NUMBERS = {"berth": 7301, "pilot": 7302}
_ONE_STRING = {"berth": "Qxa"}
_CDATA = ("<![CDATA[", "]]>")

# The arguments as one value, in each notation. They are matched with one key, as a template that
# goes wrong between two keys should be told so, and not be given a syntax that hides it.
_LITERALS = {
    "{json}": r'\{\s*"berth"\s*:\s*"Qxa"\s*\}|"\{\\"berth\\":\s*\\"Qxa\\"\}"',
    "({python})": r"""\(\s*berth\s*=\s*(["'])Qxa\1\s*,?\s*\)""",
    "{object}": r"""\{\s*['"]?berth['"]?\s*:\s*(?P<quote>\S+)Qxa(?P=quote)\s*,?\s*\}""",
}
_FIELD = re.compile("(berth|pilot|Qxa|Qxb|7301|7302)")
_WORD = re.compile(r"(\w+)")


class _Arguments(NamedTuple):
    """Arguments to render, what they look like then, the slot for that, and the keys it needs."""

    given: Json
    written: re.Pattern[str]
    slot: str
    keys: Json


class CallCandidates:
    """The `[calls]` tables that fit a template's renderings, the likeliest first."""

    def __init__(self, writer: SampleWriter, outline: Outline) -> None:
        self._writer = writer
        self._outline = outline

    def __iter__(self) -> Iterator[Json]:
        for arguments in self._arguments():
            for calls in self._frames(arguments):
                yield {**calls, **arguments.keys, **self._addressee(calls)}

    def _text(self, arguments: Json, count: int = 1) -> str:
        """Some calls as the template writes them, with slots for their names and ids."""
        outline = self._outline
        names = NAMES[:count]
        sample = outline.output_of(self._writer.write([(name, arguments) for name in names]))
        if sample is None:
            return ""
        text = without_reasoning(sample.text, outline.reasoning).strip()
        for opening in filter(is_markup, (outline.content_open, self.open_beside_calls)):
            text = text.removeprefix(opening).lstrip()
        if outline.content_close:
            text = text.removeprefix(outline.content_close).removesuffix(outline.content_close)
        for call_id in self._writer.ids(names):
            text = text.replace(call_id, "{id}")
        for name in names:
            text = text.replace(name, "{name}")
        return text.strip()

    @cached_property
    def open_beside_calls(self) -> str:
        """What opens content beside calls. A template may write it even if there is none."""
        sample = self._writer.write([(NAMES[0], _ONE_STRING)], content=CONTENT)
        lead = sample.text.partition(CONTENT)[0] if sample else ""
        if NAMES[0] in lead:
            return ""
        return without_reasoning(lead, self._outline.reasoning).strip()

    # The arguments

    def _arguments(self) -> Iterator[_Arguments]:
        text = self._text(_ONE_STRING)
        for slot, pattern in _LITERALS.items():
            found = re.search(pattern, text)
            if found is None:
                continue
            quote = found.groupdict().get("quote") or '"'
            keys = {} if quote in "\"'" else {"quote": quote}
            yield _Arguments(_ONE_STRING, found.re, slot, keys)
            if slot != "{object}":
                return
        yield from self._parameters()

    def _parameters(self) -> Iterator[_Arguments]:
        """The ways to read the arguments as a list of parameters."""
        written = self._text(_STRINGS)
        texts, slots = _parameter_parts(written, self._text(_NUMBERS))
        size = len(slots) // 2
        if not slots or slots[:size] != slots[size:]:
            return
        inner = [numbered(texts[place], texts[place + size]) for place in range(1, size)]
        if None in inner:
            return
        core = "".join(f"{{{slot}}}{text}" for slot, text in zip(slots, [*inner, ""], strict=False))
        for repeat in repeats(texts[0], texts[size], texts[-1]):
            if repeat.head.isspace() and not repeat.tail + repeat.between:  # As in `f a=1 b=2`.
                repeat = Repeat(repeat.before + repeat.head, "", "", repeat.head, repeat.after)
            start = len(repeat.before)
            region = re.escape(written[start : len(written) - len(repeat.after)])
            keys: Json = {
                "parameter": repeat.head + core + repeat.tail,
                "between_parameters": repeat.between,
            }
            if _CDATA[0] in self._writer.program.literals:
                keys["verbatim"] = list(_CDATA)
            yield _Arguments(_STRINGS, re.compile(region), "{parameters}", keys)

    # The text around them

    def _frames(self, arguments: _Arguments) -> Iterator[Json]:
        def slotted(count: int) -> Parts:
            text = self._text(arguments.given, count)
            return Parts.of(arguments.written.sub(arguments.slot, text))

        one = slotted(1)
        two = slotted(2)
        size = len(one.slots)
        inner = []
        if size and two.slots == one.slots * 2:
            inner = [numbered(two.texts[at], two.texts[at + size]) for at in range(1, size)]
        if inner and None not in inner:
            for repeat in repeats(two.texts[0], two.texts[size], two.texts[-1]):
                yield _table(repeat, one.slots, inner)
        if size:
            alone = _table(
                Repeat("", one.texts[0], one.texts[-1], "", ""), one.slots, one.texts[1:-1]
            )
            yield {**alone, "between": None}

    def _addressee(self, calls: Json) -> Json:
        """The key for a syntax in which an answer begins with a name too, as a call does."""
        if calls["before"].strip() or not calls["call"].lstrip().startswith("{name}"):
            return {}
        return {"addressee": self._outline.content_open}


def _table(repeat: Repeat, slots: list[str], inner: list[str] | list[str | None]) -> Json:
    core = "".join(f"{{{slot}}}{text}" for slot, text in zip(slots, [*inner, ""], strict=True))
    return {
        "before": repeat.before,
        "call": repeat.head + core + repeat.tail,
        "between": repeat.between,
        "after": repeat.after,
    }


def _parameter_parts(with_strings: str, with_numbers: str) -> Parts:
    """The texts around the keys and values, with a slot wherever the values' type shows."""
    pieces = _FIELD.split(with_strings)
    texts = pieces[::2]
    slots = ["key" if word in _STRINGS else "value" for word in pieces[1::2]]
    others = _FIELD.split(with_numbers)[::2]
    if len(others) != len(texts):
        return Parts(texts, slots)
    for place, slot in enumerate(slots):
        quote = texts[place][-1:]
        is_quoted = quote in ('"', "'") and texts[place + 1].startswith(quote)
        if slot == "value" and is_quoted and not others[place + 1].startswith(quote):
            slots[place] = "json"
            texts[place] = texts[place][:-1]
            texts[place + 1] = texts[place + 1][1:]
    return Parts(list(map(_typed, texts, others)), slots)


def _typed(for_string: str, for_number: str) -> str:
    """The pattern of two texts that stand at one place beside a string and beside a number."""
    if for_string == for_number:
        return for_string
    ones, others = _WORD.split(for_string), _WORD.split(for_number)
    if ones[::2] == others[::2]:
        return "".join(map(_type_slot, ones, others))
    start = common_prefix(for_string, for_number)
    rest = for_string[start:]
    end = len(rest) - common_prefix(rest[::-1], for_number[start:][::-1])
    return f"{for_string[:start]}{{any}}{rest[end:]}"


def _type_slot(for_string: str, for_number: str) -> str:
    if for_string == for_number:
        return for_string
    if for_string.lower() == "true":
        return "{is_string}"
    return "{type}" if for_string.lower() in ("str", "string") else "{any}"
