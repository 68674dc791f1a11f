"""A tokenizer's or a processor's own `apply_chat_template`: finding it, and loading it by name."""

import re
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any

from workbench.core import worker
from workbench.core.errors import ModelError
from workbench.core.files import read_text
from workbench.core.hub import PROCESSOR_FILES, ModelFiles
from workbench.core.load_errors import explain_failure
from workbench.core.repository import Repository

TEKKEN_FILE = "tekken.json"
NO_TEMPLATE = "{# There is no template to show: the tokenizer's own code builds the prompt. #}"

# transformers replaces its own module while it is imported. A second thread would be left with
# the empty one.
FIRST_IMPORT = threading.Lock()

_METHOD = "apply_chat_template"
_DEFINES_METHOD = re.compile(rf"^\s+(def {_METHOD}\b|{_METHOD} *=)", re.MULTILINE)
_RELATIVE_IMPORT = re.compile(r"^\s*from \.(\w+) import", re.MULTILINE)


@dataclass(frozen=True)
class ChatCode:
    """Code that builds a model's prompts, before its template or in its place.

    `load` gives the tokenizer or processor that has the code, also in another process. It is None
    if the code may not run.
    """

    name: str
    load: Callable[[], Any] | None
    is_mistral: bool = False
    has_template: bool = True
    """Whether the model has a template of its own beside the code."""
    is_given_template: bool = False
    """Whether the code is handed a template in place of the model's."""

    def for_other_template(self) -> "ChatCode | None":
        """The code as it runs with another template. mistral-common can take none."""
        if self.is_mistral or not self.has_template:
            return None
        return replace(self, is_given_template=True)

    def stand_in_template(self) -> str:
        """What is shown as the template of a model that has none."""
        if self.load is None:
            raise ModelError(
                f"The model has no template: its own Python code builds its prompts ({self.name}). "
                "If you trust it, pass --trust-remote-code."
            )
        if not self.is_mistral:
            return NO_TEMPLATE
        return _mistral_template(self.load())


def is_mistral(tokenizer: object) -> bool:
    """Whether a tokenizer is transformers' wrapper of mistral-common."""
    return getattr(tokenizer, "backend", None) == "mistral_common"


def inner_tokenizer(owner: object) -> object:
    """A processor's tokenizer, or the tokenizer itself."""
    if is_mistral(owner):  # Its `tokenizer` is mistral-common's own.
        return owner
    return getattr(owner, "tokenizer", owner)


def is_processor(owner: object) -> bool:
    """Whether an object has a tokenizer, rather than being one."""
    return inner_tokenizer(owner) is not owner


def code_of_object(owner: object) -> ChatCode | None:
    """The code of a tokenizer or a processor, or None if it only renders its template."""
    tokenizer = inner_tokenizer(owner)
    if not _overrides(owner):
        if getattr(owner, "chat_template", None) and not is_mistral(tokenizer):
            return None  # A processor renders its template without its tokenizer's code.
        owner = tokenizer
    if not _overrides(owner):
        return None
    templates = [getattr(part, "chat_template", None) for part in (owner, tokenizer)]
    return ChatCode(type(owner).__name__, partial(_same, owner), is_mistral(owner), any(templates))


def code_of_model(files: ModelFiles, *, has_template: bool, trust: bool) -> ChatCode | None:
    """A named model's code. Nothing is loaded unless its files point to some."""
    tokenizer_file = _overriding_file(files, "AutoTokenizer")
    loaders = []
    if is_built_here(files, trust=trust):
        loaders.append(partial(load_tokenizer, files.name, has_template, trust))
    processor_file = _overriding_file(files, "AutoProcessor")
    if trust and processor_file:
        loaders.append(partial(_load_processor, files.name))
    for load in loaders:
        owner = load()
        if _overrides(owner):
            return ChatCode(type(owner).__name__, load, is_mistral(owner), has_template)
    unseen = tokenizer_file or processor_file
    if unseen and not trust:
        return ChatCode(unseen, None, has_template=has_template)
    return None


def is_built_here(files: ModelFiles, *, trust: bool) -> bool:
    """Whether a model's tokenizer may have code of its own, so that no copy of it will do."""
    if trust and any("auto_map" in files.json(name) for name in _CLASS_FILES["AutoTokenizer"]):
        return True
    return find_spec("mistral_common") is not None and files.find(TEKKEN_FILE) is not None


def load_tokenizer(name: str, has_template: bool, trust: bool) -> Any:
    """transformers' own tokenizer of a model, one for each state of its files."""
    return _tokenizer(name, ModelFiles(name).stamp, has_template, trust)


def needs_mistral_common(name: str) -> ModelError:
    """The error for a model whose only chat format is the one that tekken.json implies."""
    return ModelError(
        f"{name} has no Jinja template: its chat format is in {TEKKEN_FILE}, which only "
        "mistral-common reads. Run `pip install 'transformers[mistral-common]'`, or give a "
        "template with --template."
    )


def _same(owner: object) -> object:
    return owner


def _overrides(owner: object) -> bool:
    """Whether an object has its own method. Those of transformers' processors only place media."""
    if is_mistral(owner) or _METHOD in getattr(owner, "__dict__", ()):
        return True
    definers = [kind for kind in type(owner).__mro__ if _METHOD in vars(kind)]
    return bool(definers) and not definers[0].__module__.startswith("transformers.")


_CLASS_FILES = {
    "AutoTokenizer": ("tokenizer_config.json", "config.json"),
    "AutoProcessor": (*PROCESSOR_FILES, "tokenizer_config.json", "config.json"),
}


def _overriding_file(files: ModelFiles, auto_class: str) -> str | None:
    """The model's Python file that defines the method for a class, found without running it."""
    pending = list(_modules_for(files, auto_class))
    seen = set()
    while pending:
        module = pending.pop()
        if module in seen:
            continue
        seen.add(module)
        filename = f"{module}.py"
        path = next(filter(None, (part.find(filename) for part in files.parts)), None)
        source = read_text(path) if path else ""
        if _DEFINES_METHOD.search(source):
            return filename
        pending += _RELATIVE_IMPORT.findall(source)
    return None


def _modules_for(files: ModelFiles, auto_class: str) -> Iterator[str]:
    """The modules of the model's own that its config files name for a class."""
    for filename in _CLASS_FILES[auto_class]:
        named = files.json(filename).get("auto_map")
        if isinstance(named, dict):
            named = named.get(auto_class)
        elif auto_class != "AutoTokenizer":  # The older form, a list, is only for tokenizers.
            continue
        for reference in named if isinstance(named, list) else [named]:
            # A reference may begin with the repository that the file was copied from.
            module = re.fullmatch(r"(?:.*--)?(\w+)\.\w+", str(reference))
            if module:
                yield module[1]


@lru_cache(maxsize=4)
def _tokenizer(name: str, stamp: Hashable, has_template: bool, trust: bool) -> Any:
    files = ModelFiles(name)
    with worker.loading():
        with FIRST_IMPORT:
            from transformers import AutoTokenizer
            from transformers.utils import is_mistral_common_available

        options = {"trust_remote_code": trust}
        if not has_template and files.find(TEKKEN_FILE) and is_mistral_common_available():
            options["mistral_format"] = True  # transformers asks config.json, which may be absent.
        return _from_pretrained(AutoTokenizer, files.tokenizer_source, name, options)


def _load_processor(name: str) -> Any:
    return _processor(name, ModelFiles(name).stamp)


@lru_cache(maxsize=2)
def _processor(name: str, stamp: Hashable) -> Any:
    files = ModelFiles(name)
    with worker.loading():
        with FIRST_IMPORT:
            from transformers import AutoProcessor

        options = {"trust_remote_code": True}
        return _from_pretrained(AutoProcessor, files.processor_source, name, options)


def _from_pretrained(kind: Any, source: Repository, name: str, options: dict[str, bool]) -> Any:
    try:
        return kind.from_pretrained(source.location, revision=source.revision, **options)
    except Exception as error:
        raise explain_failure(name, error) from error


@lru_cache(maxsize=4)
def _mistral_template(tokenizer: Any) -> str:
    """The Jinja form that mistral-common gives of a tokenizer's chat format."""
    from mistral_common.integrations.chat_templates.chat_templates import (
        convert_tokenizer_to_chat_template,
    )

    try:
        return str(convert_tokenizer_to_chat_template(tokenizer._tokenizer_path))
    except ValueError:  # It has none for some sets of control tokens. The prompts need none.
        return NO_TEMPLATE
