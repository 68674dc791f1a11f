"""The files in which a mended template is saved: Jinja files, a config, or a model's folder."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, read_bytes, read_json
from workbench.core.hub import ModelFiles
from workbench.core.repository import TEMPLATE_FOLDER
from workbench.core.values import Json
from workbench.core.write import write_atomically
from workbench.templates import load

Files = dict[Path, str | bytes]

_CONFIG = "tokenizer_config.json"
_CONFIGS = (_CONFIG, "chat_template.json", "processor_config.json")
_MAIN_FILE = "chat_template.jinja"
_SMALL_SUFFIXES = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py", ".md")


def files_for(
    path: PathLike, origin: str | None, sources: Mapping[str, str], serving: Mapping[str, str]
) -> Files:
    """What to write for `path`, whose ending says in which form. The main file comes first.

    `origin` is the file or the model that the template was loaded from.
    """
    target = Path(path).expanduser()
    if _is_folder(path):
        files = _folder_files(target, origin, sources)
        target /= _MAIN_FILE
    elif target.suffix.lower() == ".json":
        files = {target: _json_text(_with_sources(_config_of(origin), sources))}
    elif target.suffix.lower() == ".gguf":
        raise WorkbenchError("A GGUF file is not rewritten. Write a .jinja file, for its server.")
    else:
        first = "default" if "default" in sources else next(iter(sources))
        files = {target: sources[first]}
        files |= {_beside(target, name): sources[name] for name in sources if name != first}
    if target.exists() and not target.is_file():
        return {target: files[target]}  # Nothing can lie beside a pipe.
    for name, source in serving.items():
        files[_beside(target, "serving" if name == "default" else f"{name}.serving")] = source
    return files


def write_files(files: Files) -> None:
    for path, content in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"Cannot make {path.parent}: {error.strerror}. Check the path."
            raise WorkbenchError(message) from error
        write_atomically(path, content)


def _is_folder(path: PathLike) -> bool:
    target = Path(path).expanduser()
    if target.exists():
        return target.is_dir()
    return os.fspath(path).endswith(("/", os.sep)) or not load.names_file(target)


def _safe(name: str) -> str:
    if not name or name.startswith(".") or any(mark in name for mark in "/\\\0"):
        raise WorkbenchError(f"A template is named {name!r}, which no file can be. Write a .json.")
    return name


def _beside(target: Path, label: str) -> Path:
    return target.with_name(f"{target.stem}.{_safe(label)}.jinja")


def _json_text(config: Json) -> str:
    return json.dumps(config, indent=2, ensure_ascii=False) + "\n"


def _model_of(origin: str | None) -> ModelFiles | None:
    if origin is None or load.names_file(origin):
        return None
    return ModelFiles(origin)


def _config_of(origin: str | None) -> Json:
    model = _model_of(origin)
    if model is not None:
        return model.json(_CONFIG)
    if origin is not None and origin.lower().endswith(".json"):
        config: Json = read_json(origin)
        return config
    raise WorkbenchError(
        "The template came from no config file, so there is none to copy. Write a .jinja file."
    )


def _with_sources(config: Json, sources: Mapping[str, str]) -> Json:
    """A config with these templates, in the form in which it had its own."""
    own = config.get("chat_template")
    value: object = [{"name": name, "template": text} for name, text in sources.items()]
    if isinstance(own, dict):
        value = dict(sources)
    elif not isinstance(own, list) and list(sources) == ["default"]:
        value = sources["default"]
    return {**config, "chat_template": value}


def _folder_files(folder: Path, origin: str | None, sources: Mapping[str, str]) -> Files:
    model = _model_of(origin)
    if model is None:
        raise WorkbenchError(
            f"{folder} names a folder, and the template came from no model's. Write a .jinja file."
        )
    if folder.exists() and any(folder.iterdir()):
        raise WorkbenchError(f"{folder} is not empty. Choose a new folder.")
    # transformers takes these before any template in the tokenizer's config.
    files: Files = {}
    for name, source in sources.items():
        filename = _MAIN_FILE if name == "default" else f"{TEMPLATE_FOLDER}/{_safe(name)}.jinja"
        files[folder / filename] = source
    for filename, path in _small_files(model):
        config = model.json(filename) if filename in _CONFIGS else {}
        if config.get("chat_template"):  # No reader may find the old one.
            files[folder / filename] = _json_text(_with_sources(config, sources))
        else:
            files.setdefault(folder / filename, read_bytes(path))
    if folder / "chat_template.json" in files and len(sources) > 1:
        del files[folder / "chat_template.json"]  # transformers refuses it beside named templates.
    return files


def _small_files(model: ModelFiles) -> Iterator[tuple[str, Path]]:
    """The configs, the tokenizer and the code of a model, without its weights or their index."""
    seen = set()
    for part in model.parts:
        for filename in part.list():
            is_small = filename.endswith(_SMALL_SUFFIXES) and not filename.endswith(".index.json")
            # An adapter's folder must not come to look like a whole model.
            is_bases = part is not model.parts[0] and filename == "config.json"
            if is_small and not is_bases and filename not in seen:
                seen.add(filename)
                path = part.find(filename)
                if path is not None:
                    yield filename, path
