"""jsonschema's validators, changed so that no schema or value can keep them busy for ever.

Importing this module imports jsonschema, which is slow.
"""

import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, exceptions, validators
from referencing import Registry

from workbench.core import limits
from workbench.core.text import quote
from workbench.core.values import Json
from workbench.parsing.allowance import Allowance, OverLimit
from workbench.parsing.patterns import find

# jsonschema makes its validator classes at run time, and the methods used here have no types.
_Errors = Iterator[ValidationError]
_Keyword = Callable[[Any, Any, Any, Json], _Errors]

_SECONDS_FOR_EACH_PAIR = 1e-8  # `unevaluatedItems` compares every two indexes, uninterrupted.


@dataclass
class _Validation:
    """The validation that is under way in this thread."""

    allowance: Allowance
    message_chars: int = 0


_current: ContextVar[_Validation] = ContextVar("validation")


def best_error(value: object, schema: Json, allowance: Allowance) -> ValidationError | None:
    """The error that best explains why a value fails a schema, or None if it passes.

    Raises `OverLimit` when the allowance is spent, and anything at all for a faulty schema.
    """
    validator_class = _bounded(validators.validator_for(schema, Draft202012Validator))
    token = _current.set(_Validation(allowance))
    try:
        with allowance.spending():
            allowance.seconds_left()
            # The registry is empty, so that a `$ref` to a URL is never fetched.
            validator = validator_class(schema, registry=Registry())
            error: ValidationError | None = exceptions.best_match(validator.iter_errors(value))
            return error
    finally:
        _current.reset(token)


@cache
def _bounded(stock: Any) -> Any:
    """A draft's validator class, which looks at the clock before every subschema."""
    replacements: dict[str, Callable[..., _Errors]] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "unevaluatedProperties": _unevaluated_properties,
        "unevaluatedItems": _unevaluated_items,
        "uniqueItems": _unique_items,
    }
    keywords = {
        name: partial(replacement, stock.VALIDATORS[name])
        for name, replacement in replacements.items()
        if name in stock.VALIDATORS
    }
    bounded = validators.extend(stock, keywords)  # type: ignore[no-untyped-call]
    bounded.evolve = _timed_evolve(bounded.evolve)
    bounded.descend = _counted_descend(bounded.descend)
    return bounded


def _timed_evolve(evolve: Callable[..., object]) -> Callable[..., object]:
    def timed(validator: Any, **changes: object) -> object:
        _current.get().allowance.seconds_left()
        schema = changes.get("schema", validator.schema)
        if isinstance(schema, dict) and "$schema" in schema:
            # It would switch to a stock validator, which has no limits.
            changes["schema"] = {key: item for key, item in schema.items() if key != "$schema"}
        return evolve(validator, **changes)

    return timed


def _counted_descend(descend: Callable[..., _Errors]) -> Callable[..., _Errors]:
    def count(error: ValidationError) -> ValidationError:
        """Count an error's message, which quotes the whole value. `anyOf` keeps them all."""
        validation = _current.get()
        validation.allowance.seconds_left()
        validation.message_chars += len(error.message)
        if validation.message_chars > limits.FILE_BYTES:
            raise OverLimit("took too much memory")
        return error

    def counted(*args: object, **options: object) -> _Errors:
        return map(count, descend(*args, **options))

    return counted


def _matches(pattern: str, text: str) -> bool:
    try:
        return find(pattern, "search", text, _current.get().allowance) is not None
    except OverLimit as error:
        raise OverLimit(f"{error}, at the pattern {quote(pattern, 200)}") from error


def _is_declared(key: str, schema: Json) -> bool:
    """Whether a schema's `properties` or `patternProperties` cover a key."""
    if key in schema.get("properties", ()):
        return True
    return any(_matches(pattern, key) for pattern in schema.get("patternProperties", ()))


# The keywords. Each takes jsonschema's own version, and then that version's arguments.


def _pattern(stock: _Keyword, validator: Any, pattern: str, value: object, schema: Json) -> _Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    stock: _Keyword, validator: Any, patterns: Json, value: object, schema: Json
) -> _Errors:
    if not isinstance(value, dict):
        return
    for pattern, subschema in patterns.items():
        for key, item in value.items():
            if _matches(pattern, key):
                yield from validator.descend(item, subschema, path=key, schema_path=pattern)


def _additional_properties(
    stock: _Keyword, validator: Any, subschema: object, value: object, schema: Json
) -> _Errors:
    if isinstance(value, dict):
        others = {key: item for key, item in value.items() if not _is_declared(key, schema)}
        yield from stock(validator, subschema, others, {})


def _unevaluated_properties(
    stock: _Keyword, validator: Any, subschema: object, value: object, schema: Json
) -> _Errors:
    if isinstance(value, dict):
        evaluated = set(_evaluated_keys(validator, value, schema))
        others = {key: item for key, item in value.items() if key not in evaluated}
        yield from stock(validator, subschema, others, {})


def _unevaluated_items(
    stock: _Keyword, validator: Any, subschema: object, value: object, schema: Json
) -> _Errors:
    if isinstance(value, list) and "items" not in schema:
        _current.get().allowance.seconds_left(len(value) ** 2 * _SECONDS_FOR_EACH_PAIR)
    if "items" not in schema or isinstance(schema["items"], list):
        yield from stock(validator, subschema, value, schema)


def _unique_items(
    stock: _Keyword, validator: Any, is_wanted: object, value: object, schema: Json
) -> _Errors:
    if not is_wanted or not isinstance(value, list):
        return
    # As text, 1 and true differ as they should, and 1 and 1.0 must be made the same.
    items = json.loads(json.dumps(value), parse_float=_plain_number)
    texts = {json.dumps(item, sort_keys=True) for item in items}
    if len(texts) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _plain_number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _evaluated_keys(validator: Any, value: Json, schema: object) -> Iterator[str]:
    """The keys of an object that a schema, or a part of it that applies, has a rule for."""
    if not isinstance(schema, dict):
        return
    yield from (key for key in value if _is_declared(key, schema))
    for keyword in ("additionalProperties", "unevaluatedProperties"):
        if keyword in schema:
            yield from (key for key in value if _passes(validator, value[key], schema[keyword]))
    for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
        if keyword in schema:
            target = validator._resolver.lookup(schema[keyword])
            inner = validator.evolve(schema=target.contents, _resolver=target.resolver)
            yield from _evaluated_keys(inner, value, target.contents)
    for part in _parts_that_apply(validator, value, schema):
        yield from _evaluated_keys(validator, value, part)


def _parts_that_apply(validator: Any, value: Json, schema: Json) -> Iterator[object]:
    for key, part in schema.get("dependentSchemas", {}).items():
        if key in value:
            yield part
    for keyword in ("allOf", "oneOf", "anyOf"):
        yield from (part for part in schema.get(keyword, ()) if _passes(validator, value, part))
    if "if" in schema and _passes(validator, value, schema["if"]):
        yield schema["if"]
        yield schema.get("then")
    elif "if" in schema:
        yield schema.get("else")


def _passes(validator: Any, value: object, schema: object) -> bool:
    return next(validator.descend(value, schema), None) is None
