"""Where chat templates are kept: model folders, the Hub, and single files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from workbench.core import files
from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.gguf import Header, is_gguf, not_gguf, read_header
from workbench.core.hub import ModelFiles, no_model_files
from workbench.core.repository import TEMPLATE_FOLDER, Repository
from workbench.core.values import Json
from workbench.templates.chat_code import TEKKEN_FILE, ChatCode, code_of_model, needs_mistral_common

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


def is_only_template(location: files.PathLike) -> bool:
    """Whether a location is a file with no tokenizer in it."""
    if not names_file(location):
        return False
    path = Path(location).expanduser()
    return not is_gguf(path) or read_header(path).tokenizer_value("model") is None


def load(location: files.PathLike, trust: bool) -> tuple[TemplateFiles, ChatCode | None]:
    """The templates and tokens of a file or a model, and its own code. With neither, it raises."""
    name = files.display_name(location)
    if names_file(location):
        loaded = _from_file(location)
        if not loaded.sources:
            raise no_template(name)
        return loaded, None
    model = ModelFiles(location)
    loaded = from_model(model)
    code = code_of_model(model, has_template=bool(loaded.sources), trust=trust)
    if loaded.sources:
        return loaded, code
    if code is None:
        raise needs_mistral_common(name) if model.find(TEKKEN_FILE) else no_template(name)
    sources = {"default": code.stand_in_template()}
    tokens = loaded.special_tokens
    if code.load is not None:
        tokens = tokens | special_tokens(getattr(code.load(), "special_tokens_map", {}))
    return TemplateFiles(sources, tokens, loaded.stop_tokens), code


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
        return _from_gguf(read_header(path))
    if suffix == ".gguf" and path.exists():
        raise not_gguf(name)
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


def _from_gguf(header: Header) -> TemplateFiles:
    stop_tokens = [str(header.tokens[token_id]) for token_id in header.stop_ids]
    return TemplateFiles(header.templates, header.special_tokens, stop_tokens)


def _from_config(text: str, path: Path, name: str) -> TemplateFiles:
    """The templates and tokens of a JSON file such as tokenizer_config.json."""
    config = files.parse_json_values(text, name)[0]
    if not isinstance(config, dict):
        raise WorkbenchError(f"{name} should hold a JSON object with 'chat_template'.")
    value = config.get("chat_template")
    if "chat_template" not in config and path.name == "tokenizer_config.json":
        beside = path.with_name("chat_template.jinja")  # Where transformers 5 saves it.
        if beside.is_file():
            others = sorted((path.parent / TEMPLATE_FOLDER).glob("*.jinja"))
            value = {"default": files.read_text(beside)}
            value |= {other.stem: files.read_text(other) for other in others}
    if value is None and path.name == TEKKEN_FILE:
        raise ModelError(f"{name} holds no Jinja template. Give its folder as the model.")
    return TemplateFiles(named_sources(value, name), special_tokens(config), [])


def from_model(model: ModelFiles) -> TemplateFiles:
    """A model's templates and tokens, from the files that transformers would read."""
    if model.gguf is not None:
        return _from_gguf(model.gguf)
    config = model.json("tokenizer_config.json")
    sources = sources_of(model)
    if not (sources or config or model.find("config.json") or model.find(TEKKEN_FILE)):
        raise no_model_files(model.base)
    tokens = special_tokens(config)
    if "added_tokens_decoder" not in config:  # Only then does transformers read the older file.
        tokens |= special_tokens(model.json("special_tokens_map.json"))
    return TemplateFiles(sources, tokens, _stop_tokens(model, config))


def sources_of(model: ModelFiles) -> dict[str, str]:
    """A model's templates, by name. An adapter's come before its base's."""
    return next(filter(None, map(_sources_in, model.parts)), {})


def _sources_in(model: Repository) -> dict[str, str]:
    """The templates that a folder or a Hub repository holds, by name.

    A processor takes the one in its own config before any other, as in transformers.
    """
    processor_config = model.json("processor_config.json")
    sources = named_sources(processor_config.get("chat_template"), model.name)
    sources = sources or _jinja_files(model)
    for filename in ("chat_template.json", "tokenizer_config.json"):
        sources = sources or named_sources(model.json(filename).get("chat_template"), model.name)
    return sources


def _jinja_files(model: Repository) -> dict[str, str]:
    """A model's templates that have files of their own, by name."""
    sources = {}
    path = model.find("chat_template.jinja")
    if path:
        sources["default"] = files.read_text(path)
    for filename in model.list(TEMPLATE_FOLDER):
        if not filename.endswith(".jinja"):
            continue
        path = model.find(f"{TEMPLATE_FOLDER}/{filename}")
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


def adds_bos(location: str) -> bool:
    """Whether the files at a location say that the tokenizer puts a BOS first by default."""
    if is_only_template(location):
        is_config = location.lower().endswith(".json") and Path(location).expanduser().is_file()
        return is_config and files.read_json(location).get("add_bos_token") is True
    model = ModelFiles(location)
    if model.gguf is not None:
        is_sentencepiece = model.gguf.tokenizer_value("model") == "llama"
        return bool(model.gguf.tokenizer_value("add_bos_token", is_sentencepiece))
    if model.find("tokenizer.json"):
        return puts_token_first(model.json("tokenizer.json").get("post_processor") or {})
    return model.json("tokenizer_config.json").get("add_bos_token") is True


def puts_token_first(processor: Json) -> bool:
    """Whether a post-processor, as tokenizer.json has it, adds a token before the text."""
    steps = processor.get("processors", [processor])
    return any("SpecialToken" in piece for step in steps for piece in step.get("single", [])[:1])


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
