"""transformers' own renderer, and the invariants of a source map."""

import json
import re

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def transformers_render(source, messages, tools=None, **options):
    """The text that transformers renders, or None where it fails."""
    from transformers.utils.chat_template_utils import (
        _normalize_chat_messages,
        render_jinja_template,
    )

    try:
        return render_jinja_template(
            [_normalize_chat_messages(messages)], tools, chat_template=source, **TOKENS, **options
        )[0][0]
    except Exception:
        return None


def field(request, path):
    """The value at a path, which may lead into JSON text."""
    value = request
    for key, index in re.findall(r"(\w+)|\[(\d+)\]", path):
        if isinstance(value, str):
            value = json.loads(value)
        value = value[key or int(index)]
    return value


def assert_covered(prompt):
    """The spans cover the text exactly, and each lies inside the template."""
    lines = prompt.template_source.split("\n")
    assert "".join(prompt.text[span.start : span.end] for span in prompt.spans) == prompt.text
    for span in prompt.spans:
        assert span.start < span.end
        assert 1 <= span.line <= len(lines)
        assert 1 <= span.column <= len(lines[span.line - 1]) + 1


def text_from(prompt, path):
    """All the text that came from one request field."""
    return "".join(prompt.text[span.start : span.end] for span in prompt.spans if span.path == path)


def masked(prompt):
    """The texts that are trained."""
    return [prompt.text[start:end] for start, end in prompt.assistant_spans]
