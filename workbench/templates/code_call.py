"""Calling a tokenizer's own `apply_chat_template`, and seeing what it hands on to transformers'."""

import inspect
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.core.errors import RenderError
from workbench.core.load_errors import first_sentences
from workbench.core.values import Json, private_copy
from workbench.templates.chat_code import is_mistral, is_processor

OPTIONS = frozenset(
    [
        *("self", "conversation", "messages", "tools", "documents", "chat_template"),
        *("add_generation_prompt", "continue_final_message", "tokenize", "sanitize_control_tokens"),
        *("padding", "truncation", "max_length", "return_tensors", "return_dict"),
        *("return_assistant_tokens_mask", "tokenizer_kwargs", "processor_kwargs"),
        "load_audio_from_video",
    ]
)
"""The names that `apply_chat_template` keeps for itself. Any other is a template's variable."""


class CodeOutput(NamedTuple):
    """What the code gave.

    `handed_on` holds the arguments of its call to transformers' method, if it made exactly one.
    `ids` are given if it made them, and the text is only their spelling.
    """

    text: str
    handed_on: Json | None = None
    ids: list[int] | None = None


def call(owner: Any, messages: list[Json], options: Json) -> CodeOutput:
    """The prompt that a tokenizer or a processor builds. Any failure is a `RenderError`."""
    calls: list[Json] = []
    try:
        if is_mistral(owner):
            return _call_mistral(owner, messages, options)
        watched = _watched(owner, calls)
        text = watched.apply_chat_template(
            private_copy(messages), tokenize=False, **private_copy(options)
        )
    except Exception as error:
        raise RenderError(
            f"{type(owner).__name__}.apply_chat_template, which builds this model's prompts, "
            f"raised {type(error).__name__}: {first_sentences(error)}"
        ) from error
    if not isinstance(text, str):
        raise RenderError(
            f"{type(owner).__name__}.apply_chat_template gave a {type(text).__name__} for "
            "tokenize=False. It should give text.",
            blame="tokenizer",
        )
    return CodeOutput(text, calls[0] if len(calls) == 1 else None)


def other_ids(owner: Any, messages: list[Json], options: Json, text: str) -> list[int] | None:
    """The ids that a tokenizer's code gives, if they are not simply those of its text."""
    if is_processor(owner):  # It would load the media.
        return None
    try:
        ids = owner.apply_chat_template(
            private_copy(messages), tokenize=True, **private_copy(options)
        )
    except Exception:  # Some code gives only text, and that has been had.
        return None
    if isinstance(ids, Mapping):
        ids = ids.get("input_ids")
    if not isinstance(ids, list) or not all(isinstance(token_id, int) for token_id in ids):
        return None
    if ids == owner.encode(text, add_special_tokens=False):
        return None
    return ids


def _call_mistral(tokenizer: Any, messages: list[Json], options: Json) -> CodeOutput:
    """mistral-common makes ids, and takes a final answer only in its mode for fine-tuning."""
    goes_on = options["add_generation_prompt"] or options.get("continue_final_message")
    if messages[-1]["role"] == "assistant" and not goes_on:
        tokenizer = _for_finetuning(tokenizer)
    ids = tokenizer.apply_chat_template(private_copy(messages), return_dict=False, **options)
    return CodeOutput(tokenizer.decode(ids, clean_up_tokenization_spaces=False), ids=ids)


@lru_cache(maxsize=2)
def _for_finetuning(tokenizer: Any) -> Any:
    if tokenizer.mode.value == "finetuning":
        return tokenizer
    return type(tokenizer)(tokenizer._tokenizer_path, mode="finetuning")


def _watched(owner: Any, calls: list[Json]) -> Any:
    """A shallow copy whose calls of transformers' own method are noted in `calls`."""
    own_class: type = type(owner)
    kind = _watching_class(own_class)
    if kind is None:
        return owner
    watched: Any = object.__new__(kind)
    vars(watched).update(vars(owner), _workbench_calls=calls)
    if "tokenizer" in vars(owner):
        vars(watched)["tokenizer"] = _watched(owner.tokenizer, calls)
    return watched


@lru_cache(maxsize=8)
def _watching_class(kind: type) -> type | None:
    """A subclass with one more base, which `super()` reaches just before transformers' method."""
    definers = [base for base in kind.__mro__ if "apply_chat_template" in vars(base)]
    if not definers or definers[-1] is kind:
        return None
    base: Any = definers[-1]
    if not base.__module__.startswith("transformers."):
        return None
    signature = inspect.signature(base.apply_chat_template)

    def apply_chat_template(self: Any, *args: object, **kwargs: object) -> object:
        arguments = signature.bind(self, *args, **kwargs).arguments
        arguments |= arguments.pop("kwargs", {})
        self._workbench_calls.append(arguments)
        return base.apply_chat_template(self, *args, **kwargs)

    watcher = type("Watcher", (base,), {"apply_chat_template": apply_chat_template})
    return type(kind.__name__, (kind, watcher), {})
