"""Where chat templates are kept: model folders, the Hub, and single files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from workbench.core import files
from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.hub import ModelFiles
from workbench.core.values import Json
from workbench.templates.gguf import MAGIC, is_gguf, read_gguf

_FILE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".json", ".gguf", ".txt", ".tmpl")


class TemplateFiles(NamedTuple):
    """What a location holds: templates by name, special tokens by variable, and stop tokens."""

    sources: dict[str, str]
    special_tokens: dict[str, str]
    stop_tokens: list[str]


def is_jinja(value: object) -> bool:
    """Whether a value is a template's text, rather than its location."""
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def names_file(location: files.PathLike) -> bool:
    """Whether a location means one file, rather than a model's folder or Hub id."""
    name = os.fspath(location)
    path = Path(location).expanduser()
    if os.path.isdir(path):  # noqa: PTH112 (unlike `Path.is_dir`, it never raises)
        return False
    return name == "-" or os.path.lexists(path) or name.lower().endswith(_FILE_SUFFIXES)


def load(location: files.PathLike) -> TemplateFiles:
    """The templates and tokens of a file or a model. Having no template is an error."""
    loaded = _from_file(location) if names_file(location) else from_model(ModelFiles(location))
    if not loaded.sources:
        raise no_template(files.display_name(location))
    return loaded


def no_template(name: str) -> ModelError:
    """The error for a model that has no chat template."""
    return ModelError(
        f"{name} has no chat template, as is usual for a base model. "
        "Use an instruction-tuned model, or give a template with --template."
    )


def _from_file(location: files.PathLike) -> TemplateFiles:
    path = Path(location).expanduser()
    name = files.display_name(location)
    suffix = path.suffix.lower()
    if is_gguf(path):
        return TemplateFiles(*read_gguf(path))
    if suffix == ".gguf" and path.exists():
        raise WorkbenchError(
            f"{name} does not begin with {MAGIC.decode()}, so it is no GGUF file. "
            "Download it again."
        )
    return from_text(files.read_text(location), name, path)


def from_text(text: str, name: str, path: Path = Path()) -> TemplateFiles:
    """The templates and tokens in Jinja text or in a config's JSON, which may be from `path`."""
    if not text.strip():
        raise WorkbenchError(f"{name} is empty. It should hold a Jinja template.")
    if "\0" in text:
        raise WorkbenchError(f"{name} is binary. It should hold a Jinja template.")
    begins_with_key = text.lstrip().removeprefix("{").lstrip().startswith('"')
    if path.suffix.lower() == ".json" or begins_with_key:
        return _from_config(text, path, name)
    return TemplateFiles({"default": text}, {}, [])


def _from_config(text: str, path: Path, name: str) -> TemplateFiles:
    """The templates and tokens of a JSON file such as tokenizer_config.json."""
    config = files.parse_json_values(text, name)[0]
    if not isinstance(config, dict):
        raise WorkbenchError(f"{name} should hold a JSON object with 'chat_template'.")
    value = config.get("chat_template")
    if "chat_template" not in config and path.name == "tokenizer_config.json":
        beside = path.with_name("chat_template.jinja")  # Where transformers 5 saves it.
        if beside.is_file():
            value = files.read_text(beside)
    return TemplateFiles(named_sources(value, name), special_tokens(config), [])


def from_model(model: ModelFiles) -> TemplateFiles:
    """A model's templates and tokens, from the files that transformers would read."""
    config = model.json("tokenizer_config.json")
    sources = _jinja_files(model)
    if not sources:
        value = model.json("chat_template.json").get("chat_template") or config.get("chat_template")
        sources = named_sources(value, model.name)
    if not sources and not config and not model.find("config.json"):
        raise ModelError(
            f"{model.name} was not found, or has no tokenizer_config.json. "
            "Check the model's id or path."
        )
    tokens = special_tokens(config)
    if "added_tokens_decoder" not in config:  # Only then does transformers read the older file.
        tokens |= special_tokens(model.json("special_tokens_map.json"))
    return TemplateFiles(sources, tokens, _stop_tokens(model, config))


def _jinja_files(model: ModelFiles) -> dict[str, str]:
    """A model's templates that have files of their own, by name."""
    sources = {}
    path = model.find("chat_template.jinja")
    if path:
        sources["default"] = files.read_text(path)
    for filename in model.list("additional_chat_templates"):
        if not filename.endswith(".jinja"):
            continue
        path = model.find(f"additional_chat_templates/{filename}")
        if path:
            sources[filename.removesuffix(".jinja")] = files.read_text(path)
    return sources


def _stop_tokens(model: ModelFiles, config: Json) -> list[str]:
    """The texts of the ids at which the model stops generating."""
    stop_ids = model.json("generation_config.json").get("eos_token_id")
    if not isinstance(stop_ids, list):
        stop_ids = [stop_ids]
    decoder = config.get("added_tokens_decoder") or {}
    added = {int(token_id): token for token_id, token in decoder.items()}
    if not added and len(stop_ids) > 1:  # A single one is `eos_token`, and this file is large.
        tokens = model.json("tokenizer.json").get("added_tokens", [])
        added = {token["id"]: token for token in tokens}
    return [added[token_id]["content"] for token_id in stop_ids if token_id in added]


def named_sources(value: object, name: str) -> dict[str, str]:
    """The templates in a `chat_template` value: text, a dict, or a list of names and templates."""
    if value is None:
        return {}
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        sources = {entry.get("name"): entry.get("template") for entry in value}
    elif isinstance(value, dict):
        sources = dict(value)
    else:
        sources = {"default": value}
    if not all(isinstance(text, str) for text in (*sources, *sources.values())):
        raise WorkbenchError(
            f"{name}: chat_template should be text, or a list of {{'name', 'template'}} objects."
        )
    return sources


def special_tokens(config: Mapping[str, object]) -> dict[str, str]:
    """The special tokens in a tokenizer's config, by the variable that a template reads."""
    entries = dict(config)
    extra = config.get("extra_special_tokens")
    if isinstance(extra, dict):
        entries.update(extra)
    tokens = {}
    for key, value in entries.items():
        if isinstance(value, dict):
            value = value.get("content")
        if key.endswith("_token") and isinstance(value, str):
            tokens[key] = value
    return tokens
