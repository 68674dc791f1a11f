"""The settings that a sweep can vary, and what each does to the model or the request."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from workbench.core.errors import RequestError
from workbench.core.text import suggestion
from workbench.core.values import Json
from workbench.protocol.read import validate
from workbench.protocol.request import ChatRequest
from workbench.tracing.run import prepare
from workbench.tracing.setup import ModelSetup

AxisValue = str | int | bool

# These need their own copy of the weights, so they come first and vary slowest.
_WEIGHT_AXES = ("dtype", "attention")
_COUNT_AXES = ("threads", "prompt_tokens", "batch_size")
AXES = (*_WEIGHT_AXES, "compile", "threads", "image_tiling", "prompt_tokens", "batch_size")

_SWITCHES = {"true": True, "false": False}
_DEFAULT_MAX_TOKENS = 16
_FILLER_TOKEN = " the"


def parse_axes(words: Sequence[str]) -> Json:
    """A sweep's keyword arguments, from words such as `threads=1,2` and `compile=false,true`."""
    axes: Json = {}
    for word in words:
        name, _, listed = word.partition("=")
        axes[name.replace("-", "_")] = [_parse_value(text) for text in listed.split(",") if text]
    _check_axes(axes)
    return axes


def combinations_of(axes: Mapping[str, Sequence[AxisValue]]) -> list[Json]:
    """The settings of each row of a sweep."""
    _check_axes(axes)
    if not axes:
        raise RequestError(f"Name something to vary: {', '.join(AXES)}.")
    names = [name for name in AXES if name in axes]
    value_lists = [axes[name] for name in names]
    return [dict(zip(names, values, strict=True)) for values in product(*value_lists)]


def label_of(settings: Json) -> str:
    """Settings in words, such as 'dtype=float32, threads=2'."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def weight_settings(settings: Json) -> Json:
    """Those of the settings with which weights are loaded."""
    return {name: settings[name] for name in _WEIGHT_AXES if name in settings}


def with_weights(setup: ModelSetup, settings: Json) -> ModelSetup:
    """The setup with its weights loaded again, if there are any weight settings."""
    if not settings:
        return setup
    variant = setup.backend.model.variant(**settings)
    variant.load()
    return replace(setup, backend=replace(setup.backend, model=variant))


def request_for(settings: Json, request: ChatRequest, setup: ModelSetup) -> ChatRequest:
    """The request under these settings. It generates a fixed number of tokens, so rows compare."""
    fields = {name: getattr(request, name) for name in request.model_fields_set}
    fields["ignore_eos"] = True
    fields["stop"] = None
    fields["max_tokens"] = request.max_tokens or _DEFAULT_MAX_TOKENS
    if "batch_size" in settings:
        fields["n"] = settings["batch_size"]
        fields["temperature"] = request.temperature or 0
    if "image_tiling" in settings:
        fields["mm_processor_kwargs"] = {
            **(request.mm_processor_kwargs or {}),
            "do_image_splitting": bool(settings["image_tiling"]),
        }
    varied = validate(ChatRequest, fields)
    if "prompt_tokens" in settings:
        return _padded(varied, settings["prompt_tokens"], setup)
    return varied


def _parse_value(text: str) -> AxisValue:
    if text.isdecimal():
        return int(text)
    return _SWITCHES.get(text.lower(), text)


def _check_axes(axes: Mapping[str, object]) -> None:
    for name, values in axes.items():
        if name not in AXES:
            raise RequestError(f"A sweep can't vary {name!r}. {suggestion(name, AXES)}")
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise RequestError(f"{name} should be a list of values to try.")
        if name in _COUNT_AXES and not all(type(value) is int and value > 0 for value in values):
            raise RequestError(f"{name} should hold whole numbers above zero.")


def _padded(request: ChatRequest, prompt_tokens: int, setup: ModelSetup) -> ChatRequest:
    """The request with filler in its last message, to bring the prompt up to about this length."""
    prepared = prepare(
        request, setup.assets, template=setup.template, media=setup.media, runner=setup.runner
    )
    if prepared.error:
        raise prepared.error
    filler = _FILLER_TOKEN * (prompt_tokens - len(prepared.tokens or ()))
    *earlier, last = request.messages
    content = last.get("content") or ""
    if isinstance(content, str):
        content += filler
    else:
        content = [*content, {"type": "text", "text": filler}]
    return request.model_copy(update={"messages": [*earlier, {**last, "content": content}]})
