"""`wb.score`, with plain transformers' loss and logits as the oracle."""

import json
import math
import threading
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import workbench as wb
from tests.generation import architectures
from tests.generation.tiny import byte_tokenizer
from tests.support import GRANITE, SMOL, user
from workbench.generation.local.teacher_forcing import SLICE_TOKENS
from workbench.scoring.ranking import Ranking
from workbench.scoring.scores import Scores
from workbench.views.terminal import as_text

pytestmark = pytest.mark.model

TOOL = {
    "type": "function",
    "function": {
        "name": "get_tide",
        "description": "The tide in a port",
        "parameters": {"type": "object", "properties": {"port": {"type": "string"}}},
    },
}
CALL = {"type": "function", "function": {"name": "get_tide", "arguments": {"port": "Brest"}}}
CALLING_TEMPLATE = (
    "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}"
    "{% for m in messages %}<{{ m.role }}>{{ m.content or '' }}{% for c in m.tool_calls or [] %}"
    "CALL {{ c.function.name }}{{ c.function.arguments|tojson }}{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def answer(text, **fields):
    return {"role": "assistant", "content": text, **fields}


CHAT = [
    user("When is high tide? " * 8),
    answer("At six."),
    user("Low?"),
    answer("Noon, 東京. " * 9),
]


def tiny(name="llama"):
    model, processor = architectures.built(name)
    return wb.Pipeline(model, tokenizer=processor)


def own_pass(model, scores, **arguments):
    ids = torch.tensor([scores.ids])
    labels = ids.masked_fill(torch.tensor([scores.mask]) == 0, -100)
    with torch.no_grad():
        return model(input_ids=ids, labels=labels, **arguments)


def trained_text(scores):
    pairs = zip(scores.ids, scores.mask, strict=True)
    return b"".join(bytes.fromhex(scores.spellings[id_]) for id_, is_on in pairs if is_on).decode()


def codes(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize("name", architectures.BUILDERS)
def test_scores_equal_the_models_own_without_holding_all_its_logits(name):
    pipeline = tiny(name)
    widths = []
    head = pipeline.model.get_output_embeddings()
    with head.register_forward_hook(lambda _, __, logits: widths.append(logits.shape[1])):
        scores = wb.score(CHAT, pipeline)
    assert max(widths) == SLICE_TOKENS
    assert sum(widths) == len(scores.ids) > 2 * SLICE_TOKENS

    output = own_pass(pipeline.model, scores)
    logprobs = output.logits[0, :-1].log_softmax(-1)
    own = logprobs.gather(-1, torch.tensor(scores.ids[1:])[:, None])
    assert scores.loss == pytest.approx(output.loss.item(), abs=1e-4)
    assert scores.logprobs[0] is scores.ranks[0] is None
    assert scores.logprobs[1:] == pytest.approx(own[:, 0].tolist(), abs=1e-4)
    ranks = torch.tensor(scores.ranks[1:])
    assert (ranks > (logprobs > own + 1e-4).sum(-1)).all()
    assert (ranks <= (logprobs > own - 1e-4).sum(-1)).all()
    best = [top[0].logprob for top in scores.alternatives[1:]]
    assert best == pytest.approx(logprobs.max(-1).values.tolist(), abs=1e-4)
    assert scores.stop_probability == pytest.approx(math.exp(own[-1]), rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("gemma2", {"final_logit_softcapping": 1.5}), ("granite", {"logits_scaling": 4})],
)
def test_what_a_model_does_to_its_logits_after_the_head_counts_in_every_slice(kind, settings):
    model, tokenizer = architectures.text_model(kind, **settings)
    scores = wb.score(CHAT, wb.Pipeline(model, tokenizer=tokenizer))
    assert model.training, "a model that is being trained stays so"
    assert scores.loss == pytest.approx(own_pass(model.eval(), scores).loss.item(), abs=1e-4)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "gemma3"])
def test_an_image_is_fed_to_the_model_and_is_not_trained(name):
    from PIL import Image

    model, processor = architectures.built(name)
    image = Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 20).convert("RGB")
    parts = [{"type": "image", "image": image}, {"type": "text", "text": "What is it? " * 12}]
    chat = [{"role": "user", "content": parts}, answer("A set.")]
    scores = wb.score(chat, wb.Pipeline(model, processor=processor))
    inputs = processor.apply_chat_template(
        chat, tokenize=True, return_dict=True, return_tensors="pt"
    )
    assert scores.ids == inputs.pop("input_ids")[0].tolist()
    assert trained_text(scores) == "A set.<|end|>"
    assert scores.loss == pytest.approx(own_pass(model, scores, **inputs).loss.item(), abs=1e-4)


def test_each_turn_has_its_loss_and_each_answer_its_stop():
    scores = wb.score(CHAT, tiny())
    assert [(turn.path, turn.role) for turn in scores.turns] == [
        (f"messages[{index}]", message["role"]) for index, message in enumerate(CHAT)
    ]
    question, first, _, last = scores.turns
    assert (question.trained_tokens, question.stop_probability) == (0, None)
    assert "".join(scores.pieces[first.start :][: first.tokens]) == "At six.<|end|>"
    assert first.loss == pytest.approx(sum(scores.losses[first.start :][:8]) / 8)
    assert first.stop_probability == pytest.approx(math.exp(scores.logprobs[first.start + 7]))
    assert (first.loss * first.tokens + last.loss * last.tokens) / sum(
        scores.mask
    ) == pytest.approx(scores.loss)
    assert Scores.from_dict(json.loads(scores.to_json())) == scores
    assert scores.to_dataframe().query("trained").loss.mean() == pytest.approx(scores.loss)
    assert "Noon, 東京. Noon" in as_text(scores)


def test_a_stop_token_outside_the_generation_tags_is_still_where_the_answer_ends():
    template = (
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}<|end|>{% endfor %}"
    )
    scores = wb.score(CHAT[:2], tiny(), template=template)
    assert trained_text(scores) == "At six."
    assert scores.stop_probability == pytest.approx(math.exp(scores.logprobs[-1]))
    assert "stop-token-untrained" in codes(scores)


@pytest.mark.parametrize(
    ("row", "options", "trained"),
    [
        ({"prompt": CHAT[:3], "completion": [answer("Noon.")]}, {}, "Noon.<|end|>"),
        ({"prompt": "Tide:", "completion": " six"}, {}, " six<|end|>"),
        ({"text": "Tide"}, {}, "ide<|end|>"),
        (
            {"messages": [user("A"), answer("B")]},
            {"mode": "whole"},
            "user>A<|end|><assistant>B<|end|>",
        ),
        ([user("A"), answer("B", weight=0), user("C"), answer("D")], {}, "D<|end|>"),
        ([user("A"), answer("Before noon")], {"max_length": 22}, "Bef"),
        (
            {"prompt": [user("A")], "chosen": [answer("B")], "rejected": [answer("C")]},
            {},
            "B<|end|>",
        ),
        ({"input_ids": [32, 33, 34, 35], "labels": [-100, -100, 34, 35]}, {}, "CD"),
        ({"input_ids": [32, 33, 34, 35], "completion_mask": [0, 0, 0, 1]}, {}, "D"),
        ({"input_ids": [32, 33, 34, 35], "loss_mask": [0, 1, 0, 1]}, {}, "BD"),
        ({"model": "m", "messages": [user("A"), answer("B"), user("C")]}, {}, "B<|end|>"),
        ({"system": "S", "max_tokens": 9, "messages": [user("A"), answer("B")]}, {}, "B<|end|>"),
    ],
)
def test_the_loss_is_over_what_a_trainer_trains_of_a_row(row, options, trained):
    pipeline = tiny()
    scores = wb.score(row, pipeline, **options)
    assert trained_text(scores) == trained
    assert scores.loss == pytest.approx(own_pass(pipeline.model, scores).loss.item(), abs=1e-4)


def test_an_answer_that_is_cut_off_has_no_stop_probability():
    assert (
        wb.score([user("A"), answer("Before noon")], tiny(), max_length=22).stop_probability is None
    )


@pytest.mark.parametrize(
    ("row", "options", "words"),
    [
        ([user("A")], {}, "no answer to score"),
        (CHAT, {"max_length": 5}, "Raise the maximum length"),
        ([user("A" * 3000), answer("B")], {}, "context length"),
        ({"input_ids": [32, 33], "labels": [-100, -100]}, {}, "no token to score"),
        (CHAT, {"against": "base"}, "has no adapter"),
        ([], {}, "has no rows"),
        ([{"colour": 1}], {}, "No row of list can be scored"),
    ],
)
def test_what_cannot_be_scored_says_why(row, options, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.score(row, tiny(), **options)


def test_a_diverged_model_is_named():
    pipeline = tiny()
    pipeline.model.lm_head.weight.data[0] = math.nan
    with pytest.raises(wb.WorkbenchError, match="not numbers"):
        wb.score(CHAT, pipeline)


def test_against_base_turns_the_adapter_off_and_on_again():
    base, tokenizer = architectures.built("llama")
    before = wb.score(CHAT, wb.Pipeline(base, tokenizer=tokenizer))
    adapted = architectures.with_lora(base)
    trainable = [parameter.requires_grad for parameter in adapted.parameters()]
    scores = wb.score(CHAT, wb.Pipeline(adapted, tokenizer=tokenizer), against="base")
    assert scores.against.logprobs == pytest.approx(before.logprobs)
    assert scores.loss == pytest.approx(own_pass(adapted.eval(), scores).loss.item(), abs=1e-4)
    assert scores.changes[-1] == pytest.approx(before.logprobs[-1] - scores.logprobs[-1])
    assert abs(scores.changes[-1]) > 0.01
    assert [parameter.requires_grad for parameter in adapted.parameters()] == trainable


def test_another_model_gets_the_same_ids_if_it_can_and_else_its_own():
    other = tiny("qwen3")
    other.set_chat_template("{{ messages[0].content }}")
    scores = wb.score(CHAT, tiny(), other)
    assert scores.against.loss == pytest.approx(own_pass(other.model, scores).loss.item(), abs=1e-4)

    foreign = wb.score(CHAT[:2], tiny(), SMOL)
    assert foreign.changes is None
    assert foreign.against.loss == pytest.approx(wb.score(CHAT[:2], SMOL).loss)
    assert "other-tokens" in codes(foreign)


@pytest.mark.parametrize("last", [answer("No."), answer("", tool_calls=[CALL])])
def test_a_call_that_opens_with_several_tokens_has_their_joint_probability(last):
    model, _ = architectures.built("llama")
    tokenizer = byte_tokenizer(template=CALLING_TEMPLATE)
    request = {"messages": [user("Tide?"), last], "tools": [TOOL]}
    scores = wb.score(request, wb.Pipeline(model, tokenizer=tokenizer))
    ids = torch.tensor([tokenizer.encode("get_tide<user>Tide?<|end|><assistant>CALL ")])
    logprobs = model(ids).logits[0, :-1].log_softmax(-1).gather(-1, ids[0, 1:, None])
    assert scores.turns[-1].call_opening == "CALL "
    assert math.log(scores.call_probability) == pytest.approx(logprobs[-5:].sum().item(), abs=1e-3)


def test_reasoning_that_is_kept_only_with_a_call_is_no_part_of_its_opening():
    kept = "{% if m.tool_calls %}{{ m.reasoning_content }}{% endif %}{% for c in m.tool_calls"
    template = wb.Template(CALLING_TEMPLATE.replace("{% for c in m.tool_calls", kept))
    turn = answer("", tool_calls=[CALL], reasoning_content="Look it up.")
    scores = wb.score({"messages": [user("A"), turn], "tools": [TOOL]}, tiny(), template=template)
    assert scores.turns[-1].call_opening == "CALL "
    first = scores.pieces.index("C")
    expected = math.exp(sum(scores.logprobs[first : first + len("CALL ")]))
    assert scores.call_probability == pytest.approx(expected, rel=1e-4, abs=0)


def test_granite_would_call_for_a_tide_and_not_for_a_greeting():
    chat = [user("Hello!"), answer("Hello! How can I help?"), user("Get the tide in Brest.")]
    scores = wb.score(
        {"messages": [*chat, answer("", tool_calls=[CALL])], "tools": [TOOL]}, GRANITE
    )
    greeting, call = (turn for turn in scores.turns if turn.role == "assistant")
    assert greeting.call_opening == call.call_opening == "<tool_call>"
    assert greeting.call_probability < 0.5 < call.call_probability == scores.call_probability
    assert call.call_probability == pytest.approx(math.exp(scores.logprobs[call.start]))
    assert scores.stop_probability > 0.5


def test_a_trace_is_scored_with_its_own_reply():
    chat = [user("What is the capital of France?"), answer("The capital of France is Paris.")]
    scores = wb.score(wb.trace({"messages": chat[:1], "max_tokens": 7}, SMOL), SMOL)
    assert scores.ids == wb.score(chat, SMOL).ids
    assert (scores.stop_probability > 0.05, codes(scores)) == (True, [])


SENT_CALL = {"id": "c1", **CALL, "function": {"name": "get_tide", "arguments": '{"port": "Brest"}'}}
USE = {"type": "tool_use", "id": "c1", "name": "get_tide", "input": {"port": "Brest"}}
REPLY = {"choices": [{"index": 0, "message": answer(None, tool_calls=[SENT_CALL])}]}


@pytest.mark.parametrize(
    "row",
    [
        {
            "messages": [user("A"), answer([USE])],
            "tools": [{"name": "get_tide", "input_schema": {"type": "object"}}],
        },
        {
            "input": [
                user("A"),
                {"type": "function_call", "call_id": "c1", **SENT_CALL["function"]},
            ],
            "tools": [{"type": "function", **TOOL["function"]}],
        },
        {"request": {"model": "m", "messages": [user("A")], "tools": [TOOL]}, "response": REPLY},
    ],
    ids=["anthropic", "responses", "logged"],
)
def test_what_a_server_got_is_fitted_to_the_template(row):
    score = partial(wb.score, model=tiny(), template=wb.Template(CALLING_TEMPLATE))
    chat = {"messages": [user("A"), answer("", tool_calls=[CALL])], "tools": [TOOL]}
    expected = score(chat)
    scores = score(row)
    assert trained_text(scores) == 'CALL get_tide{"port": "Brest"}<|end|>'
    assert (scores.ids, scores.call_probability) == (expected.ids, expected.call_probability)


def test_the_assistant_mode_has_the_tokens_of_an_audit():
    template = wb.Template.load(Path(find_spec("trl").origin).parent / "chat_templates/qwen3.jinja")
    options = {"template": template, "mode": "assistant"}
    tokens = wb.audit([CHAT], byte_tokenizer(), **options).trace(1).tokens
    scores = wb.score(CHAT, tiny(), **options)
    assert (scores.ids, scores.mask) == (tokens.ids, tokens.assistant_mask)
    assert trained_text(scores).count("<think>") == 2


def test_a_terminator_that_is_no_stop_token_is_blamed_and_not_the_training(tmp_path):
    model, tokenizer = architectures.built("llama")
    tokenizer.eos_token = tokenizer.pad_token
    model.config.eos_token_id = model.generation_config.eos_token_id = tokenizer.pad_token_id
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    scores = wb.score(CHAT[:2], tmp_path)
    at_the_end = own_pass(model, scores).logits[0, -2].softmax(-1)
    assert scores.stop_probability == pytest.approx(
        at_the_end[tokenizer.pad_token_id].item(), rel=1e-3
    )
    assert "missing-stop-token" in codes(scores)
    assert "unlikely-stop" not in codes(scores)


def capital(country, city):
    question = user(f"What is the capital of {country}?")
    return {"messages": [question, answer(f"The capital of {country} is {city}.")]}


CAPITALS = [capital("France", "Paris"), capital("Italy", "Oslo"), capital("Japan", "Tokyo")]


def test_a_mislabelled_row_ranks_first_and_a_broken_one_is_named(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text("{broken\n" + "".join(json.dumps(row) + "\n" for row in CAPITALS))
    ranking = wb.score(path, SMOL)
    worst = ranking.rows[0]
    assert (worst.line, worst.expected) == (3, " Rome")
    assert " Oslo".startswith(worst.worst_text)
    assert ranking.scores(3).loss == pytest.approx(worst.loss)
    assert (list(ranking.unscored), codes(ranking)) == ([1], ["unscored-rows"])
    table = ranking.to_dataframe()
    assert ranking.loss == pytest.approx(
        table.loss @ table.trained_tokens / table.trained_tokens.sum()
    )
    assert Ranking.from_dict(json.loads(ranking.to_json())) == ranking


def test_a_spreadsheet_is_ranked_under_its_own_names_and_ids(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(
        "Nr;Frage;Antwort\r\na-1;Flut?;Um sechs.\r\na-2;Ebbe?;Mittags.\r\n", "utf-8-sig"
    )
    pipeline = tiny()
    ranking = wb.score(
        path, pipeline, columns={"question": "Frage", "answer": "Antwort"}, id_column="Nr"
    )
    second = next(row for row in ranking.rows if row.id == "a-2")
    assert second.loss == pytest.approx(
        wb.score([user("Ebbe?"), answer("Mittags.")], pipeline).loss
    )
    assert trained_text(ranking.scores(second.line)) == "Mittags.<|end|>"


def test_a_stopped_ranking_keeps_its_rows():
    cancel = threading.Event()
    ranking = wb.score(CAPITALS, tiny(), progress=lambda *_: cancel.set(), cancel=cancel)
    assert ([row.line for row in ranking.rows], ranking.complete) == ([1], False)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"messages": CHAT}, indent=2),
        json.dumps(CHAT, indent=2),
        json.dumps(CHAT),
        "\n".join(map(json.dumps, CHAT)),
        f"curl localhost/v1/chat/completions \\\n  -d '{json.dumps({'messages': CHAT})}'",
    ],
    ids=["request", "messages", "one line", "a message a line", "curl"],
)
def test_a_file_with_one_conversation_is_scored_token_by_token(text, tmp_path):
    path = tmp_path / "chat.txt"
    path.write_text(text, "utf-8-sig")
    pipeline = tiny()
    assert wb.score(path, pipeline).ids == wb.score(CHAT, pipeline).ids
