"""What a model's name stands for, and which of its parts has each of its small files.

A name is a GGUF file, a folder, a Hub id with an optional `@revision`, or `BASE+ADAPTER` with a
folder or an id on each side. An adapter that is named alone has its base in its config.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path

from workbench.core.errors import ModelError
from workbench.core.files import PathLike
from workbench.core.gguf import Header, is_gguf, not_gguf, read_header
from workbench.core.repository import Repository
from workbench.core.values import Json

PROCESSOR_FILES = (
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)

_ADAPTER_CONFIG = "adapter_config.json"
_VOCABULARY_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "tiktoken.model",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
)
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_TOKENIZER_FILES = (*_TOKENIZER_SETTINGS, *_VOCABULARY_FILES)
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
_WEIGHTS_PREFIXES = ("model.", "model-", "pytorch_model")
_OTHER_BASE = "Name another base with --base, base=, or BASE+{adapter} as the model."


class ModelFiles:
    """The files of a named model. Making one asks nothing of the Hub.

    An adapter's own tokenizer, template and processor files win. The rest is its base's.
    """

    def __init__(self, model: PathLike) -> None:
        self.name = os.fspath(model)
        self._named_base, self._named = _split(self.name)
        _require_no_other_file(self._named)

    @property
    def gguf(self) -> Header | None:
        """The header of a model that is a GGUF file. Such a model has no other files."""
        if not self._named.is_one_file:
            return None
        return read_header(Path(self._named.location))

    @cached_property
    def adapter(self) -> Repository | None:
        """The PEFT adapter, or None for a whole model."""
        if self._named.find(_ADAPTER_CONFIG) is None:
            if self._named_base is not None:
                raise ModelError(
                    f"{self._named.name} has no {_ADAPTER_CONFIG}, so it is no adapter and takes "
                    "no base. Check its name, or give it alone."
                )
            return None
        if self._named_base is None and _is_whole_model(self._named):
            return None  # transformers loads such a folder's adapter by itself.
        return self._named

    @cached_property
    def base(self) -> Repository:
        """What has the config and the weights: the model itself, or an adapter's base."""
        if self.adapter is None:
            return self._named
        base = self._named_base or _configured_base(self.adapter)
        _require_base(base, self.adapter)
        return base

    @property
    def location(self) -> str:
        """What to hand to `from_pretrained` for the config and the weights, with `revision`."""
        return self.base.location

    @property
    def revision(self) -> str | None:
        return self.base.revision

    @property
    def stamp(self) -> Hashable:
        """A value that changes when a folder's files do. For a Hub id it is constant."""
        base = self._named_base
        if base is None and self._named.folder is not None and self.adapter is not None:
            base = _configured_base(self.adapter)
        if base is None:
            return self._named.stamp
        return self._named.stamp, base.stamp

    @property
    def named_parts(self) -> list[Repository]:
        """What the name itself spells out."""
        return [part for part in (self._named, self._named_base) if part is not None]

    @property
    def parts(self) -> list[Repository]:
        """The adapter if there is one, and then the base."""
        return [part for part in (self.adapter, self.base) if part is not None]

    def owner(self, filename: str) -> Repository:
        """The part whose file of this name counts, whether or not it has one."""
        if self.adapter is None:
            return self.base
        if filename in self._adapter_files:
            return self.adapter
        if filename in _TOKENIZER_FILES and self._adapter_has_tokenizer:
            return self.adapter  # The base's older settings files would override the adapter's.
        return self.base

    def find(self, filename: str) -> Path | None:
        """The path of one file, which is downloaded if need be. None if the model lacks it."""
        return self.owner(filename).find(filename)

    def json(self, filename: str) -> Json:
        """The object in a JSON file, or an empty one if the model lacks the file."""
        return self.owner(filename).json(filename)

    @property
    def tokenizer_source(self) -> Repository:
        """Where transformers finds the whole tokenizer."""
        if self.adapter is None or self._adapter_files.isdisjoint(_TOKENIZER_FILES):
            return self.base
        if self._adapter_has_tokenizer:
            return self.adapter
        return self._merged

    @property
    def processor_source(self) -> Repository:
        """Where transformers finds the whole processor, with the tokenizer that is part of it."""
        if self.adapter is None or not self._adapter_files:
            return self.base
        return self._merged

    @cached_property
    def _adapter_files(self) -> frozenset[str]:
        """The adapter's own small files. All are fetched, so that none is missed when offline."""
        candidates = (*_TOKENIZER_FILES, *_TEMPLATE_FILES, *PROCESSOR_FILES)
        return frozenset(filter(self._named.find, candidates))

    @property
    def _adapter_has_tokenizer(self) -> bool:
        has_vocabulary = not self._adapter_files.isdisjoint(_VOCABULARY_FILES)
        return has_vocabulary and "tokenizer_config.json" in self._adapter_files

    @cached_property
    def _merged(self) -> Repository:
        """Copies of the small files that count, in a folder that lasts as long as this object."""
        folder = Path(tempfile.mkdtemp(prefix="workbench-adapter-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for filename in ("config.json", *_TOKENIZER_FILES, *_TEMPLATE_FILES, *PROCESSOR_FILES):
            path = self.find(filename)
            if path is not None:
                shutil.copyfile(path, folder / filename)
        for part in reversed(self.parts):
            code = [filename for filename in part.list() if filename.endswith(".py")]
            for path in filter(None, map(part.find, code)):
                shutil.copyfile(path, folder / path.name)
        return Repository(str(folder), folder=folder)


def no_model_files(model: Repository) -> ModelError:
    """The error for a folder or a Hub id that has no config files."""
    gguf_files = [filename for filename in model.list() if filename.endswith(".gguf")]
    if not gguf_files:
        return ModelError(
            f"{model.name} was not found, or has no tokenizer_config.json. "
            "Check the model's id or path."
        )
    if model.folder is None:
        advice = f"Download one, such as {gguf_files[0]}, and give its path."
    else:
        advice = f"Give one of them, such as {model.folder / gguf_files[0]}."
    return ModelError(f"{model.name} has GGUF files, and no tokenizer_config.json. {advice}")


def with_base(model: PathLike, base: PathLike | None) -> str:
    """The name of an adapter on another base. With no base, it is the model's own name."""
    if base is None:
        return os.fspath(model)
    _, adapter = _split(os.fspath(model))
    return f"{os.fspath(base)}+{adapter.name}"


def _split(name: str) -> tuple[Repository | None, Repository]:
    """The base that a name spells out, if any, and the model or adapter."""
    whole = Repository.named(name)
    if whole is not None:
        return None, whole
    pairs = []
    for index in (index for index, char in enumerate(name) if char == "+"):
        base = Repository.named(name[:index])
        adapter = Repository.named(name[index + 1 :])
        if base is not None and adapter is not None:
            return base, adapter
        pairs.append((name[:index], name[index + 1 :]))
    if len(pairs) == 1:
        raise _no_such_name(next(side for side in pairs[0] if Repository.named(side) is None))
    raise _no_such_name(name)


def _require_no_other_file(model: Repository) -> None:
    """Refuse a file that is no GGUF, and a GGUF file that is not there."""
    is_named_gguf = model.location.lower().endswith(".gguf") and model.folder is None
    if not model.is_one_file:
        if is_named_gguf and "/" not in model.location:  # With an owner, it may be a Hub id.
            raise _no_such_name(model.name)
    elif not is_gguf(Path(model.location)):
        if is_named_gguf:
            raise not_gguf(model.name)
        raise ModelError(
            f"{model.name!r} is neither a folder nor a Hub id such as 'owner/model', and a model "
            "in one file must be GGUF. Give the model's folder."
        )


def _no_such_name(name: str) -> ModelError:
    if name.lower().endswith(".gguf"):
        return ModelError(f"There is no file {name}. Check the path, or download it first.")
    folder, at, _ = name.rpartition("@")
    if at and folder and os.path.isdir(folder):  # noqa: PTH112 (never raises)
        return ModelError(f"{folder} is a folder, which has no revisions. Leave out the @.")
    return ModelError(
        f"{name!r} is neither a folder nor a Hub id such as 'owner/model'. Check the path."
    )


def _is_whole_model(model: Repository) -> bool:
    if model.folder is None or model.find("config.json") is None:
        return False
    return any(
        filename.startswith(("model.", "model-", "pytorch_model")) for filename in model.list()
    )


def _configured_base(adapter: Repository) -> Repository:
    """The base that an adapter's config names."""
    config = adapter.json(_ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path")
    other_base = _OTHER_BASE.format(adapter=adapter.name)
    if not name or not isinstance(name, str):
        raise ModelError(f"The {_ADAPTER_CONFIG} of {adapter.name} names no base. {other_base}")
    base = Repository.named(name)
    if base is not None and base.folder is None and config.get("revision"):
        name = f"{base.location}@{config['revision']}"
        base = Repository.named(name)
    if base is None:
        raise ModelError(
            f"{adapter.name} is an adapter for {name!r}, which is no folder here and no Hub id. "
            f"{other_base}"
        )
    return base


def _require_base(base: Repository, adapter: Repository) -> None:
    """Refuse a base that can't be had, or that is no whole model."""
    try:
        if base.is_one_file:
            reason = "It is a single file, and an adapter needs a model in transformers' format."
        elif base.find(_ADAPTER_CONFIG) and not _is_whole_model(base):
            reason = "It is an adapter too."
        elif base.find("config.json") or base.find("tokenizer_config.json"):
            return
        else:
            reason = "It has no config.json."
    except ModelError as error:
        reason = str(error)
    raise ModelError(
        f"{adapter.name} is an adapter, and its base {base.name} can't be used. {reason} "
        + _OTHER_BASE.format(adapter=adapter.name)
    )
