"""From the `parser` argument to a parser that runs."""

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import cast

from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.parsing.replay.peers.interface import Parser, ParserRunner, in_process, our_parser
from workbench.parsing.replay.peers.process import open_worker
from workbench.parsing.replay.peers.response_template import response_template_parser
from workbench.parsing.replay.peers.user_code import load_attribute
from workbench.parsing.replay.setting import Setting

ParserFactory = Callable[..., Parser]

ParserLike = str | Json | ParserFactory | None
"""A name from docs/parser.md, a `response_template`, a class or a factory, or None for ours."""


def open_parser(
    parser: ParserLike, setting: Setting, python: str | None = None
) -> AbstractContextManager[ParserRunner]:
    """A context that gives the parser's runner. `python` is the interpreter of vLLM or SGLang."""
    if parser is None:
        return nullcontext(our_parser(setting))
    if isinstance(parser, dict):
        return nullcontext(in_process(response_template_parser(parser, setting.tools)))
    if isinstance(parser, str):
        project, _, detail = parser.partition(":")
        if project in ("vllm", "sglang"):
            return open_worker(project, detail, setting, python or sys.executable)
        if project == "transformers":
            return nullcontext(in_process(response_template_parser(detail, setting.tools)))
        parser = _import(parser)
    return nullcontext(in_process(_checked_factory(parser, setting)))


def parser_name(parser: ParserLike) -> str:
    """What results and findings call a parser."""
    if parser is None:
        return "workbench"
    if isinstance(parser, dict):
        return "transformers"
    return str(getattr(parser, "__name__", parser))


def importable(parser: ParserLike) -> ParserLike:
    """The argument in a form that a script can spell: a class becomes "module:Class"."""
    name = getattr(parser, "__name__", None)
    if name is None and callable(parser):
        return repr(parser)  # No script can spell it, but a record can hold this.
    if name is None:
        return parser
    return f"{parser.__module__}:{name}"


def _import(name: str) -> ParserFactory:
    """The class that "file.py:Class" or "module:Class" names."""
    module, _, attribute = name.rpartition(":")
    if not module:
        raise WorkbenchError(
            f"{name!r} names no parser. Use vllm, sglang, transformers:MODEL or file.py:Class."
        )
    try:
        found = load_attribute(module, attribute)
    except (Exception, SystemExit) as error:
        raise WorkbenchError(
            f"Cannot load {attribute} from {module}: {type(error).__name__}: {error}"
        ) from error
    return cast(ParserFactory, found)


def _checked_factory(factory: ParserFactory, setting: Setting) -> Callable[[], Parser]:
    """A user's factory with the options that it takes, tried once so that a wrong one is named."""
    offered = {"thinking": setting.thinking, "tools": setting.tools}
    try:
        accepted = inspect.signature(factory).parameters
        options = {name: value for name, value in offered.items() if name in accepted}
        sample = factory(**options)
        inspect.signature(sample.feed).bind("", None)
        inspect.signature(sample.finish).bind()
    except Exception as error:
        raise WorkbenchError(
            "A parser is a class with feed(text, token_ids) and finish(), which both return "
            f"deltas. This one failed: {type(error).__name__}: {error}"
        ) from error
    return partial(factory, **options)
