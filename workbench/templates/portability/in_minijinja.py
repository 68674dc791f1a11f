"""Rendering in minijinja, the Jinja of servers that are written in Rust.

Each server sets it up in its own way. `ROUTERS` follows vLLM's Rust front end and SGLang's
gateway, which imitate transformers, and `TGI` follows Text Generation Inference.
"""

import json
from collections.abc import Mapping
from importlib import import_module, metadata
from typing import TYPE_CHECKING, NamedTuple

from workbench.core import limits
from workbench.core.errors import RenderError, RenderLimitError, TemplateRefusal
from workbench.core.values import Json
from workbench.protocol.read import RequestLike, as_request
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.functions import now
from workbench.templates.render import chat_for
from workbench.templates.template import Template

if TYPE_CHECKING:
    import minijinja

_NAME = "chat"
_OPTIONAL_LISTS = ("tools", "documents")


class MinijinjaSetup(NamedTuple):
    """What one kind of server does to minijinja, and to a template's text before compiling it."""

    name: str
    trims_blocks: bool
    has_pythons_tojson: bool
    defines_null_tools: bool
    replacements: tuple[tuple[str, str], ...] = ()


ROUTERS = MinijinjaSetup(
    "minijinja", trims_blocks=True, has_pythons_tojson=True, defines_null_tools=False
)
TGI = MinijinjaSetup(
    "TGI",
    trims_blocks=False,
    has_pythons_tojson=False,
    defines_null_tools=True,
    replacements=(
        ("messages[0]['content'][0]['text']", "messages[0]['content']"),
        ("[::-1]", "|reverse"),
        ("{% generation %}", ""),
        ("{% endgeneration %}", ""),
    ),
)


def installed_version() -> str | None:
    """The version of minijinja, or None if the extra is not installed or can't be loaded."""
    try:
        import_module("minijinja")
        return metadata.version("minijinja")
    except ImportError:
        return None


def render_request(
    source: str,
    request: RequestLike,
    special_tokens: Mapping[str, str] | None = None,
    setup: MinijinjaSetup = ROUTERS,
) -> str:
    """The prompt, from the same variables as transformers would give the template.

    >>> source = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    >>> render_request(source, [{"role": "user", "content": "Hi"}])
    '<user>Hi'

    Nothing is adapted, and `continue_final_message` cuts nothing off. A failure is a `RenderError`.
    """
    chat = chat_for(as_request(request), Template(source, special_tokens=special_tokens))
    return render_variables(source, chat.template_variables(), setup)


def render_variables(source: str, variables: Json, setup: MinijinjaSetup = ROUTERS) -> str:
    """The text that a template gives for these JSON values. A failure is a `RenderError`."""
    import minijinja

    # A Python dict would keep its methods in minijinja, such as `update`, and hide a key named
    # `items`. A server's values have none, so they are written as literals.
    assignments = []
    for name, value in variables.items():
        is_left_out = value is None and name in _OPTIONAL_LISTS and not setup.defines_null_tools
        if name.isidentifier() and not is_left_out:
            assignments.append(f"{{% set {name} = {_literal(value)} %}}")
    try:
        environment = _environment(source, setup)
        return environment.render_str("".join(assignments) + f"{{% extends '{_NAME}' %}}")
    except minijinja.TemplateError as error:
        line = error.line if error.name == _NAME else None
        if error.kind == "OutOfFuel":
            raise RenderLimitError("it runs past the limit on its steps", line=line) from error
        raise RenderError(error.detail or error.message.partition(" (in ")[0], line=line) from error
    except (TypeError, ValueError) as error:  # From the functions below.
        raise RenderError(str(error)) from error


@program_cache
def _environment(source: str, setup: MinijinjaSetup) -> "minijinja.Environment":
    import minijinja

    for old, new in setup.replacements:
        source = source.replace(old, new)
    environment = minijinja.Environment(
        trim_blocks=setup.trims_blocks,
        lstrip_blocks=setup.trims_blocks,
        pycompat=True,
        fuel=limits.MINIJINJA_STEPS,
        debug=False,
        globals={"raise_exception": _raise_exception, "strftime_now": _strftime_now},
    )
    if setup.has_pythons_tojson:
        environment.add_filter("tojson", _tojson)
    environment.add_template(_NAME, source)
    return environment


def _literal(value: object) -> str:
    """A JSON value as a Jinja expression."""
    if value is None:
        return "none"
    if isinstance(value, dict):
        pairs = (f"{_literal(key)}: {_literal(item)}" for key, item in dict.items(value))
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _raise_exception(message: object) -> None:
    raise TemplateRefusal(str(message))


def _strftime_now(format: str) -> str:
    return now().strftime(format)


def _tojson(
    value: object,
    *,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    if isinstance(indent, int) and indent > limits.JSON_DEPTH:
        raise RenderLimitError("it asks `tojson` for too deep an indent")
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
