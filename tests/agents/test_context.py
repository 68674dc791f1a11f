"""Where a prompt's tokens go, and the tokenizing of only what is new."""

import base64
import random

import pytest
from tokenizers import AddedToken

import workbench as wb
from tests.agents.runs import agent
from tests.support import GRANITE, SMOL, codes, only, user
from workbench.generation.model_cache import load_assets
from workbench.tokens.base64_text import base64_runs
from workbench.tokens.pieces import PieceEncoder

PNG = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(3000)
ENCODED = base64.b64encode(PNG).decode()


@pytest.mark.model
def test_the_parts_add_up_and_a_tool_costs_what_leaving_it_out_saves():
    run = agent()
    log = wb.trace_log(run, GRANITE)
    for step in log.steps:
        assert sum(part.tokens for part in log.breakdown(step.index)) == step.prompt_tokens
        assert sum(step.context.values()) == step.prompt_tokens
    without = {**run[0], "tools": run[0]["tools"][::2]}
    saved = log.steps[0].prompt_tokens - len(wb.tokenize(wb.render(without, GRANITE), GRANITE))
    assert log.tool_tokens["write"] == saved
    assert {tool.name: tool.calls for tool in log.tools} == {"read": 3, "write": 0, "ping": 0}
    assert "calls write and ping." in only(log, "unused-tool").message
    assert set(wb.trace_log(run, SMOL).tool_tokens.values()) == {0}  # Its template drops them.


@pytest.mark.model
def test_a_repeated_result_and_an_image_as_text():
    run = agent(steps=5)
    for body in run[2:]:
        body["messages"][5]["content"] = body["messages"][3]["content"]
    for body in run[3:]:
        body["messages"][7]["content"] = f'{{"image": "data:image/png;base64,{ENCODED}"}}'
    log = wb.trace_log(run, GRANITE)
    assert [codes(step) for step in log.steps[1:]] == [
        [],
        ["repeated-result"],
        ["base64-as-text"],
        [],
    ]
    notes = {part.path: part.note for part in log.breakdown() if part.note}
    assert notes == {"messages[5]": "repeats messages[3]", "messages[7]": "base64 as text"}
    alone = only(wb.tokenize(wb.render(run[3], GRANITE), GRANITE), "base64-as-text")
    assert alone.path == only(log, "base64-as-text").path == "messages[7].content"
    tokens = int(alone.message.split("takes ")[1].split()[0].replace(",", ""))
    assert tokens == pytest.approx(len(wb.tokenize(ENCODED, GRANITE)), abs=2)
    assert f"{2 * tokens:,} tokens over the run" in only(log, "base64-as-text").message


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (ENCODED, 1),
        (base64.encodebytes(PNG).decode(), 1),
        (base64.encodebytes(PNG).decode().replace("\n", "\\n"), 1),
        (PNG.hex(), 0),
        ("ACGT" * 900, 0),
        ("word " * 900, 0),
    ],
    ids=range(6),
)
def test_what_counts_as_base64(text, count):
    assert len(list(base64_runs(text))) == count


@pytest.mark.model
@pytest.mark.parametrize("name", [SMOL, "google/flan-t5-small"])
@pytest.mark.parametrize("flags", [{}, {"lstrip": True, "rstrip": True}, {"single_word": True}])
def test_pieces_have_the_ids_of_the_whole_text(name, flags):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.add_tokens([AddedToken("[TURN]", normalized=False, **flags)], special_tokens=True)
    assets = load_assets(tokenizer)
    template = assets.template("{% for m in messages %}{{ m.content }}[TURN]{% endfor %}")
    encoder = PieceEncoder(assets.vocabulary, template)
    generator = random.Random(0)
    words = ["tide", " ", "  ", "\n", "é", "潮", "[TURN]", "</s>", "<|im_end|>", "12", "."]
    for _ in range(60):
        chat = [user("".join(generator.choices(words, k=generator.randrange(4)))) for _ in range(3)]
        prompt = wb.render(chat, template)
        assert list(encoder.encode(prompt).ids_from(0)) == assets.vocabulary.encode(prompt.text)[0]
