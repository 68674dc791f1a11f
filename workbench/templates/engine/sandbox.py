"""Jinja's immutable sandbox, with transformers' settings."""

from collections.abc import Callable
from types import BuiltinMethodType, MethodType
from typing import Any

from jinja2 import Undefined, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.lexer import TokenStream
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment

from workbench.templates.engine.filters import FILTERS
from workbench.templates.engine.functions import GLOBALS, SafeNamespace
from workbench.templates.engine.guards import guard_method
from workbench.templates.engine.inputs import Fields, Integer, Items, Real
from workbench.templates.engine.positions import positioned_tokens
from workbench.templates.engine.run import CURRENT
from workbench.templates.engine.stringify import TracingFormatter
from workbench.templates.engine.traced import Traced, TracedMarkup, carry, traced

DICT_ATTRIBUTES = frozenset(dir(dict))
LOOP_ATTRIBUTES = frozenset(["index", "index0", "first", "last", "length", "previtem", "nextitem"])
_TEXT_METHODS = frozenset(name for name in dir(str) if not name.startswith(("_", "format")))
_QUESTIONS = frozenset(["startswith", "endswith", "find", "count"])  # These build nothing.

# What our types have beyond the built-in ones that they stand for. A template must not see it.
_OUR_TYPES = (Traced, TracedMarkup, Fields, Items, Integer, Real)
_OUR_ATTRIBUTES = frozenset(
    ["_pieces", "_path", "_scope", "_keyed", "__slots__", "__module__", "__dict__", "__radd__"]
)


class GenerationTag(Extension):
    """transformers' `{% generation %}` block, which marks the text to train on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        # A call block, as in transformers, so that variables set inside it stay inside it.
        return nodes.CallBlock(self.call_method("_mark"), [], [], body).set_lineno(line)

    def _mark(self, caller: Callable[[], str]) -> str:
        return CURRENT.get().generated(caller())


class Sandbox(ImmutableSandboxedEnvironment):
    """The environment in which templates run.

    Lookups and calls are most of a render. So for the types that are known to be safe, the
    methods here return what Jinja's would without its checks, and they stay flat to save calls.
    """

    current = CURRENT.get
    # Jinja never works out an intercepted operator while compiling, where no limit applies.
    intercepted_binops = frozenset(["+", "*", "**", "%"])

    def __init__(self, *, trim: bool) -> None:
        super().__init__(
            trim_blocks=trim,
            lstrip_blocks=trim,
            extensions=[GenerationTag, loopcontrols],
            optimized=False,
        )
        self.filters.update(FILTERS)
        self.globals.update(GLOBALS)

    def _tokenize(
        self, source: str, name: str | None, filename: str | None = None, state: str | None = None
    ) -> TokenStream:
        return positioned_tokens(self, source)

    def getattr(self, obj: Any, attribute: str) -> object:
        """`obj.attribute`."""
        kind = type(obj)
        if kind is Fields:
            if attribute not in DICT_ATTRIBUTES:
                if attribute in obj:
                    return obj[attribute]
                return Undefined(obj=obj, name=attribute)
            if attribute in ("get", "items"):
                return getattr(obj, attribute)
        elif kind is SafeNamespace:
            values = object.__getattribute__(obj, "_Namespace__attrs")
            if attribute in values and not callable(values[attribute]):
                return values[attribute]
        elif kind is LoopContext and attribute in LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        elif (kind is Traced or kind is str) and attribute in _TEXT_METHODS:
            return getattr(traced(obj), attribute)
        if kind in _OUR_TYPES and attribute in _OUR_ATTRIBUTES:
            return Undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> object:
        """`obj[argument]`."""
        kind = type(obj)
        if isinstance(argument, str):
            if kind is Fields:
                if argument in obj:
                    return obj[argument]
                is_undefined = argument not in DICT_ATTRIBUTES
            elif kind is Traced and not hasattr(str, argument):
                is_undefined = True
            else:
                is_undefined = kind in _OUR_TYPES and argument in _OUR_ATTRIBUTES
            if is_undefined:
                return Undefined(obj=obj, name=argument)
        elif kind is Items and type(argument) is int and -len(obj) <= argument < len(obj):
            return obj[argument]
        return super().getitem(obj, argument)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        """A traced stand-in for `text.format` or `text.format_map`, and None for other values."""
        checked = super().wrap_str_format(value)
        if checked is None:
            return None

        def format_traced(*args: Any, **kwargs: object) -> str:
            run = CURRENT.get()
            form = value.__self__
            formatter = TracingFormatter(self, run.text, run)
            if value.__name__ == "format_map" and len(args) == 1:
                text = formatter.traced_format(traced(form), (), args[0])
            else:
                text = formatter.traced_format(traced(form), args, kwargs)
            if hasattr(form, "__html__"):  # `Markup` escapes its arguments.
                return carry(checked(*args, **kwargs), text)
            return text

        return format_traced

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: object) -> object:
        """`function(*args, **kwargs)`."""
        kind = type(function)
        owner = None
        if kind is MethodType or kind is BuiltinMethodType:
            owner = function.__self__
        is_ours = kind is Macro or function is SafeNamespace or type(owner) is Fields
        if not is_ours and not isinstance(owner, str | bytes | int):
            CURRENT.get().tick()
            return super().call(context, function, *args, **kwargs)
        if kwargs:  # Jinja passes these for functions that take its context.
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
        if kind is Macro:
            CURRENT.get().tick()
            return function(context.eval_ctx, *args, **kwargs)
        if is_ours or function.__name__ in _QUESTIONS:
            return function(*args, **kwargs)
        if function.__name__ == "join" and len(args) == 1:
            args = (list(args[0]),)  # The guard must not use up an iterator.
        guard_method(CURRENT.get(), owner, function.__name__, (*args, *kwargs.values()))
        result = function(*args, **kwargs)
        if type(owner) is TracedMarkup and isinstance(result, str):
            return carry(result, owner)
        return result
