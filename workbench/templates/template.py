"""A model's chat template, with the special tokens that it is given."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name
from workbench.core.hub import ModelFiles
from workbench.core.text import listing
from workbench.templates import load
from workbench.templates.capabilities import Capabilities, probe
from workbench.templates.engine.program import Program, compiled


class Template:
    """`Template(source)` takes Jinja text, or several templates by name. `Template.load` finds them."""

    def __init__(
        self,
        source: str | Mapping[str, str],
        *,
        name: str = "template",
        special_tokens: Mapping[str, str] | None = None,
        stop_tokens: Iterable[str] = (),
    ) -> None:
        if not isinstance(source, str | Mapping):
            hint = "Template.load takes a path or a model, and Template.from_tokenizer a tokenizer."
            raise WorkbenchError(f"Template takes Jinja text, not {type(source).__name__}. {hint}")
        self.sources = {"default": source} if isinstance(source, str) else dict(source)
        self.name = name
        self.special_tokens = dict(special_tokens or {})
        self.stop_tokens = tuple(stop_tokens)

    @classmethod
    def load(cls, location: PathLike, *, name: str | None = None) -> Self:
        """From a Hub id, a folder, or a .jinja, .json or .gguf file. `name` picks one of several named templates."""
        if not isinstance(location, str | os.PathLike):
            hint = "For a tokenizer, use Template.from_tokenizer."
            raise WorkbenchError(
                f"Template.load takes a path or a Hub id, not {type(location).__name__}. {hint}"
            )
        sources, special_tokens, stop_tokens = load.load(location)
        if name is not None and name not in sources:
            raise WorkbenchError(
                f"{location} has no template named {name!r}. It has {listing(list(sources))}."
            )
        chosen = sources if name is None else sources[name]
        return cls(
            chosen,
            name=display_name(location),
            special_tokens=special_tokens,
            stop_tokens=stop_tokens,
        )

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> Self:
        """From a transformers tokenizer or processor."""
        inner = getattr(tokenizer, "tokenizer", tokenizer)
        name = getattr(inner, "name_or_path", None) or "The tokenizer"
        value = getattr(tokenizer, "chat_template", None) or getattr(inner, "chat_template", None)
        if not value:
            raise load.no_template(name)
        tokens = load.special_tokens(inner.special_tokens_map)
        return cls(load.named_sources(value, name), name=name, special_tokens=tokens)

    def with_tokens(
        self, special_tokens: Mapping[str, str], stop_tokens: Iterable[str] = ()
    ) -> "Template":
        """This template on a model, which supplies the tokens that the template's own file did not."""
        return Template(
            self.sources,
            name=self.name,
            special_tokens={**special_tokens, **self.special_tokens},
            stop_tokens=dict.fromkeys([*self.stop_tokens, *stop_tokens]),
        )

    def on_model(self, model: PathLike) -> "Template":
        """With the special and stop tokens in a model's config files. Its tokenizer is not loaded."""
        _, special_tokens, stop_tokens = load.from_model(ModelFiles(model))
        return self.with_tokens(special_tokens, stop_tokens)

    @property
    def source(self) -> str:
        return self.sources.get("default") or next(iter(self.sources.values()))

    def program(self, *, tools: bool) -> Program:
        """As transformers chooses: `tool_use` when there are tools, else `default`."""
        name = "tool_use" if tools and "tool_use" in self.sources else "default"
        if name not in self.sources:
            raise WorkbenchError(
                f"{self.name} has the templates {listing(list(self.sources))}, and no default. "
                "Choose one with Template.load(..., name=...)."
            )
        return compiled(self.sources[name])

    @property
    def capabilities(self) -> Capabilities:
        return probe(self.program(tools=True))

    def __repr__(self) -> str:
        return f"Template({self.name!r})"


TemplateLike = Template | PathLike


def as_template(template: Any) -> Template:
    """A `Template`, Jinja text, a location, or a tokenizer."""
    if isinstance(template, Template):
        return template
    if load.is_jinja(template):
        return Template(template)
    if isinstance(template, str | os.PathLike):
        return Template.load(template)
    if not hasattr(template, "chat_template") and not hasattr(template, "tokenizer"):
        wanted = "Give Jinja text, a file, a model's id or folder, or a tokenizer."
        raise WorkbenchError(f"A {type(template).__name__} is no template. {wanted}")
    return Template.from_tokenizer(template)
