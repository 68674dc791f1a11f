"""The global functions that a template may call: transformers' own, and Jinja's within limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from jinja2.exceptions import SecurityError
from jinja2.utils import Namespace, generate_lorem_ipsum

from workbench.core.errors import TemplateRefusal
from workbench.templates.engine.inputs import Fields, fields
from workbench.templates.engine.run import CURRENT
from workbench.templates.engine.traced import from_field

_REFUSAL_CHARS = 500
_STOPPED_AT: ContextVar[datetime | None] = ContextVar("stopped_at", default=None)


@contextmanager
def clock_stopped_at(moment: datetime) -> Iterator[None]:
    """Have `strftime_now` give this moment. Read a prompt's deferred fields before leaving."""
    token = _STOPPED_AT.set(moment)
    try:
        yield
    finally:
        _STOPPED_AT.reset(token)


def now() -> datetime:
    """The moment that templates are told."""
    return _STOPPED_AT.get() or datetime.now()


def _raise_exception(message: object) -> None:
    text = str.__str__(CURRENT.get().text(message))
    raise TemplateRefusal(text[:_REFUSAL_CHARS])


def _strftime_now(format: str) -> str:
    run = CURRENT.get()
    run.allot_widths(format)
    text = now().strftime(format)
    run.notes.add(("date", text))
    return from_field(text, None)


def _lipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    CURRENT.get().allot(0, 10 * n * max)
    return generate_lorem_ipsum(n, html, min, max)


class _Dict:
    """A stand-in for `dict`. The type itself would lead a template to Python's internals."""

    def __call__(self, /, *args: Any, **kwargs: object) -> object:
        if len(args) == 1 and type(args[0]) is Fields:  # A changed copy keeps its origin.
            (original,) = args
            CURRENT.get().literal(kwargs)
            return fields([*dict.items(original), *kwargs.items()], original._path, original._scope)
        return CURRENT.get().literal(dict(*args, **kwargs))

    def fromkeys(self, /, *args: Any) -> object:
        return CURRENT.get().literal(dict.fromkeys(*args))


class SafeNamespace(Namespace):
    """A namespace that holds only public names, so the sandbox can read it without checks."""

    def __init__(self, /, *args: Any, **kwargs: object) -> None:
        values = dict(*args, **kwargs)
        for name in values:
            _require_public(name)
        Namespace.__init__(self, values)

    def __repr__(self) -> str:
        text = Namespace.__repr__(self)
        CURRENT.get().limit(len(text))  # Namespaces that share each other double it at each level.
        return text

    def __setitem__(self, name: str, value: object) -> None:
        _require_public(name)
        Namespace.__setitem__(self, name, value)


def _require_public(name: object) -> None:
    if isinstance(name, str) and name.startswith("_"):
        raise SecurityError(f"a namespace cannot hold {name!r}, which begins with an underscore")


GLOBALS: dict[str, object] = {
    "raise_exception": _raise_exception,
    "strftime_now": _strftime_now,
    "lipsum": _lipsum,
    "dict": _Dict(),
    "namespace": SafeNamespace,
}
