"""A model's chat template, with the special tokens that it is given."""

import json
import os
from collections.abc import Iterable, Mapping
from copy import copy, deepcopy
from typing import Self

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name
from workbench.core.hub import ModelFiles
from workbench.core.text import listing
from workbench.templates import load
from workbench.templates.capabilities import Capabilities, probe
from workbench.templates.chat_code import ChatCode, code_of_model, code_of_object, inner_tokenizer
from workbench.templates.engine.program import Program, compiled
from workbench.templates.stop_settings import StopsInFiles, StopSource


class Template:
    """A chat template: Jinja text, or several templates by name.

    >>> import workbench as wb
    >>> source = "{{ bos_token }}{% for m in messages %}[{{ m.content }}]{% endfor %}"
    >>> template = wb.Template(source, special_tokens={"bos_token": "<s>"})
    >>> wb.render([{"role": "user", "content": "Hi"}], template).text
    '<s>[Hi]'
    >>> template.capabilities.system_role, template.capabilities.tools
    (True, False)

    `Template.load` finds a template in a model or a file. `special_tokens` are variables of the
    template, and `stop_tokens` show where an assistant's turn ends when its mask is inferred.
    """

    def __init__(
        self,
        source: str | Mapping[str, str],
        *,
        name: str = "template",
        special_tokens: Mapping[str, str] | None = None,
        stop_tokens: Iterable[str] = (),
    ) -> None:
        if isinstance(source, str):
            source = {"default": source}
        if not isinstance(source, Mapping):
            raise WorkbenchError(
                f"Template takes Jinja text, not {type(source).__name__}. "
                "Template.load takes a path or a model, and Template.from_tokenizer a tokenizer."
            )
        self.sources = dict(source)
        self.name = name
        self.special_tokens = dict(special_tokens or {})
        self.stop_tokens = tuple(stop_tokens)
        # What is known of its model. `is_replacement` says that the model has another template.
        self.stops: StopSource | None = None
        self.is_replacement = False
        self.code: ChatCode | None = None
        self.location: str | None = None  # What `load` took all of its sources from.
        self._adds_bos: bool | str = False  # Or the location whose files will tell.

    @classmethod
    def load(
        cls, location: PathLike, *, name: str | None = None, trust_remote_code: bool = False
    ) -> Self:
        """The template of a Hub id, a folder, or a .jinja, .json or .gguf file.

        `name` picks one of several named templates. With `trust_remote_code`, a model's own
        `apply_chat_template` runs too.
        """
        if not isinstance(location, str | os.PathLike):
            raise WorkbenchError(
                f"Template.load takes a path or a Hub id, not {type(location).__name__}. "
                "For a tokenizer, use Template.from_tokenizer."
            )
        (sources, special_tokens, stop_tokens), code = load.load(location, trust_remote_code)
        if name is not None:
            if name not in sources:
                raise WorkbenchError(
                    f"{location} has no template named {name!r}. It has {listing(list(sources))}."
                )
            sources = {"default": sources[name]}
            code = code and code.for_other_template()
        template = cls(
            sources,
            name=display_name(location),
            special_tokens=special_tokens,
            stop_tokens=stop_tokens,
        )
        template.code = code
        if name is None and location != "-":
            template.location = os.fspath(location)
        if location != "-":
            template._adds_bos = os.fspath(location)
        if not load.is_only_template(location):
            template.stops = StopsInFiles(os.fspath(location), special_tokens.get("eos_token"))
        return template

    @classmethod
    def from_tokenizer(cls, tokenizer: object) -> Self:
        """The template of a transformers tokenizer or processor."""
        inner = inner_tokenizer(tokenizer)
        name = getattr(inner, "name_or_path", None) or "The tokenizer"
        value = getattr(tokenizer, "chat_template", None) or getattr(inner, "chat_template", None)
        code = code_of_object(tokenizer)
        if not value and code is None:
            raise load.no_template(name)
        sources = load.named_sources(value or (code and code.stand_in_template()), name)
        tokens = load.special_tokens(getattr(inner, "special_tokens_map", {}))
        template = cls(sources, name=name, special_tokens=tokens)
        template.code = code
        processor = getattr(getattr(inner, "backend_tokenizer", None), "post_processor", None)
        if processor is None:
            template.adds_bos = bool(getattr(inner, "add_bos_token", False))
        else:
            template.adds_bos = load.puts_token_first(json.loads(processor.__getstate__()))
        return template

    def with_tokens(
        self, special_tokens: Mapping[str, str], stop_tokens: Iterable[str] = ()
    ) -> "Template":
        """A copy that also has these tokens. Its own special tokens are kept."""
        template = copy(self)
        template.sources = dict(self.sources)
        template.special_tokens = {**special_tokens, **self.special_tokens}
        template.stop_tokens = tuple(dict.fromkeys([*self.stop_tokens, *stop_tokens]))
        return template

    def on_model(self, model: PathLike, *, trust_remote_code: bool = False) -> "Template":
        """A copy that also has the tokens in a model's config files, and the model's own code.

        No tokenizer is loaded, unless it has such code.
        """
        files = ModelFiles(model)
        sources, special_tokens, stop_tokens = load.from_model(files)
        template = self.with_tokens(special_tokens, stop_tokens)
        template.stops = StopsInFiles(os.fspath(model), special_tokens.get("eos_token"))
        template.is_replacement = sources != self.sources
        template._adds_bos = os.fspath(model)
        if template.code is None:
            code = code_of_model(files, has_template=bool(sources), trust=trust_remote_code)
            template.code = code and code.for_other_template()
        return template

    @property
    def source(self) -> str:
        """The Jinja text of the default template, or else of the first."""
        return self.sources.get("default") or next(iter(self.sources.values()))

    @property
    def adds_bos(self) -> bool:
        """Whether the model's tokenizer is known to put a BOS first by default."""
        if isinstance(self._adds_bos, str):
            self._adds_bos = load.adds_bos(self._adds_bos)
        return self._adds_bos

    @adds_bos.setter
    def adds_bos(self, value: bool) -> None:
        self._adds_bos = value

    def program(self, *, tools: bool) -> Program:
        """The compiled template that transformers would choose: `tool_use`, or else `default`."""
        if tools and "tool_use" in self.sources:
            return compiled(self.sources["tool_use"])
        if "default" not in self.sources:
            raise WorkbenchError(
                f"{self.name} has the templates {listing(list(self.sources))}, and no default. "
                "Choose one with Template.load(..., name=...)."
            )
        return compiled(self.sources["default"])

    @property
    def capabilities(self) -> Capabilities:
        """What the template can express, found by rendering small chats."""
        cached = probe(self.program(tools=True))
        return deepcopy(cached)  # Every later render reads the cached one.

    def __repr__(self) -> str:
        return f"Template({self.name!r})"


TemplateLike = Template | PathLike


def as_template(template: object, *, trust_remote_code: bool = False) -> Template:
    """The template for a `Template`, Jinja text, a location, or a tokenizer."""
    if isinstance(template, Template):
        return template
    if isinstance(template, str) and load.is_jinja(template):
        return Template(template)
    if isinstance(template, str | os.PathLike):
        return Template.load(template, trust_remote_code=trust_remote_code)
    if hasattr(template, "chat_template") or hasattr(template, "tokenizer"):
        return Template.from_tokenizer(template)
    raise WorkbenchError(
        f"A {type(template).__name__} is no template. "
        "Give Jinja text, a file, a model's id or folder, or a tokenizer."
    )
