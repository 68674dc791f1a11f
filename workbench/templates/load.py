"""Where chat templates are kept: model folders, the Hub, and single files."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core import files
from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.hub import ModelFiles
from workbench.templates.gguf import MAGIC, read_gguf

_FILE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".json", ".gguf", ".txt", ".tmpl")


class TemplateFiles(NamedTuple):
    sources: dict[str, str]
    special_tokens: dict[str, str]
    stop_tokens: list[str]


def is_jinja(value: Any) -> bool:
    """Whether a value is a template's text, rather than its location."""
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def names_file(location: files.PathLike) -> bool:
    """Whether a location means one file, rather than a model's folder or Hub id."""
    name, path = os.fspath(location), Path(location).expanduser()
    is_folder = os.path.isdir(path)  # noqa: PTH112 (never raises)
    return not is_folder and (
        name == "-" or os.path.lexists(path) or name.lower().endswith(_FILE_SUFFIXES)
    )


def load(location: files.PathLike) -> TemplateFiles:
    loaded = _from_file(location) if names_file(location) else from_model(ModelFiles(location))
    if not loaded.sources:
        raise no_template(files.display_name(location))
    return loaded


def no_template(name: str) -> ModelError:
    fix = "Use an instruction-tuned model, or give a template with --template."
    return ModelError(f"{name} has no chat template, as is usual for a base model. {fix}")


def _from_file(location: files.PathLike) -> TemplateFiles:
    path, name = Path(location).expanduser(), files.display_name(location)
    if _is_gguf(path):
        return TemplateFiles(*read_gguf(path))
    if path.suffix.lower() == ".gguf" and path.exists():
        raise WorkbenchError(
            f"{name} does not begin with {MAGIC.decode()}, so it is no GGUF file. Download it again."
        )
    text = files.read_text(location)
    if not text.strip() or "\0" in text:
        raise WorkbenchError(
            f"{name} is {'binary' if text.strip() else 'empty'}. It should hold a Jinja template."
        )
    if path.suffix.lower() != ".json" and not text.lstrip().removeprefix("{").lstrip().startswith(
        '"'
    ):
        return TemplateFiles({"default": text}, {}, [])
    config = files.parse_json_values(text, name)[0]
    if not isinstance(config, dict):
        raise WorkbenchError(f"{name} should hold a JSON object with 'chat_template'.")
    beside = path.with_name("chat_template.jinja")  # Where transformers 5 saves it.
    fallback = (
        files.read_text(beside)
        if path.name == "tokenizer_config.json" and beside.is_file()
        else None
    )
    return TemplateFiles(
        named_sources(config.get("chat_template", fallback), name), special_tokens(config), []
    )


def _is_gguf(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def from_model(model: ModelFiles) -> TemplateFiles:
    config = model.json("tokenizer_config.json")
    sources = {}
    if path := model.find("chat_template.jinja"):
        sources["default"] = files.read_text(path)
    for filename in model.list("additional_chat_templates"):
        if filename.endswith(".jinja") and (
            path := model.find(f"additional_chat_templates/{filename}")
        ):
            sources[filename.removesuffix(".jinja")] = files.read_text(path)
    if not sources:
        value = model.json("chat_template.json").get("chat_template") or config.get("chat_template")
        sources = named_sources(value, model.name)
    if not sources and not config and not model.find("config.json"):
        raise ModelError(
            f"{model.name} was not found, or has no tokenizer_config.json. Check the model's id or path."
        )
    tokens = special_tokens(config)
    if "added_tokens_decoder" not in config:  # Only then does transformers read the older file.
        tokens |= special_tokens(model.json("special_tokens_map.json"))
    return TemplateFiles(sources, tokens, _stop_tokens(model, config))


def _stop_tokens(model: ModelFiles, config: dict[str, Any]) -> list[str]:
    ids = model.json("generation_config.json").get("eos_token_id")
    ids = ids if isinstance(ids, list) else [ids]
    added = {
        int(index): token for index, token in (config.get("added_tokens_decoder") or {}).items()
    }
    if not added and len(ids) > 1:
        added = {
            token["id"]: token for token in model.json("tokenizer.json").get("added_tokens", [])
        }
    return [added[index]["content"] for index in ids if index in added]


def named_sources(value: Any, name: str) -> dict[str, str]:
    """A `chat_template` value in any of its shapes: text, a dict, or a list of names and templates."""
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        value = {entry.get("name"): entry.get("template") for entry in value}
    sources = {} if value is None else value if isinstance(value, dict) else {"default": value}
    if not all(isinstance(key, str) and isinstance(source, str) for key, source in sources.items()):
        raise WorkbenchError(
            f"{name}: chat_template should be text, or a list of {{'name', 'template'}} objects."
        )
    return dict(sources)


def special_tokens(config: dict[str, Any]) -> dict[str, str]:
    extra = config.get("extra_special_tokens")
    entries = {**config, **extra} if isinstance(extra, dict) else config
    texts = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in entries.items()
    }
    return {
        key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)
    }
