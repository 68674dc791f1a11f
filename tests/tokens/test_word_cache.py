"""Ids from a cache of words, against the tokenizer's own."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import GRANITE, SMOL
from workbench.tokens.gguf_splits import WORD_PATTERNS
from workbench.tokens.load import as_vocabulary
from workbench.tokens.word_cache import word_cache

pytestmark = pytest.mark.model

PIECES = [
    *" " * 6,
    *"\n\r\t\xa0\u180e\x1c\u3000\u0301'.,/",
    "'s",
    "Tide",
    "tide",
    "2024",
    "東京",
    "🌊",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "<|im_end|>", "<tool_call>"]), max_size=30).map("".join)


def backend_of(model, change=lambda settings: None):
    from tokenizers import Tokenizer

    data = json.loads(as_vocabulary(model).in_use.backend_tokenizer.to_str())
    change(data)
    return Tokenizer.from_str(json.dumps(data))


def split_by(pattern):
    def change(data):
        split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
        spell = {**data["pre_tokenizer"], "use_regex": False}
        steps = [{**split, "invert": False}, spell]
        data["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        data["normalizer"] = {"type": "NFC"}

    return change


def test_the_ids_are_the_tokenizers_own():
    backends = [as_vocabulary(model).in_use.backend_tokenizer for model in (SMOL, GRANITE)]
    backends += [backend_of(SMOL, split_by(pattern)) for pattern in WORD_PATTERNS]
    caches = list(map(word_cache, backends))

    @settings(max_examples=max(300, settings().max_examples))
    @given(TEXTS)
    def check(text):
        for backend, cache in zip(backends, caches, strict=True):
            assert cache.encode(text) == backend.encode(text, add_special_tokens=False).ids

    check()


@pytest.mark.parametrize(
    "change",
    [
        split_by(r"\S+ \S+"),
        lambda data: data["pre_tokenizer"].update(add_prefix_space=True),
        lambda data: data["pre_tokenizer"].update(use_regex=False),
        lambda data: data["added_tokens"][0].update(rstrip=True),
        lambda data: data.update(normalizer={"type": "Prepend", "prepend": "a"}),
    ],
)
def test_a_tokenizer_whose_words_are_not_independent_gets_none(change):
    assert word_cache(backend_of(SMOL, change)) is None
