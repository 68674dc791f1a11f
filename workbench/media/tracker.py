"""The media items of one request, counted and checked before any is loaded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import MediaError
from workbench.core.text import listing
from workbench.media.parts import MODALITIES, Modality, part_type
from workbench.media.policy import MediaPolicy

_TEXT_TYPES = ("text", "input_text", "output_text", "refusal", "thinking")
_UNSUPPORTED = ("video_embeds", "prompt_embeds")


@dataclass(frozen=True)
class Reference:
    """A part that carries media. `source` is a URL, a path, an object, or None when the uuid alone stands for it."""

    path: str
    type: str
    modality: Modality
    source: Any
    uuid: str | None

    @property
    def is_embedding(self) -> bool:
        return self.type.endswith("_embeds")


class Tracker:
    def __init__(self, messages: list[dict[str, Any]], policy: MediaPolicy) -> None:
        self.references = list(_references(messages))
        for modality, references in self.by_modality().items():
            _check(modality, references, policy)

    def by_modality(self) -> dict[str, list[Reference]]:
        groups: dict[str, list[Reference]] = {}
        for reference in self.references:
            groups.setdefault(reference.modality, []).append(reference)
        return groups

    def uuids(self) -> dict[str, list[str | None]]:
        return {
            modality: [each.uuid for each in group]
            for modality, group in self.by_modality().items()
        }

    def placeholders(self, spellings: Mapping[str, str]) -> dict[str, str]:
        """The model's placeholder for each part, by path. `{n}` in a spelling counts the items from 1."""
        return {
            reference.path: spellings[modality].replace("{n}", str(number))
            for modality, group in self.by_modality().items()
            for number, reference in enumerate(group, 1)
            if modality in spellings
        }


def _references(messages: list[dict[str, Any]]) -> Iterator[Reference]:
    for index, message in enumerate(messages):
        content = message.get("content")
        for position, part in enumerate(content if isinstance(content, list) else ()):
            path, kind = f"messages[{index}].content[{position}]", part_type(part)
            if (
                kind is None
                or kind in _TEXT_TYPES
                or (message["role"] == "tool" and kind not in MODALITIES)
            ):
                continue
            if kind in _UNSUPPORTED or kind not in MODALITIES:
                known = listing(
                    [name for name in ("text", *MODALITIES) if name not in _UNSUPPORTED], 20
                )
                raise MediaError(
                    f"{path}: parts of type {kind!r} are not supported. Use {known}.", path=path
                )
            uuid, source = part.get("uuid"), _source(part, kind)
            if source is None and uuid is None:
                raise MediaError(
                    f"{path}: the {kind} part has no data. Give its url, or a uuid seen before.",
                    path=path,
                )
            yield Reference(
                path, kind, MODALITIES[kind], source, None if uuid is None else str(uuid)
            )


def _source(part: dict[str, Any], kind: str) -> Any:
    value = next((part[key] for key in (kind, "url", "path") if part.get(key) is not None), None)
    if value is None and part.get("base64"):
        return f"data:;base64,{part['base64']}"
    if not isinstance(value, dict) or kind.endswith("_embeds"):
        return value
    if kind == "input_audio":
        return (
            f"data:audio/{value.get('format', '')};base64,{value['data']}"
            if value.get("data")
            else None
        )
    return value.get("url") or None


def _check(modality: str, references: list[Reference], policy: MediaPolicy) -> None:
    embedded = [each.path for each in references if each.is_embedding]
    raw = [each.path for each in references if not each.is_embedding]
    if embedded and raw:
        message = f"{raw[0]} is a raw {modality} and {embedded[0]} is embeddings. One request can't mix the two."
        raise MediaError(f"{message} Send all {modality} parts in one form.", path=embedded[0])
    if embedded and not policy.embeddings:
        message = f"{embedded[0]}: embeddings are refused unless enabled."
        raise MediaError(
            f"{message} Use MediaPolicy(embeddings=True) or --enable-embeddings.", path=embedded[0]
        )
    if len(references) > (allowed := policy.limit(modality)):
        paths = listing([each.path for each in references], 6)
        message = (
            f"{len(references)} {modality} parts found, {allowed} allowed in one request: {paths}."
        )
        raise MediaError(
            f"{message} Remove some, or raise the limit.", path=references[allowed].path
        )
