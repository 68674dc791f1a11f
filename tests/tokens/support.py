"""Builders that the tests of tokens share."""

import copy
import json
import os
import subprocess
import sys

import workbench as wb
from tests.support import ROOT, assistant, user

TURNS = [user("hi"), assistant("yes"), user("ok")]
PLAIN_TURNS = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"


def tokens_of(source, messages, tokenizer, **options):
    template = wb.Template(source, special_tokens={"bos_token": "<|im_start|>"})
    return wb.tokenize(wb.render(messages, template), tokenizer, **options)


def with_answers_as(turn):
    """A template that writes assistant turns as `turn`, and ends the others with <|im_end|>."""
    return (
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        + turn
        + "{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    )


def adding_bos(tokenizer):
    """A copy of SmolLM2's tokenizer to which `add_special_tokens` means a BOS."""
    from tokenizers.processors import TemplateProcessing

    adding = copy.deepcopy(tokenizer)
    adding.backend_tokenizer.post_processor = TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    return adding


def start_python(script, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def printed_json(process):
    """What a process that has to succeed printed."""
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return json.loads(output)


def with_swapped_ids(tokenizer, first, second):
    """A tokenizer that splits as this one does, and gives each of two tokens the other's id."""
    from tokenizers import Tokenizer

    described = json.loads(tokenizer.backend_tokenizer.to_str())
    vocab = described["model"]["vocab"]
    vocab.update({first: vocab[second], second: vocab[first]})
    return Tokenizer.from_str(json.dumps(described))
