"""Jinja's immutable sandbox with transformers' settings. Its shortcuts give what the sandbox would, sooner."""

from collections.abc import Callable
from types import BuiltinMethodType, MethodType
from typing import Any

from jinja2 import Undefined, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.lexer import TokenStream
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment

from workbench.templates.engine.filters import FILTERS, GLOBALS, SafeNamespace, guard_method
from workbench.templates.engine.inputs import Fields, Integer, Items, Real
from workbench.templates.engine.positions import positioned_tokens
from workbench.templates.engine.run import CURRENT
from workbench.templates.engine.stringify import TracingFormatter
from workbench.templates.engine.traced import Traced, TracedMarkup, carry, traced

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["index", "index0", "first", "last", "length", "previtem", "nextitem"])
_TEXT_METHODS = frozenset(name for name in dir(str) if not name.startswith(("_", "format")))
_QUESTIONS = frozenset(["startswith", "endswith", "find", "count"])  # These build nothing.
_OUR_TYPES = (Traced, TracedMarkup, Fields, Items, Integer, Real)
_OUR_ATTRIBUTES = frozenset(
    ["_pieces", "_path", "_scope", "_keyed", "__slots__", "__module__", "__dict__", "__radd__"]
)


class GenerationTag(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        # A call block, as in transformers, so that variables set inside it stay inside it.
        return nodes.CallBlock(self.call_method("_mark"), [], [], body).set_lineno(line)

    def _mark(self, caller: Callable[[], str]) -> str:
        return CURRENT.get().generated(caller())


class Sandbox(ImmutableSandboxedEnvironment):
    current = CURRENT.get
    intercepted_binops = frozenset(
        ["+", "*", "**", "%"]
    )  # So that Jinja never works them out while compiling.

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

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is Fields:
            if attribute not in _DICT_ATTRIBUTES:
                return obj[attribute] if attribute in obj else Undefined(obj=obj, name=attribute)
            if attribute in ("get", "items"):
                return getattr(obj, attribute)
        elif kind is SafeNamespace:
            if attribute in (values := object.__getattribute__(obj, "_Namespace__attrs")):
                value = values[attribute]
                if not callable(value):
                    return value
        elif kind is LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        elif (kind is Traced or kind is str) and attribute in _TEXT_METHODS:
            return getattr(traced(obj), attribute)
        if kind in _OUR_TYPES and attribute in _OUR_ATTRIBUTES:
            return Undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        kind = type(obj)
        if isinstance(argument, str):
            if kind is Fields:
                if argument in obj:
                    return obj[argument]
                if argument not in _DICT_ATTRIBUTES:
                    return Undefined(obj=obj, name=argument)
            elif (kind is Traced and not hasattr(str, argument)) or (
                kind in _OUR_TYPES and argument in _OUR_ATTRIBUTES
            ):
                return Undefined(obj=obj, name=argument)
        elif kind is Items and type(argument) is int and -len(obj) <= argument < len(obj):
            return obj[argument]
        return super().getitem(obj, argument)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        checked = super().wrap_str_format(value)
        if checked is None:
            return None

        def format_traced(*args: Any, **kwargs: Any) -> str:
            run, form = CURRENT.get(), value.__self__
            by_name = value.__name__ == "format_map" and len(args) == 1
            formatter = TracingFormatter(self, run.text, run)
            text = formatter.traced_format(
                traced(form), () if by_name else args, args[0] if by_name else kwargs
            )
            return carry(checked(*args, **kwargs), text) if hasattr(form, "__html__") else text

        return format_traced

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(function)
        owner = function.__self__ if kind is MethodType or kind is BuiltinMethodType else None
        is_known = kind is Macro or function is SafeNamespace or type(owner) is Fields
        if not is_known and not isinstance(owner, str | bytes | int):
            CURRENT.get().tick()
            return super().call(context, function, *args, **kwargs)
        if kwargs:
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
        if kind is Macro:
            CURRENT.get().tick()
            return function(context.eval_ctx, *args, **kwargs)
        if is_known or function.__name__ in _QUESTIONS:
            return function(*args, **kwargs)
        if function.__name__ == "join" and len(args) == 1:
            args = (list(args[0]),)
        guard_method(CURRENT.get(), owner, function.__name__, (*args, *kwargs.values()))
        result = function(*args, **kwargs)
        return (
            carry(result, owner)
            if type(owner) is TracedMarkup and isinstance(result, str)
            else result
        )
