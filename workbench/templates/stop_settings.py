"""Where a model's generation stops, and which file or object says so."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from workbench.core.gguf import Header
from workbench.core.hub import ModelFiles
from workbench.core.values import Json

KEY = "eos_token_id"


@dataclass(frozen=True, kw_only=True)
class StopSettings:
    """The ids at which transformers' `generate` stops, and the `key` in `place` that lists them."""

    listed_ids: tuple[int, ...]
    key: str
    place: str
    strings: tuple[str, ...] = ()
    """Stop strings in the same place."""
    further_ids: frozenset[int] = frozenset()
    """Ids at which the workbench stops too, such as the tokenizer's EOS."""
    tokenizer_eos: str | None = None
    marker_ids: Mapping[str, int] = field(default_factory=dict)
    """The id of each token that can end a turn: the added ones, and those above."""
    gguf_ids: Mapping[str, int | None] | None = None
    """For a GGUF file, which has a key for each stop token: the id under each of its keys."""

    def settings(self) -> "StopSettings":
        return self


class StopSource(Protocol):
    """Stop settings, or a way to read them. They are None if the model's files don't say."""

    def settings(self) -> StopSettings | None: ...


@dataclass(frozen=True)
class StopsInFiles:
    """A named model's settings. They are read only when needed, as tokenizer.json is large."""

    model: str
    tokenizer_eos: str | None

    def settings(self) -> StopSettings | None:
        files = ModelFiles(self.model)
        configured = configured_stops(files)
        if configured is None or files.gguf is not None:
            return configured
        marker_ids = _added_ids(files)
        own_id = marker_ids.get(self.tokenizer_eos or "")
        return replace(
            configured,
            further_ids=frozenset(ids_in(own_id)),
            tokenizer_eos=self.tokenizer_eos,
            marker_ids=marker_ids,
        )


def configured_stops(files: ModelFiles) -> StopSettings | None:
    """What a model's config files say, without its tokenizer's part.

    transformers reads config.json only if there is no generation_config.json.
    """
    if files.gguf is not None:
        return _gguf_stops(files.gguf)
    for filename in ("generation_config.json", "config.json"):
        if files.find(filename) is None:
            continue
        config = files.json(filename)
        key = KEY
        if config.get(KEY) is None and isinstance(config.get("text_config"), dict):
            config = config["text_config"]
            key = f"text_config.{KEY}"
        place = f"{filename} of a local copy of {files.base.name}"
        if files.base.folder is not None:
            place = str(files.base.folder / filename)
        return stops_in(config, key, place)
    return None


def stops_in(config: Mapping[str, object], key: str, place: str) -> StopSettings:
    """The settings in a generation config's values."""
    strings = [text for text in _as_list(config.get("stop_strings")) if isinstance(text, str)]
    listed_ids = ids_in(config.get(KEY))
    return StopSettings(listed_ids=listed_ids, key=key, place=place, strings=tuple(strings))


def ids_in(value: object) -> tuple[int, ...]:
    """The ids in a setting that holds one, several or none."""
    return tuple(token_id for token_id in _as_list(value) if isinstance(token_id, int))


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _gguf_stops(header: Header) -> StopSettings:
    keys = {f"tokenizer.ggml.{name}_token_id": name for name in ("eos", "eot", "eom")}
    return StopSettings(
        listed_ids=tuple(header.stop_ids),
        key=next(iter(keys)),
        place=str(header.path),
        marker_ids={header.tokens[token_id]: token_id for token_id in header.added_types},
        gguf_ids={key: header.token_id(name) for key, name in keys.items()},
    )


def _added_ids(files: ModelFiles) -> dict[str, int]:
    decoder: Json = files.json("tokenizer_config.json").get("added_tokens_decoder") or {}
    if decoder:
        return {token["content"]: int(token_id) for token_id, token in decoder.items()}
    tokens = files.json("tokenizer.json").get("added_tokens", [])
    return {token["content"]: token["id"] for token in tokens}
