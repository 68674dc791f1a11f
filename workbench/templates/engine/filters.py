"""transformers' `tojson`, and Jinja's filters, made to keep origins and to respect the limits.

Parameters have the names that Jinja gives them, since a template may pass them by name.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from jinja2 import filters, pass_eval_context
from jinja2.nodes import EvalContext

from workbench.templates.engine.guards import guard_filter, guard_method
from workbench.templates.engine.run import CURRENT
from workbench.templates.engine.stringify import Printer, json_style
from workbench.templates.engine.traced import Traced, as_markup, carry, pieces_of

Filter = Callable[..., object]

# Each begins with `str(value)`. We do that for them, so that a printed list is traced too.
_STRINGIFYING = (
    "capitalize",
    "center",
    "e",
    "escape",
    "forceescape",
    "lower",
    "striptags",
    "title",
    "upper",
    "urlize",
)
# Each makes text from its value.
_REWRITING = ("indent", "pprint", "reverse", "truncate", "urlencode", "wordwrap", "xmlattr")
# Each makes no text, but an option can make its result huge.
_SIZING = ("batch", "round", "slice", "sum")
# Each makes an item of every character when it is given a string.
_ITERATING = ("list", "sort", "map", "select", "reject", "unique", "min", "max")


def tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """`json.dumps`, with transformers' defaults."""
    run = CURRENT.get()
    if isinstance(indent, int):
        run.allot(indent)
    text = Printer(json_style(ensure_ascii, indent, separators, sort_keys), run).print(value)
    if isinstance(value, str):
        run.notes.update(("json-string", path) for _, _, path, _ in pieces_of(value) if path)
    else:
        _, _, path, _ = text._pieces[0]
        if path:
            run.notes.add(("json", path))
    if ensure_ascii and "\\u" in text:
        unescaped = Printer(json_style(False, indent, separators, sort_keys), run).print(value)
        run.note_changes("ascii", unescaped, text)
    return text


def _string(value: Any) -> str:
    if hasattr(value, "__html__"):
        markup: str = value
        return markup
    return CURRENT.get().text(value)


def _safe(value: object) -> str:
    return as_markup(CURRENT.get().text(value))


def _trim(value: object, chars: str | None = None) -> str:
    if type(value) is Traced:
        return value.strip(chars)
    stripped = CURRENT.get().text(value).strip(chars)
    if hasattr(value, "__html__"):
        return as_markup(stripped)
    return stripped


@pass_eval_context
def _replace(context: EvalContext, s: str, old: str, new: str, count: int | None = None) -> str:
    run = CURRENT.get()
    text = run.text(s)
    before = run.text(old)
    after = run.text(new)
    guard_method(run, text, "replace", (before, after))
    if context.autoescape:
        return carry(filters.do_replace(context, s, old, new, count), text)
    if count is None:
        return text.replace(before, after)
    return text.replace(before, after, count)


@pass_eval_context
def _join(
    context: EvalContext, value: Iterable[object], d: str = "", attribute: str | int | None = None
) -> str:
    run = CURRENT.get()
    if attribute is not None:
        value = map(filters.make_attrgetter(context.environment, attribute), value)
    values = list(value)
    separator = run.text(d)
    texts = [run.text(item) for item in values]
    guard_method(run, separator, "join", (texts,))
    joined = separator.join(texts)
    if context.autoescape:
        return carry(filters.sync_do_join(context, values, d), joined)
    return joined


def _format(value: str, *args: object, **kwargs: object) -> object:
    if args and kwargs:
        return filters.do_format(value, *args, **kwargs)  # Raises.
    return CURRENT.get().modulo(_string(value), kwargs or args)


def _traced_filter(name: str) -> Filter:
    """Jinja's filter of this name, guarded, and with the origins of its value on its text."""
    original: Filter = filters.FILTERS[name]
    position = int(hasattr(original, "jinja_pass_arg"))  # Of the value, after any context.

    @wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        run = CURRENT.get()
        value = args[position]
        options = args[position + 1 :]
        if name in _STRINGIFYING:
            value = _string(value)
        guard_filter(run, name, value, [*options, *kwargs.values()])
        result = original(*args[:position], value, *options, **kwargs)
        if not isinstance(result, str) or name in _SIZING:
            return result
        run.allot(len(result))
        if name in ("e", "escape"):
            return as_markup(run.escape(value))
        if isinstance(value, str):
            return carry(result, value)
        return carry(result, Printer(json_style(), run).print(value))

    return wrapper


def _counted_filter(name: str) -> Filter:
    """Jinja's filter of this name, with the characters of a string counted as items."""
    original: Filter = filters.FILTERS[name]

    @wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        lengths = [len(value) for value in args[:2] if isinstance(value, str | bytes)]
        CURRENT.get().allot(0, max(lengths, default=0))
        return original(*args, **kwargs)

    return wrapper


FILTERS: dict[str, Filter] = {
    **{name: _traced_filter(name) for name in (*_STRINGIFYING, *_REWRITING, *_SIZING)},
    **{name: _counted_filter(name) for name in _ITERATING},
    "tojson": tojson,
    "string": _string,
    "safe": _safe,
    "trim": _trim,
    "replace": _replace,
    "join": _join,
    "format": _format,
}
