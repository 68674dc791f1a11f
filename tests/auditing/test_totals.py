"""A file's audit against the batches of TRL's real trainers, which are given the same file."""

import copy
from types import SimpleNamespace

import pytest

import workbench as wb
from tests.auditing.samples import jsonl
from tests.support import assistant, only, tool, user
from workbench.auditing.trl_templates import trl_training_template

pytestmark = [pytest.mark.model, pytest.mark.filterwarnings("ignore")]

PORTS = ["Brest", "Cork", "Vigo", "Ærøskøbing", "横浜", "Split"]
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Brest"}}}


def question(index):
    return user(f"When is high tide in {PORTS[index]}?" + " Be exact." * 4 * index)


def answer(index):
    thought = "<think>\nRead the table.\n</think>\n\n" if index % 2 else ""
    return assistant(f"{thought}At {index}." + " Mind the swell." * index)


def history(index):
    return [user("Hello."), answer(index)] * (index % 3)


INDICES = range(len(PORTS))
CHATS = [{"messages": [*history(i), question(i), answer(i)]} for i in INDICES]
CALLING = [
    {
        "messages": [
            question(0),
            assistant("", tool_calls=[CALL]),
            {"role": "tool", "content": "6:10"},
            answer(1),
        ],
        "tools": [tool("tide", port="string")],
    },
    {**CHATS[1], "tools": []},
]
COMPLETIONS = [{"prompt": [*history(i), question(i)], "completion": [answer(i)]} for i in INDICES]
PLAIN = [
    *({"prompt": question(i)["content"], "completion": " At six." * (i + 1)} for i in INDICES),
    {"prompt": "The tide is hi", "completion": "gh.<|im_end|>"},
    {"prompt": "Tide:\n", "completion": "\nhigh"},
]
TEXTS = [{"text": row["prompt"] + row["completion"]} for row in PLAIN]
PAIRS = [
    {"prompt": [question(i)], "chosen": [answer(i)], "rejected": [assistant("At noon.")]}
    for i in INDICES
]
IMPLICIT_PAIRS = [
    {side: row["prompt"] + row[side] for side in ("chosen", "rejected")} for row in PAIRS
]
IMPLICIT_PAIRS.append({"chosen": CHATS[0]["messages"], "rejected": CHATS[0]["messages"]})
PLAIN_PAIRS = [
    {"prompt": row["prompt"], "chosen": row["completion"], "rejected": " At noon."} for row in PLAIN
]
IMPLICIT_PLAIN_PAIRS = [
    {side: row["prompt"] + row[side] for side in ("chosen", "rejected")} for row in PLAIN_PAIRS
]
IMPLICIT_PLAIN_PAIRS.append({"chosen": "At six", "rejected": "At six or seven"})


@pytest.fixture(scope="module")
def stand_in(tokenizer):
    """SmolLM2's tokenizer with Qwen3's markers, and with its template as TRL has it."""
    from trl.chat_template_utils import qwen3_chat_template

    changed = copy.deepcopy(tokenizer)
    changed.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    changed.chat_template = qwen3_chat_template
    return changed


@pytest.fixture
def batch_of(stand_in, tmp_path, monkeypatch):
    """A function that gives a trainer a file, and returns all that it collates as one batch."""
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    import datasets
    import trl
    from transformers import LlamaConfig, LlamaForCausalLM

    def model():
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        return LlamaForCausalLM(LlamaConfig(vocab_size=len(stand_in), num_hidden_layers=1, **sizes))

    def collate(kind, rows, **settings):
        settings = {"max_length": None, "report_to": "none", "bf16": False, **settings}
        trainer = getattr(trl, f"{kind}Trainer")(
            model(),
            args=getattr(trl, f"{kind}Config")(tmp_path, use_cpu=True, **settings),
            train_dataset=datasets.Dataset.from_list(rows, on_mixed_types="use_json"),
            processing_class=stand_in,
            **({"ref_model": model()} if kind == "DPO" else {}),
        )
        examples = list(trainer.train_dataset)
        batch = trainer.data_collator(examples)
        if "attention_mask" in batch:
            return batch | {"tokens": batch["attention_mask"].sum()}
        return batch | {"tokens": sum(len(example["input_ids"]) for example in examples)}

    return collate


def totals(report):
    return report.kept_tokens, report.trained_tokens


@pytest.mark.parametrize(
    ("rows", "settings", "options"),
    [
        (CHATS, {"assistant_only_loss": True}, {"mode": "assistant"}),
        (CALLING, {"assistant_only_loss": True}, {"mode": "assistant"}),
        (COMPLETIONS, {}, {}),
        (PLAIN, {}, {}),
        (TEXTS, {}, {}),
        (CHATS, {}, {"mode": "whole"}),
        (CHATS, {"completion_only_loss": True}, {"mode": "completion"}),
        (COMPLETIONS, {"completion_only_loss": False}, {"mode": "whole"}),
        (COMPLETIONS, {"assistant_only_loss": True}, {"mode": "assistant"}),
        (COMPLETIONS, {"max_length": 50}, {}),
        (CHATS, {"assistant_only_loss": True, "max_length": 50}, {"mode": "assistant"}),
        (CHATS, {"packing": True, "max_length": 50}, {"mode": "whole", "packing": True}),
        (
            PLAIN,
            {"packing": True, "packing_strategy": "bfd_split", "max_length": 16},
            {"packing": "bfd_split"},
        ),
        (
            TEXTS,
            {"packing": True, "packing_strategy": "wrapped", "max_length": 16},
            {"packing": "wrapped"},
        ),
    ],
)
def test_the_totals_are_an_sft_trainers(stand_in, batch_of, tmp_path, rows, settings, options):
    batch = batch_of("SFT", rows, **settings)
    tokens = batch["tokens"]
    path = jsonl(tmp_path / "rows.jsonl", rows)
    report = wb.audit(path, stand_in, max_length=settings.get("max_length"), **options)
    assert totals(report) == (tokens, (batch["labels"] != -100).sum())
    if "max_length" not in settings:
        assert report.tokens == tokens


@pytest.mark.parametrize("max_length", [None, 40])
@pytest.mark.parametrize("rows", [PAIRS, IMPLICIT_PAIRS, PLAIN_PAIRS, IMPLICIT_PLAIN_PAIRS])
def test_the_totals_are_a_dpo_trainers(stand_in, batch_of, tmp_path, rows, max_length):
    batch = batch_of("DPO", rows, max_length=max_length)
    report = wb.audit(jsonl(tmp_path / "rows.jsonl", rows), stand_in, max_length=max_length)
    assert totals(report) == (batch["tokens"], batch["completion_mask"].sum())
    assert report.skipped_rows == len(rows) - len(batch["input_ids"]) // 2


def test_the_report_points_out_the_template_that_trl_swaps_in(stand_in):
    swapped = wb.audit(CHATS, stand_in, mode="assistant")
    own = wb.audit(CHATS, stand_in)
    assert swapped.tokens > own.tokens
    assert "TRL's qwen3_training.jinja" in only(swapped, "swapped-template").message
    assert "it swaps in TRL's qwen3_training.jinja" in " ".join(own.notes)
    assert swapped.trace(2).prompt.template_name == "TRL's qwen3_training.jinja"


def test_no_row_is_dropped_for_the_swap_alone(stand_in, tmp_path):
    turns = [user("High tide?"), assistant("Six."), user("Low tide?"), assistant("Noon.")]
    unclosed = [*turns[:3], assistant("<think>Noon.")]
    rows = [{"messages": turns}, {"messages": unclosed}]
    report = wb.audit(rows, stand_in, mode="assistant", keep=tmp_path / "kept.jsonl")
    assert (report.sorted.kept_rows, report.clean_rows) == (1, 1)
    cause = only(report, "serving-mismatch")
    assert (cause.severity, cause.lines) == ("info", [1, 2])


def test_every_template_is_swapped_as_trl_swaps_it():
    from trl import chat_template_utils

    swaps = 0
    for path in chat_template_utils._CHAT_TEMPLATES_DIR.glob("*.jinja"):
        source = path.read_text("utf-8")
        try:
            expected = chat_template_utils.get_training_chat_template(
                SimpleNamespace(chat_template=source), require_prefix_preservation=False
            )
        except ValueError:
            expected = None
        swapped = trl_training_template(wb.Template(source))
        assert (swapped and swapped.source) == expected, path.name
        swaps += expected is not None
    assert swaps > 50
