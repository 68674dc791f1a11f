"""From a Hub id, a folder or a tokenizer object to a `Vocabulary`."""

import os
import threading
from functools import lru_cache
from typing import Any

from workbench.core.errors import ModelError
from workbench.core.hub import ModelFiles, explain_failure
from workbench.tokens.vocabulary import TiktokenVocabulary, Vocabulary

# transformers replaces its own module while it is imported. A second thread would be left with the empty one.
_FIRST_IMPORT = threading.Lock()


def check_model(model: str) -> None:
    """Also fetches the config files that `Vocabulary` reads."""
    files = ModelFiles(model)
    found = [
        files.find(name)
        for name in ("config.json", "generation_config.json", "tokenizer_config.json")
    ]
    if not any(found):
        raise ModelError(
            f"{model} was not found, or has no tokenizer_config.json. Check the model's id or path."
        )


def as_vocabulary(tokenizer: Any, *, trust_remote_code: bool = False) -> Vocabulary:
    """From a Hub id, a folder, or a tokenizer or processor object."""
    if isinstance(tokenizer, Vocabulary):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        files = ModelFiles(tokenizer)
        return _load(files.location, files.stamp, trust_remote_code)
    if hasattr(tokenizer, "decode_single_token_bytes"):
        return _wrap(tokenizer, None)
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        from transformers import PreTrainedTokenizerFast

        return Vocabulary(PreTrainedTokenizerFast(tokenizer_object=tokenizer))
    if not hasattr(tokenizer, "added_tokens_decoder"):
        if not hasattr(tokenizer, "tokenizer"):
            raise ModelError(
                f"A {type(tokenizer).__name__} is no tokenizer. Give a model id, a folder or a tokenizer."
            )
        return as_vocabulary(tokenizer.tokenizer)
    processor = getattr(getattr(tokenizer, "backend_tokenizer", None), "post_processor", None)
    return _wrap(
        tokenizer, (len(tokenizer.added_tokens_decoder), tokenizer.eos_token, repr(processor))
    )


@lru_cache(maxsize=8)
def _wrap(tokenizer: Any, state: Any) -> Vocabulary:
    """`state` changes when the user changes the tokenizer, so that nothing stale is used."""
    return TiktokenVocabulary(tokenizer) if state is None else Vocabulary(tokenizer)


@lru_cache(maxsize=8)
def _load(location: str, stamp: object, trust_remote_code: bool) -> Vocabulary:
    check_model(location)
    with _FIRST_IMPORT:
        from transformers import AutoTokenizer

    try:
        return Vocabulary(
            AutoTokenizer.from_pretrained(location, trust_remote_code=trust_remote_code)
        )
    except Exception as error:
        raise explain_failure(location, error) from error
