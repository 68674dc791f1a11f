"""Filters and globals: transformers' own, and Jinja's, wrapped to keep origins and to respect the limits."""

from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import Any

from jinja2 import defaults, filters, pass_eval_context
from jinja2.exceptions import SecurityError
from jinja2.nodes import EvalContext
from jinja2.utils import Namespace

from workbench.core.errors import TemplateRefusal
from workbench.templates.engine.budget import Budget
from workbench.templates.engine.run import CURRENT
from workbench.templates.engine.stringify import Printer, json_style
from workbench.templates.engine.traced import Traced, as_markup, carry, from_field, pieces_of

# Each begins with `str(value)`, and we do that for them, so that a printed list is traced too.
_STRINGIFYING = [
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
]
_REWRITING = ["indent", "pprint", "reverse", "truncate", "urlencode", "wordwrap", "xmlattr"]
_SIZING = ["batch", "round", "slice", "sum"]


def tojson(
    value: Any,
    ensure_ascii: Any = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: Any = False,
) -> str:
    run = CURRENT.get()
    run.allot(indent if isinstance(indent, int) else 0)
    text = Printer(json_style(ensure_ascii, indent, separators, sort_keys), run).print(value)
    if isinstance(value, str):
        run.notes.update(("json-string", path) for _, _, path, _ in pieces_of(value) if path)
    elif path := text._pieces[0][2]:
        run.notes.add(("json", path))
    if ensure_ascii and "\\u" in text:
        plain = Printer(json_style(False, indent, separators, sort_keys), run).print(value)
        pairs = zip(text._pieces, plain._pieces, strict=False)
        run.notes.update(("ascii", new[2]) for new, old in pairs if new[2] and new[0] != old[0])
    return text


def _string(value: Any) -> str:
    return value if hasattr(value, "__html__") else CURRENT.get().text(value)


def _trim(value: Any, chars: str | None = None) -> str:
    if type(value) is Traced:
        return value.strip(chars)
    text = _string(value)
    return (
        as_markup(CURRENT.get().text(text).strip(chars))
        if hasattr(text, "__html__")
        else text.strip(chars)
    )


@pass_eval_context
def _replace(context: EvalContext, s: Any, old: Any, new: Any, count: int | None = None) -> str:
    run = CURRENT.get()
    text, before, after = run.text(s), run.text(old), run.text(new)
    guard_method(run, text, "replace", (before, after))
    if context.autoescape:
        return carry(filters.do_replace(context, s, old, new, count), text)
    return text.replace(before, after, -1 if count is None else count)


@pass_eval_context
def _join(context: EvalContext, value: Any, d: Any = "", attribute: Any = None) -> str:
    run = CURRENT.get()
    values = list(
        value
        if attribute is None
        else map(filters.make_attrgetter(context.environment, attribute), value)
    )
    separator, texts = run.text(d), [run.text(item) for item in values]
    guard_method(run, separator, "join", (texts,))
    joined = separator.join(texts)
    return carry(filters.sync_do_join(context, values, d), joined) if context.autoescape else joined


def _format(value: Any, *args: Any, **kwargs: Any) -> Any:
    if args and kwargs:
        return filters.do_format(value, *args, **kwargs)  # Raises.
    return CURRENT.get().modulo(_string(value), kwargs or args)


def guard_method(budget: Budget, text: Any, name: str, args: tuple[Any, ...]) -> None:
    """Refuse a call on a string, bytes or a number before it builds too much."""
    first = args[0] if args else None
    if name in ("center", "ljust", "rjust", "zfill", "to_bytes") and isinstance(first, int):
        budget.allot(first)
    elif name == "expandtabs" and isinstance(first, int):
        budget.allot(first * len(text))
    elif name == "replace" and len(args) > 1 and isinstance(args[1], str | bytes):
        found = text.count(first)
        budget.allot(len(text) + found * len(args[1]), found)
    elif name == "join" and isinstance(first, list):
        parts = [part for part in first if isinstance(part, str | bytes)]
        budget.allot(sum(map(len, parts)) + len(text) * len(parts), len(parts))
        budget.allot(0, sum(len(pieces_of(part)) for part in parts if isinstance(part, str)))
    elif name == "translate" and isinstance(first, dict | list):
        values = first.values() if isinstance(first, dict) else first
        budget.allot(
            len(text) * max((len(value) for value in values if isinstance(value, str)), default=1)
        )
    elif name in ("split", "rsplit", "splitlines"):
        budget.allot(
            len(text), text.count(first) if isinstance(first, str | bytes) else len(text) // 8
        )
    elif isinstance(text, str | bytes):
        budget.allot(len(text))


def _guard_filter(budget: Budget, name: str, value: Any, options: list[Any]) -> None:
    numbers = [abs(option) for option in options if isinstance(option, int)]
    widest = max(
        [*numbers, *(len(option) for option in options if isinstance(option, str))], default=0
    )
    if name in ("batch", "slice"):
        budget.allot(0, widest)
    elif name == "round":
        budget.allot_number(widest)
    elif name == "center":
        budget.allot(widest)
    elif name == "indent" and isinstance(value, str):
        budget.allot(len(value) + widest * (value.count("\n") + 1))
    elif name == "wordwrap" and isinstance(value, str):
        budget.allot(
            len(value)
            * max((len(option) for option in options if isinstance(option, str)), default=1)
        )
    elif name == "sum" and any(isinstance(option, list | tuple) for option in options):
        budget.weigh(value)


def _wrapped(name: str) -> Callable[..., Any]:
    original: Callable[..., Any] = defaults.DEFAULT_FILTERS[name]  # type: ignore[attr-defined]
    position = 1 if hasattr(original, "jinja_pass_arg") else 0

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        run = CURRENT.get()
        value = _string(args[position]) if name in _STRINGIFYING else args[position]
        _guard_filter(run, name, value, [*args[position + 1 :], *kwargs.values()])
        result = original(*args[:position], value, *args[position + 1 :], **kwargs)
        if not isinstance(result, str) or name in _SIZING:
            return result
        run.allot(len(result))
        if name in ("e", "escape"):
            return as_markup(run.escape(value))
        source = (
            value
            if isinstance(value, str)
            else Printer(json_style(False, None, None, False), run).print(value)
        )
        return carry(result, source)

    return wrapper


def _listing(name: str) -> Callable[..., Any]:
    """A filter that makes an item of each character when it is given a string."""
    original: Callable[..., Any] = defaults.DEFAULT_FILTERS[name]  # type: ignore[attr-defined]

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        CURRENT.get().allot(
            0, max((len(value) for value in args[:2] if isinstance(value, str | bytes)), default=0)
        )
        return original(*args, **kwargs)

    return wrapper


FILTERS: dict[str, Callable[..., Any]] = {
    **{name: _wrapped(name) for name in _STRINGIFYING + _REWRITING + _SIZING},
    **{
        name: _listing(name)
        for name in ("list", "sort", "map", "select", "reject", "unique", "min", "max")
    },
    "tojson": tojson,
    "string": _string,
    "safe": lambda value: as_markup(CURRENT.get().text(value)),
    "trim": _trim,
    "replace": _replace,
    "join": _join,
    "format": _format,
}


def _raise_exception(message: Any) -> None:
    raise TemplateRefusal(str.__str__(CURRENT.get().text(message))[:500])


def _strftime_now(format: str) -> str:
    run = CURRENT.get()
    run.allot_widths(format)
    now = datetime.now().strftime(format)
    run.notes.add(("date", now))
    return from_field(now, None)


def _lipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    CURRENT.get().allot(0, 10 * n * max)
    return defaults.generate_lorem_ipsum(n, html, min, max)  # type: ignore[attr-defined]


class _Dict:
    """Not the type itself, which would lead a template to Python's internals."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return CURRENT.get().literal(dict(*args, **kwargs))

    def fromkeys(self, /, *args: Any) -> Any:
        return CURRENT.get().literal(dict.fromkeys(*args))


class SafeNamespace(Namespace):
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        values = dict(*args, **kwargs)
        for name in values:
            _require_public(name)
        Namespace.__init__(self, values)

    def __repr__(self) -> str:
        text = Namespace.__repr__(
            self
        )  # Namespaces that share each other double it at every level.
        CURRENT.get().limit(len(text))
        return text

    def __setitem__(self, name: str, value: Any) -> None:
        _require_public(name)
        Namespace.__setitem__(self, name, value)


def _require_public(name: Any) -> None:
    if isinstance(name, str) and name.startswith("_"):
        raise SecurityError(f"a namespace cannot hold {name!r}, which begins with an underscore")


GLOBALS: dict[str, Any] = {
    "raise_exception": _raise_exception,
    "strftime_now": _strftime_now,
    "lipsum": _lipsum,
    "dict": _Dict(),
    "namespace": SafeNamespace,
}
