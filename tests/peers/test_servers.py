"""The real servers start, and serve the model that the other tests take them to serve."""

import httpx
import pytest

import workbench as wb
from tests.support import GRANITE, user

pytestmark = pytest.mark.peers

REQUEST = {"messages": [user("Name a harbour in Bretagne, s'il vous plaît.")]}


@pytest.fixture(scope="module")
def reference_ids():
    return list(wb.tokenize(wb.render(REQUEST, GRANITE), GRANITE).ids)


def test_the_gguf_file_has_granites_template_and_vocabulary(llama_cpp, reference_ids):
    root = llama_cpp.removesuffix("/v1")
    prompt = httpx.post(f"{root}/apply-template", json=REQUEST).json()["prompt"]
    tokenized = httpx.post(f"{root}/tokenize", json={"content": prompt, "add_special": True})
    assert tokenized.json()["tokens"] == reference_ids


def test_vllms_front_end_renders_for_granite(vllm_render, reference_ids):
    rendered = httpx.post(f"{vllm_render}/chat/completions/render", json=REQUEST, timeout=60)
    assert rendered.json()["token_ids"] == reference_ids
