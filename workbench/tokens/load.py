"""From a Hub id, a folder or a tokenizer object to a `Vocabulary`."""

import os
import sys
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any

from workbench.core import worker
from workbench.core.errors import ModelError
from workbench.core.hub import ModelFiles, no_model_files
from workbench.core.repository import Repository
from workbench.templates import chat_code
from workbench.templates.load import sources_of
from workbench.tokens import cache
from workbench.tokens.adapters import (
    ModelLimits,
    TiktokenVocabulary,
    TransformersVocabulary,
    read_limits,
)
from workbench.tokens.build import NOT_COPIED, TokenizerSource, entry_for, entry_from_child
from workbench.tokens.from_gguf import gguf_vocabulary
from workbench.tokens.mistral import MistralVocabulary
from workbench.tokens.tokenizer_copy import TokenizerCopy
from workbench.tokens.tokenizer_types import (
    TiktokenEncoding,
    TransformersTokenizer,
    is_tiktoken,
    is_transformers,
)
from workbench.tokens.vocabulary import Vocabulary

_CONFIG_FILES = ("config.json", "generation_config.json", "tokenizer_config.json")


def as_vocabulary(tokenizer: object, *, trust_remote_code: bool = False) -> Vocabulary:
    """The vocabulary of a Hub id, a folder, or a tokenizer or processor object.

    For an id or a folder, transformers and torch are imported only if the tokenizer does work of
    its own in Python.
    """
    if isinstance(tokenizer, Vocabulary):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        files = ModelFiles(tokenizer)
        with worker.loading():
            return _load(files.name, files.stamp, trust_remote_code)
    if chat_code.is_mistral(tokenizer):
        return _wrap_mistral(tokenizer)
    if is_tiktoken(tokenizer):
        return _wrap_tiktoken(tokenizer)
    if hasattr(tokenizer, "get_added_tokens_decoder"):  # A `tokenizers.Tokenizer`.
        from transformers import PreTrainedTokenizerFast

        return TransformersVocabulary(PreTrainedTokenizerFast(tokenizer_object=tokenizer))
    if is_transformers(tokenizer):
        return _wrap_transformers(tokenizer, _state_of(tokenizer))
    if hasattr(tokenizer, "tokenizer"):  # A processor or a pipeline.
        return as_vocabulary(tokenizer.tokenizer)
    raise ModelError(
        f"A {type(tokenizer).__name__} is no tokenizer. Give a model id, a folder or a tokenizer."
    )


def check_model(model: str) -> None:
    """Refuse a name that is no model's. This also fetches the model's config files."""
    files = ModelFiles(model)
    if files.gguf is None:
        _config_folder(files.base)


def _config_folder(files: Repository) -> Path:
    """The folder or Hub snapshot that holds a model's config files, which are fetched."""
    paths = [files.find(name) for name in _CONFIG_FILES]
    for path in paths:
        if path is not None:
            return path.parent.resolve()
    tekken = files.find(chat_code.TEKKEN_FILE)
    if tekken is None:
        raise no_model_files(files)
    return tekken.parent.resolve()


def _state_of(tokenizer: TransformersTokenizer) -> Hashable:
    """A value that changes when the user adds tokens, or changes the EOS or what is added."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    post_processor = getattr(backend, "post_processor", None)
    return len(tokenizer.added_tokens_decoder), tokenizer.eos_token, repr(post_processor)


@lru_cache(maxsize=8)
def _wrap_transformers(tokenizer: TransformersTokenizer, state: Hashable) -> Vocabulary:
    """One vocabulary for each `state` of a tokenizer, so that nothing stale is used."""
    vocabulary = TransformersVocabulary(tokenizer)
    vocabulary.chat_code = chat_code.code_of_object(tokenizer)
    return vocabulary


@lru_cache(maxsize=8)
def _wrap_mistral(tokenizer: Any) -> Vocabulary:
    vocabulary = MistralVocabulary(tokenizer, read_limits(str(tokenizer._tokenizer_path.parent)))
    vocabulary.chat_code = chat_code.code_of_object(tokenizer)
    return vocabulary


@lru_cache(maxsize=8)
def _wrap_tiktoken(encoding: TiktokenEncoding) -> Vocabulary:
    return TiktokenVocabulary(encoding)


@lru_cache(maxsize=8)
def _load(name: str, stamp: Hashable, trust_remote_code: bool) -> Vocabulary:
    """One vocabulary for each `stamp` of a model's files."""
    files = ModelFiles(name)
    if files.gguf is not None:
        return gguf_vocabulary(files.gguf, name)
    limits = read_limits(str(_config_folder(files.base)))
    has_template = bool(sources_of(files))
    home = files.tokenizer_source
    vocabulary: Vocabulary
    # A merged folder is temporary, so the cache could not load the original from it later.
    if chat_code.is_built_here(files, trust=trust_remote_code) or home not in files.parts:
        tokenizer = chat_code.load_tokenizer(name, has_template, trust_remote_code)
        kind = MistralVocabulary if chat_code.is_mistral(tokenizer) else TransformersVocabulary
        vocabulary = kind(tokenizer, limits)
        vocabulary.name = name
    else:
        folder = _config_folder(home)
        commit = folder.name if home.folder is None else None
        vocabulary = _cached_or_built(TokenizerSource(home.location, folder, commit), limits)
    if files.adapter or files.revision:
        vocabulary.name = name
    vocabulary.chat_code = chat_code.code_of_model(
        files, has_template=has_template, trust=trust_remote_code
    )
    return vocabulary


def _cached_or_built(source: TokenizerSource, limits: ModelLimits) -> TransformersVocabulary:
    """The vocabulary, from the cache where that is exact."""
    key = cache.key_for(source.location, source.folder)
    entry = cache.read(key)
    if entry is None and "transformers" not in sys.modules:
        entry = entry_from_child(source)
        if entry is not None:
            _keep(entry, source, key)
    if entry is not None and entry != NOT_COPIED:
        return TransformersVocabulary(TokenizerCopy.from_bytes(entry), limits, source.build)

    tokenizer = source.build()
    if entry is None:
        _keep(entry_for(tokenizer), source, key)
    return TransformersVocabulary(tokenizer, limits)


def _keep(entry: bytes, source: TokenizerSource, key_before: str) -> None:
    """Cache a tokenizer that was just built, unless its folder was edited meanwhile."""
    key = cache.key_for(source.location, source.folder)
    # A Hub snapshot does change: building downloads the tokenizer's files into it.
    if key == key_before or source.commit is not None:
        cache.write(key, entry)
