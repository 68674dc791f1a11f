"""Every text of a record, at any depth. So a field that is added later is masked unasked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from workbench.redacting.masker import SecretMasker

Value = TypeVar("Value")

# Pieces of a text, which only mean something once they are joined, and names of our own.
_PASSED_OVER = {
    "Tokens": ("spellings",),
    "Side": ("pieces", "partial_spellings"),
    "GeneratedToken": ("text",),
    "Step": ("text", "held"),
    "Delta": ("content", "reasoning"),
    "FunctionDelta": ("arguments",),
    "TimedChunk": ("data",),
    "SecondRequest": ("response",),
    "Finding": ("code",),
    "MaskedKind": ("kind",),
}
# Fields that quote other texts, and may have cut them short.
_EXCERPTS = {
    "Finding": ("message", "subject"),
    "OutputChange": ("wrote", "got"),
    "MediaItem": ("description",),
    "PrefixBreak": ("before", "after"),
    "BreakCause": ("advice",),
    "ContextPart": ("label", "note"),
    "LogStep": ("output",),
    "LoggedConversation": ("title",),
}
_JSON_TEXTS = ("arguments", "raw_body", "tools_json")
_SETTINGS = ("request", "original", "converted")
_SHORTEST_SECRET_NUMBER = 4
_NUMBERS = {int, float, bool, type(None)}


class TextPlace(NamedTuple):
    """Where a text stands. `name` is that of its field, and "" for a dict's key."""

    path: str
    name: str
    is_excerpt: bool = False
    is_in_request: bool = False


Visitor = Callable[[str, TextPlace], str]


def learn_from(value: object, masker: SecretMasker) -> None:
    """Have the masker look for secrets in every text of a record or a JSON value."""

    def learn(text: str, place: TextPlace) -> str:
        if place.is_excerpt:
            masker.learn(text, is_excerpt=True)
        else:
            masker.learn_field(place.name, text)
        return text

    _Walk(learn, masker).value(value, TextPlace("", ""))


def masked(value: Value, masker: SecretMasker) -> Value:
    """The record or JSON value with every text masked. What holds no secret is not copied."""

    def mask(text: str, place: TextPlace) -> str:
        if place.is_excerpt:
            return masker.message(text)
        return masker.json_text(text) if place.name in _JSON_TEXTS else masker.text(text)

    result: Value = _Walk(mask, masker).value(value, TextPlace("", ""))
    return result


def places_in(value: object, masker: SecretMasker) -> list[tuple[str, str]]:
    """The kind and the path of each stretch that `masked` would mask."""
    places = []

    def note(text: str, place: TextPlace) -> str:
        for sighting in masker.sightings(text, is_excerpt=place.is_excerpt):
            places.append((sighting.kind, masker.text(place.path)))
        return text

    _Walk(note, masker).value(value, TextPlace("", ""))
    return places


def with_excerpts(value: Value, change: Visitor, masker: SecretMasker) -> Value:
    """The record with each text that quotes another changed."""

    def visit(text: str, place: TextPlace) -> str:
        return change(text, place) if place.is_excerpt else text

    result: Value = _Walk(visit, masker).value(value, TextPlace("", ""))
    return result


def named_texts(value: object) -> list[tuple[str, str]]:
    """Each distinct text of a JSON value with its field's name. What is shared is read once."""
    texts: dict[tuple[str, str], None] = {}
    seen = set()
    waiting: list[tuple[str, object]] = [("", value)]
    while waiting:
        name, item = waiting.pop()
        if isinstance(item, str):
            texts[name, item] = None
        elif isinstance(item, dict | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, dict):
                waiting += [(str(key), member) for key, member in item.items()]
                waiting += [("", key) for key in item]
            else:
                waiting += [(name, member) for member in item]
    return list(texts)[::-1]


class _Walk:
    """Gives each text to a visitor, and rebuilds what holds a text that the visitor has changed."""

    def __init__(self, visit: Visitor, masker: SecretMasker) -> None:
        self._visit = visit
        self._masker = masker

    def value(self, value: Any, place: TextPlace) -> Any:
        if isinstance(value, str):
            return self._visit(value, place)
        if type(value) is int and place.is_in_request:
            return self._number(value, place)
        if isinstance(value, dict):
            return self._dict(value, place)
        if isinstance(value, list | tuple):
            return self._list(value, place)
        if isinstance(value, BaseModel):
            changes = self._changes(type(value), iter(value), place)
            return value.model_copy(update=changes) if changes else value
        if is_dataclass(value) and not isinstance(value, type):
            members = ((field.name, getattr(value, field.name)) for field in fields(value))
            changes = self._changes(type(value), members, place)
            return replace(value, **changes) if changes else value
        return value

    def _number(self, number: int, place: TextPlace) -> int:
        """A number of the user's, such as an account's in a call's input, and not a setting."""
        digits = str(number)
        is_setting = place.path.removeprefix("conversion.").count(".") < 2
        if len(digits) < _SHORTEST_SECRET_NUMBER or is_setting:
            return number
        return number if self._visit(digits, place) == digits else int("1" * len(digits))

    def _changes(
        self, owner: type, members: Iterable[tuple[str, object]], place: TextPlace
    ) -> dict[str, object]:
        self._masker.kept_words.update(_literal_words(owner))
        changes = {}
        for name, member in members:
            if type(member) in _NUMBERS or name in _PASSED_OVER.get(owner.__name__, ()):
                continue
            inner = TextPlace(
                f"{place.path}.{name}".lstrip("."),
                name,
                is_excerpt=name in _EXCERPTS.get(owner.__name__, ()),
                is_in_request=place.is_in_request or name in _SETTINGS,
            )
            changed = self.value(member, inner)
            if changed is not member:
                changes[name] = changed
        return changes

    def _dict(self, members: dict[Any, Any], place: TextPlace) -> dict[Any, Any]:
        copy = {}
        is_changed = False
        for name, member in members.items():
            inner = place._replace(path=f"{place.path}.{name}".lstrip("."), name=str(name))
            key = self.value(name, inner._replace(name="", is_in_request=False))
            twins = 1
            while key is not name and (key in copy or key in members):  # Masks may be alike.
                twins += 1
                key = f"{key.partition('#')[0]}#{twins}"
            copy[key] = self.value(member, inner)
            is_changed = is_changed or key is not name or copy[key] is not member
        return copy if is_changed else members

    def _list(self, items: list[Any] | tuple[Any, ...], place: TextPlace) -> object:
        if not place.is_in_request and _NUMBERS.issuperset(map(type, items)):
            return items
        copy: list[object] = []
        for index, item in enumerate(items):
            is_repeat = index > 0 and item is items[index - 1]  # As most of a token's columns are.
            inner = None if is_repeat else place._replace(path=f"{place.path}[{index}]")
            copy.append(copy[-1] if inner is None else self.value(item, inner))
        if all(new is old for new, old in zip(copy, items, strict=True)):
            return items
        return getattr(items, "_make", type(items))(copy)


@cache
def _literal_words(owner: type) -> frozenset[str]:
    """The words that a record's types allow in its fields, which must stay as they are."""
    if issubclass(owner, BaseModel):
        hints = [field.annotation for field in owner.model_fields.values()]
    else:
        hints = list(get_type_hints(owner).values())
    return frozenset(_literals_in(hints))


def _literals_in(hints: Iterable[object]) -> Iterator[str]:
    for hint in hints:
        if get_origin(hint) is Literal:
            yield from map(str, get_args(hint))
        else:
            yield from _literals_in(get_args(hint))
