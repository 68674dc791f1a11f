"""A model's template and tokenizer together, without its weights."""

import os
from typing import Any

from workbench.core.errors import ModelError
from workbench.templates.load import special_tokens
from workbench.templates.template import Template, TemplateLike, as_template
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import Vocabulary


def template_for(
    model: Any, vocabulary: Vocabulary, override: TemplateLike | None = None
) -> Template:
    """The model's template, or another in its place, with the model's special and stop tokens."""
    if override is not None:
        template = as_template(override)
    elif isinstance(model, str | os.PathLike):
        template = Template.load(model)
    else:
        template = as_template(getattr(model, "template", None) or model)
    tokens = special_tokens(vocabulary.special_tokens)
    return template.with_tokens(tokens, map(vocabulary.token_text, sorted(vocabulary.eos_ids)))


def load_text_parts(
    model: Any, template: TemplateLike | None = None, *, trust_remote_code: bool = False
) -> tuple[Template, Vocabulary]:
    if model is None:
        raise ModelError("Tokens need a tokenizer. Give a model.")
    vocabulary = as_vocabulary(model, trust_remote_code=trust_remote_code)
    return template_for(model, vocabulary, template), vocabulary
