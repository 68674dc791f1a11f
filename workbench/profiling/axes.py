"""The settings that a sweep can vary, and what each does to the model or the request."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.text import suggestion
from workbench.core.validation import as_switch
from workbench.core.values import Json
from workbench.generation.grammars import is_constrained
from workbench.generation.local.backend import MOST_THREADS
from workbench.profiling.prompt_length import with_prompt_length
from workbench.protocol.read import validate
from workbench.protocol.request import ChatRequest
from workbench.tracing.setup import ModelSetup

AxisValue = str | int | bool

# These need their own copy of the weights, so they come first and vary slowest.
_WEIGHT_AXES = ("dtype", "attention")
_COUNT_AXES = ("threads", "prompt_tokens", "batch_size", "concurrency")
_SWITCH_AXES = ("compile", "image_tiling")
_LOCAL_AXES = (*_WEIGHT_AXES, "compile", "threads", "image_tiling", "prompt_tokens", "batch_size")
AXES = (*_LOCAL_AXES, "concurrency")
MOST_CONCURRENCY = 1024

_DEFAULT_MAX_TOKENS = 16


def parse_axes(words: Sequence[str]) -> Json:
    """A sweep's keyword arguments, from words such as `threads=1,2` and `compile=off,on`."""
    axes: Json = {}
    for word in words:
        name, _, listed = word.partition("=")
        values = axes.setdefault(name.replace("-", "_"), [])  # An axis may be named twice.
        values += [_parse_value(text) for text in listed.split(",") if text]
    return _checked(axes)


def combinations_of(axes: Mapping[str, Sequence[AxisValue]]) -> list[Json]:
    """The settings of each row of a sweep."""
    axes = _checked(axes)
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
    """The setup with another copy of its weights, if there are any weight settings."""
    from workbench.generation.local.variants import variant_of, why_no_room

    if not settings:
        return setup
    model = setup.backend.model
    if model.assets.files is None:  # It was given as an object, and may differ from its files.
        variant = variant_of(model, **settings)
    else:
        if model.is_loaded:  # A host that runs out of memory kills the process, with every row.
            shortage = why_no_room(model, settings.get("dtype", model.dtype_name))
            if shortage:
                raise shortage
        variant = model.variant(**settings)
        variant.load()
    return replace(setup, backend=replace(setup.backend, model=variant))


def with_backend_settings(setup: ModelSetup, settings: Json) -> ModelSetup:
    """The setup with the threads and the compiling of these settings, where they name them."""
    changes = {name: settings[name] for name in ("threads", "compile") if name in settings}
    return replace(setup, backend=replace(setup.backend, **changes))


def request_for(settings: Json, request: ChatRequest, setup: ModelSetup) -> ChatRequest:
    """The request under these settings. It generates a fixed number of tokens, so rows compare."""
    fields = {name: getattr(request, name) for name in request.model_fields_set}
    if "batch_size" in settings:
        fields["n"] = settings["batch_size"]
        fields["temperature"] = request.temperature or 0
    if "image_tiling" in settings:
        fields["mm_processor_kwargs"] = {
            **(request.mm_processor_kwargs or {}),
            "do_image_splitting": settings["image_tiling"],
        }
    tokens = request.max_completion_tokens or request.max_tokens or _DEFAULT_MAX_TOKENS
    varied = of_length(validate(ChatRequest, fields), tokens)
    if "prompt_tokens" in settings:
        return with_prompt_length(varied, settings["prompt_tokens"], setup)
    return varied


def idle_axes(combinations: list[Json], setup: ModelSetup) -> list[Finding]:
    """The finding if rows differ in a setting that this model does not have."""
    if len({settings.get("image_tiling") for settings in combinations}) < 2:
        return []
    if hasattr(getattr(setup.assets.processor, "image_processor", None), "do_image_splitting"):
        return []
    message = (
        f"{setup.assets.name} has no switch for image tiling, so its rows differ only by noise. "
        "Leave out image_tiling."
    )
    return [Finding("ignored-field", "warning", message, "request", subject="image_tiling")]


def of_length(request: ChatRequest, tokens: int) -> ChatRequest:
    """The request, with only this number of tokens to end its answer, or else its grammar."""
    ends: Json = {"max_tokens": tokens, "max_completion_tokens": None}
    ends |= {"stop": None, "min_tokens": None}
    if not is_constrained(request):  # A finished grammar allows nothing but a stop token.
        ends |= {"ignore_eos": True, "stop_token_ids": None}
    return request.model_copy(update=ends)


def _parse_value(text: str) -> AxisValue:
    if text.isdecimal():
        return int(text)
    return text


def _checked(axes: Mapping[str, object]) -> Json:
    """The axes with each switch as a bool. Any name or value that can't be run is refused."""
    checked: Json = {}
    for name, values in axes.items():
        if name not in AXES:
            raise RequestError(f"A sweep can't vary {name!r}. {suggestion(name, AXES)}")
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise RequestError(f"{name} should be a list of values to try.")
        if name in _COUNT_AXES and not all(type(value) is int and value > 0 for value in values):
            raise RequestError(f"{name} should hold whole numbers above zero.")
        if name == "threads" and max(values) > MOST_THREADS:
            raise RequestError(f"threads should hold numbers up to {MOST_THREADS:,}.")
        if name == "concurrency" and max(values) > MOST_CONCURRENCY:
            raise RequestError(f"concurrency should hold numbers up to {MOST_CONCURRENCY:,}.")
        if name in _SWITCH_AXES:
            values = [as_switch(name, value) for value in values]
        checked[name] = list(values)
    return checked
