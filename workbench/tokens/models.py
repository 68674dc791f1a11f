"""A model's template and tokenizer together, without its weights."""

import os

from workbench.core.errors import ModelError
from workbench.templates.chat_code import ChatCode, code_of_object
from workbench.templates.template import Template, TemplateLike, as_template
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import Vocabulary


def template_for(
    model: object, vocabulary: Vocabulary, override: TemplateLike | None = None
) -> Template:
    """The model's template, or another in its place, with the model's special and stop tokens."""
    is_named = isinstance(model, str | os.PathLike)
    code = vocabulary.chat_code
    if not is_named and not isinstance(model, Vocabulary):
        code = code_of_object(model)  # A processor's code is not its tokenizer's.
    if override is not None:
        template = as_template(override)
    elif isinstance(model, str | os.PathLike):
        template = Template.load(model, trust_remote_code=bool(code and code.load))
    elif isinstance(model, Vocabulary):
        template = as_template(model.tokenizer)
    else:
        template = as_template(getattr(model, "template", None) or model)
    stop_tokens = [vocabulary.token_text(token_id) for token_id in sorted(vocabulary.eos_ids)]
    template = template.with_tokens(vocabulary.special_tokens, stop_tokens)
    template.adds_bos = vocabulary.adds_bos
    if override is None and is_named:
        template.code = code
    elif override is not None and code is not None and not _can_run(template.code):
        template.code = code.for_other_template()
    return template


def _can_run(code: ChatCode | None) -> bool:
    return code is not None and code.load is not None


def load_text_parts(
    model: object, template: TemplateLike | None = None, *, trust_remote_code: bool = False
) -> tuple[Template, Vocabulary]:
    """The template and the vocabulary of a Hub id, a folder, a tokenizer or a pipeline."""
    if model is None:
        raise ModelError("Tokens need a tokenizer. Give a model.")
    vocabulary = as_vocabulary(model, trust_remote_code=trust_remote_code)
    return template_for(model, vocabulary, template), vocabulary
