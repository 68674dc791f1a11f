"""The media items of one request, counted and checked before any is loaded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workbench.core.text import listing
from workbench.core.values import Json
from workbench.media.parts import MODALITIES, Modality, part_type
from workbench.media.policy import MediaPolicy, refusal

_TEXT_TYPES = ("text", "input_text", "output_text", "refusal", "thinking")
_SUPPORTED_TYPES = [kind for kind in MODALITIES if kind != "video_embeds"]


@dataclass(frozen=True)
class Reference:
    """A part that carries media, not yet loaded."""

    path: str
    type: str
    modality: Modality
    source: object
    """A URL, a path, or an object such as an image. None when the uuid alone stands for it."""
    uuid: str | None

    @property
    def is_embedding(self) -> bool:
        return self.type.endswith("_embeds")


class Tracker:
    """A request's media parts, in order. Making one raises `MediaError` if the policy is broken."""

    def __init__(self, messages: list[Json], policy: MediaPolicy) -> None:
        self.references = list(_references(messages))
        for modality, references in self.by_modality().items():
            _check_embeddings(modality, references, policy)
            _check_count(modality, references, policy)

    def by_modality(self) -> dict[str, list[Reference]]:
        """The references of each modality, in the request's order."""
        groups: dict[str, list[Reference]] = {}
        for reference in self.references:
            groups.setdefault(reference.modality, []).append(reference)
        return groups

    def placeholders(self, spellings: Mapping[str, str]) -> dict[str, str]:
        """The model's placeholder for each part, by the part's path.

        `spellings` has one for each modality. In it, `{n}` counts that modality's items from 1.
        """
        placeholders = {}
        for modality, references in self.by_modality().items():
            if modality not in spellings:
                continue
            for number, reference in enumerate(references, 1):
                placeholders[reference.path] = spellings[modality].replace("{n}", str(number))
        return placeholders


def _references(messages: list[Json]) -> Iterator[Reference]:
    for message_index, message in enumerate(messages):
        content = message.get("content")
        if not isinstance(content, list):
            continue
        for part_index, part in enumerate(content):
            kind = part_type(part)
            if kind is None or kind in _TEXT_TYPES:
                continue
            if message["role"] == "tool" and kind not in MODALITIES:
                continue  # A tool's result may be any JSON.
            yield _reference(part, kind, f"messages[{message_index}].content[{part_index}]")


def _reference(part: Json, kind: str, path: str) -> Reference:
    if kind not in _SUPPORTED_TYPES:
        known = listing(["text", *_SUPPORTED_TYPES], 20)
        raise refusal(f"{path}: parts of type {kind!r} are not supported. Use {known}.", path)
    source = _source(part, kind)
    uuid = part.get("uuid")
    if uuid is not None:
        uuid = str(uuid)
    elif source is None:
        message = f"{path}: the {kind} part has no data. Give its url, or a uuid seen before."
        raise refusal(message, path)
    return Reference(path, kind, MODALITIES[kind], source, uuid)


def _source(part: Json, kind: str) -> object:
    """The part's data, from wherever its spelling keeps it. Bare base64 becomes a data URL."""
    for key in (kind, "url", "path"):
        if part.get(key) is not None:
            return _unwrapped(part[key], kind)
    if part.get("base64"):
        return f"data:;base64,{part['base64']}"
    return None


def _unwrapped(value: object, kind: str) -> object:
    """The data inside OpenAI's wrappers, `{"url": ...}` and `{"data": ..., "format": ...}`."""
    if not isinstance(value, dict) or kind.endswith("_embeds"):
        return value
    if kind != "input_audio":
        return value.get("url") or None
    if not value.get("data"):
        return None
    return f"data:audio/{value.get('format', '')};base64,{value['data']}"


def _check_embeddings(modality: str, references: list[Reference], policy: MediaPolicy) -> None:
    embedded = [reference.path for reference in references if reference.is_embedding]
    if not embedded:
        return
    raw = [reference.path for reference in references if not reference.is_embedding]
    if raw:
        raise refusal(
            f"{raw[0]} is a raw {modality} and {embedded[0]} is embeddings. "
            f"One request can't mix the two. Send all {modality} parts in one form.",
            embedded[0],
        )
    if not policy.embeddings:
        raise refusal(
            f"{embedded[0]}: embeddings are refused unless enabled. "
            "Use MediaPolicy(embeddings=True) or --enable-embeddings.",
            embedded[0],
        )


def _check_count(modality: str, references: list[Reference], policy: MediaPolicy) -> None:
    allowed = policy.limit(modality)
    if len(references) <= allowed:
        return
    paths = listing([reference.path for reference in references], 6)
    raise refusal(
        f"{len(references)} {modality} parts found, {allowed} allowed in one request: {paths}. "
        "Remove some, or raise the limit.",
        references[allowed].path,
    )
