"""Ids, labels and masks as people paste them."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.support import SMOL, assistant, codes, only, user
from workbench.cli import main
from workbench.tokens.pasted_ids import read_pasted

HIGH_TIDE = [12192, 17662]


@pytest.mark.parametrize(
    "text",
    [
        "9 707 -100",
        "(9,\n 707, -100,)",
        "tensor([[   9,  707, -100]], device='cuda:0', dtype=torch.int32)",
        "tensor([9., 707., -100.], grad_fn=<AddBackward0>)",
        "[tensor(9, device='mps:0'), tensor(707), tensor(-100)]",
        "[np.int64(9), np.int64(707), np.int64(-100)]",
        "array([[   9,  707, -100]], shape=(1, 3), dtype=int32)",
        "[[   9  707 -100]]",
        "<tf.Tensor: shape=(1, 3), dtype=int32, numpy=array([[9, 707, -100]], dtype=int32)>",
    ],
)
def test_one_list_is_read_however_it_was_printed(text):
    assert read_pasted(text, "The ids") == [9, 707, -100]


@pytest.mark.parametrize(
    "text",
    [
        "{'input_ids': tensor([[9, 707]], device='cuda:0'), 'attention_mask': tensor([[1, 1]])}",
        '{"text": "a [1] b...", "attention_mask": [1, 1], "input_ids": [9, 707]}',
        "input_ids = [9, 707]",
        "BatchEncoding(input_ids=tensor([9, 707]), tokens=['a', 'b'])",
    ],
)
def test_ids_are_found_under_their_key(text):
    assert read_pasted(text, "The ids") == {"input_ids": [9, 707]}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (repr(np.arange(2000)), "cut short"),
        ("tensor([[1, 2], [3, 4]])", "a batch of 2"),
        ("[{'input_ids': [1]}, {'input_ids': [2]}]", "more than once"),
        ("{'attention_mask': [1, 1]}", "no list under any of the keys input_ids"),
        ("{'input_ids': [1, 2", "not closed"),
        ("[1, 2.5]", "'2.5' is not a whole number"),
    ],
)
def test_what_may_not_be_the_whole_sequence_is_refused(text, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        read_pasted(text, "The ids")


@pytest.mark.model
def test_labels_give_the_mask(tokenizer):
    printed = str(tokenizer("High tide", return_tensors="np"))
    assert wb.tokenize(printed, tokenizer, as_ids=True).text == "High tide"
    assert wb.tokenize(printed, tokenizer).text == printed

    labels = [-100, HIGH_TIDE[1]]
    both = wb.tokenize({"input_ids": HIGH_TIDE, "labels": np.array([labels])}, tokenizer)
    assert (both.text, both.assistant_mask, codes(both)) == ("High tide", [0, 1], [])
    assert wb.tokenize({"input_ids": HIGH_TIDE, "labels": 1}, tokenizer).mask_method is None

    alone = wb.tokenize(labels, tokenizer)
    assert (alone.text, alone.assistant_mask) == (" tide", [1])
    assert "1 of 2 labels" in only(alone, "ignored-labels").message
    assert wb.tokenize([-100, -100], tokenizer).ids == []
    with pytest.raises(wb.WorkbenchError, match="Token 2 is -1,"):
        wb.tokenize([-100, 5, -1], tokenizer)


@pytest.mark.model
def test_the_command_line_takes_what_python_printed(tmp_path, capsys):
    pasted = tmp_path / "pasted.txt"
    pasted.write_text(f"{{'input_ids': tensor([{HIGH_TIDE}]), 'labels': tensor([[-100, 17662]])}}")
    assert main(["tokens", str(pasted), "--ids", "--model", SMOL, "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["text"], shown["assistant_mask"]) == ("High tide", [0, 1])

    request = {"messages": [user("Tide?"), assistant("Six.")], "add_generation_prompt": False}
    tokens = wb.tokenize(wb.render(request, SMOL), SMOL)
    labels = np.where(tokens.assistant_mask, tokens.ids, -100)
    assert tokens.compare_mask(str({"input_ids": tokens.ids, "labels": labels})) == []
    labels[-2] = -100
    pasted.write_text(str({"input_ids": tokens.ids, "labels": labels}))
    (tmp_path / "chat.json").write_text(json.dumps(request))
    main(["tokens", str(tmp_path / "chat.json"), "--labels", str(pasted), "--model", SMOL])
    assert "stop-token-untrained" in capsys.readouterr().out
