"""transformers' own renderer, and the invariants of a source map."""

import json
import re

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def transformers_render(source, messages, tools=None, **options):
    """None where it fails."""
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
    value = request
    for key, index in re.findall(r"(\w+)|\[(\d+)\]", path):
        value = json.loads(value) if isinstance(value, str) else value
        value = value[key or int(index)]
    return value


def assert_covered(prompt):
    lines = prompt.template_source.split("\n")
    assert "".join(prompt.text[span.start : span.end] for span in prompt.spans) == prompt.text
    for span in prompt.spans:
        assert span.start < span.end
        assert 1 <= span.line <= len(lines)
        assert 1 <= span.column <= len(lines[span.line - 1]) + 1


def text_from(prompt, path):
    return "".join(prompt.text[span.start : span.end] for span in prompt.spans if span.path == path)


def masked(prompt):
    return [prompt.text[start:end] for start, end in prompt.assistant_spans]
