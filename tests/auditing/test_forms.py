"""Each form of row gives the text and the labels that it stands for."""

import json

import pytest

import workbench as wb
from tests.auditing.samples import chat, faults, trained_text
from tests.support import SMOL, assistant, tool, user

pytestmark = pytest.mark.model

SYSTEM = {"role": "system", "content": "Be brief."}
END = "<|im_end|>"


def messages_of(report, line=1, side=None):
    return report.trace(line, side).request.messages


def test_only_the_completion_is_trained(audit):
    prompt = [user("Hi."), assistant("Ahoy."), user("Tide?")]
    report = audit([{"prompt": prompt, "completion": [assistant("At six.")]}])
    assert trained_text(report.trace(1)) == f"At six.{END}"
    assert report.trained_tokens == sum(report.trace(1).tokens.assistant_mask)
    assert report.notes == ["1 row of prompt and completion: only the completion is trained."]


def test_plain_strings_get_no_template_and_may_hold_its_markers(audit):
    prompt = f"<|im_start|>user\nTide?{END}<|im_start|>assistant\n"
    report = audit([{"prompt": prompt, "completion": "At six."}, {"text": f"Low tide.{END}"}])
    assert report.trace(1).prompt.text == f"{prompt}At six.{END}"
    assert trained_text(report.trace(1)) == f"At six.{END}"
    assert trained_text(report.trace(2)) == f"Low tide.{END}"
    assert report.kinds == {"text": 2}
    assert report.clean_rows == 2


def test_plain_strings_need_no_template_in_the_model():
    from transformers import AutoTokenizer

    base = AutoTokenizer.from_pretrained(SMOL, add_bos_token=True)
    base.chat_template = None
    report = wb.audit(
        [{"text": "Low tide."}, {"text": f"{base.bos_token}High tide."}, chat(1)], base
    )
    assert report.trace(1).tokens.ids == base(f"Low tide.{END}")["input_ids"]
    assert faults(report) == [(2, "double-bos"), (3, "template-limit")]
    assert wb.audit([{"input_ids": [5, 6, 2], "labels": [-100, 6, 2]}], base).trained_tokens == 2
    with pytest.raises(wb.WorkbenchError, match="no chat template"):
        wb.audit([chat(1)], base)


def test_a_text_is_an_output_where_the_options_or_the_texts_say_so(audit):
    outputs = [{"text": "Fine."}, {"text": '<tool_call>{"name": "tide", "arguments": {"po'}]
    assert audit(outputs).rates == {"truncated-call": 0.5}
    assert audit(outputs[:1], format="hermes").kinds == {"output": 1}
    assert audit([{"text": "Fine.", "finish_reason": "stop"}]).kinds == {"output": 1}
    assert audit(outputs[:1], columns={"output": "text"}).kinds == {"output": 1}
    assert audit(outputs, mode="whole").kinds == {"text": 2}
    assert audit([{"prompt": "Tide?", "response": "Six."}], mode="assistant").kinds == {"chat": 1}


def test_a_turn_of_weight_0_is_not_trained(audit):
    turns = [user("a"), assistant("Wrong.", weight=0), user("b"), assistant("Right.", weight=1)]
    shared = [
        {"from": turn["role"], "value": turn["content"], "weight": turn.get("weight")}
        for turn in turns
    ]
    report = audit([{"messages": turns}])
    assert trained_text(report.trace(1)) == f"Right.{END}"
    assert report.clean_rows == 1
    assert "TRL ignores weights" in " ".join(report.notes)
    assert audit([{"conversations": shared}]).trained_tokens == report.trained_tokens
    assert audit([{"messages": turns}], mode="whole").trained_tokens == report.tokens


def test_alpacas_system_and_history(audit):
    row = {
        "system": "Be brief.",
        "history": [["Hi.", "Ahoy."]],
        "instruction": "Tide?",
        "input": "Brest",
        "output": "Six.",
    }
    report = audit([row, {**row, "history": ["Hi."]}])
    earlier = [SYSTEM, user("Hi."), assistant("Ahoy.")]
    assert messages_of(report) == [*earlier, user("Tide?\n\nBrest"), assistant("Six.")]
    assert trained_text(report.trace(1)) == f"Ahoy.{END}Six.{END}"
    assert trained_text(audit([row], mode="completion").trace(1)) == f"Six.{END}"
    assert faults(report) == [(2, "unreadable-row")]


ASKED = [SYSTEM, user("Tide?")]
GOOD = assistant("Six.")
BAD = assistant("No idea.")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": ASKED, "chosen": [GOOD], "rejected": [BAD]},
        {"chosen": [*ASKED, GOOD], "rejected": [*ASKED, BAD]},
        {"prompt": "Tide?", "chosen": [*ASKED, GOOD], "rejected": [*ASKED, BAD]},
        {"system": "Be brief.", "question": "Tide?", "chosen": "Six.", "rejected": "No idea."},
        {"system": "Be brief.", "instruction": "Tide?", "chosen": "Six.", "rejected": "No idea."},
        {
            "system": "Be brief.",
            "conversations": [{"from": "human", "value": "Tide?"}],
            "chosen": {"from": "gpt", "value": "Six."},
            "rejected": {"from": "gpt", "value": "No idea."},
        },
        {"input": {"messages": ASKED}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
    ],
)
def test_the_layouts_of_a_pair(audit, row):
    report = audit([row])
    assert (report.kinds, report.clean_rows) == ({"preference": 1}, 1)
    assert messages_of(report) == [*ASKED, GOOD]
    assert messages_of(report, side="rejected") == [*ASKED, BAD]
    assert trained_text(report.trace(1, "rejected")) == f"No idea.{END}"


def test_a_mode_reads_the_chat_that_stands_beside_a_pair(audit):
    row = {"messages": [*ASKED, GOOD], "chosen": [*ASKED, GOOD], "rejected": [*ASKED, BAD]}
    assert audit([row]).kinds == {"preference": 1}
    assert audit([row], mode="assistant").kinds == {"chat": 1}


def test_sides_that_are_the_same_or_become_so(audit):
    same_start = "The tide is at " * 10
    rows = [
        {"prompt": "Tide?", "chosen": " Six.", "rejected": " Six."},
        {"chosen": [*ASKED, GOOD], "rejected": [*ASKED, GOOD]},
        {"prompt": ASKED, "chosen": [GOOD], "rejected": [GOOD | {"mood": "glum"}]},
        {"prompt": "Tide? ", "chosen": same_start + "six.", "rejected": same_start + "ten."},
        {"prompt": "Tide? ", "chosen": "Six. " + same_start, "rejected": "Ten. " + same_start},
    ]

    def identical(**options):
        return [line for line, code in faults(audit(rows, **options)) if code == "identical-sides"]

    assert identical() == [1, 2, 3]
    assert identical(max_length=30) == [1, 2, 3, 4]


def test_a_fault_in_one_side_names_that_side(audit):
    report = audit([{"prompt": ASKED, "chosen": [GOOD], "rejected": [assistant(f"No{END}.")]}])
    (cause,) = [cause for cause in report.findings if cause.code == "control-token-in-input"]
    assert "rejected" in cause.message


def test_a_prompt_alone_ends_where_the_model_begins_and_trains_nothing(audit):
    report = audit([{"prompt": ASKED, "answer": "6"}, {"prompt": "The tide is"}])
    assert report.trace(1).prompt.text.endswith("<|im_start|>assistant\n")
    assert report.trace(2).prompt.text == "The tide is"
    assert (report.kinds, report.clean_rows, report.trained_tokens) == ({"prompt": 2}, 2, 0)


def test_a_row_that_has_lost_its_answer_does_not_pass_for_a_prompt(audit):
    lost = [{"prompt": "a", "completion": None}, {"prompt": "a", "chosen": "b"}, {"prompt": ""}]
    assert faults(audit(lost)) == [(line, "unreadable-row") for line in (1, 2, 3)]
    answered = [{"prompt": "Tide?", "completion": f" {hour}."} for hour in (6, 7)]
    assert faults(audit([*answered, {"prompt": "Wind?"}])) == [(3, "empty-mask")]
    assert faults(audit([{"prompt": ASKED}], mode="completion")) == [(1, "empty-mask")]


def test_glaives_transcripts(audit):
    schema = {"type": "object", "properties": {"port": {"type": "string"}}}
    functions = [{"name": name, "parameters": schema} for name in ("tide", "wind")]
    listed = "\n\n".join(json.dumps(function, indent=4) for function in functions)
    row = {
        "system": f"SYSTEM: Use these -\n{listed}\n",
        "chat": "USER: Tide?\n\n\nASSISTANT: <functioncall> "
        """{"name": "tide", "arguments": '{"port": "L\\'Aber"}'} <|endoftext|>\n\n\n"""
        'FUNCTION RESPONSE: {"at": 6}\n\n\nASSISTANT: Six, says\nthe USER: you. <|endoftext|>\n\n\n',
    }
    report = audit([row, {**row, "chat": "USER: a\nASSISTANT: <functioncall> {oops"}])
    request = report.trace(1).request
    call = {"type": "function", "function": {"name": "tide", "arguments": {"port": "L'Aber"}}}
    assert request.messages == [
        {"role": "system", "content": "Use these"},
        user("Tide?"),
        assistant("", tool_calls=[call]),
        {"role": "tool", "content": '{"at": 6}'},
        assistant("Six, says\nthe USER: you."),
    ]
    assert [tool["function"] for tool in request.tools] == functions
    assert faults(report) == [(2, "unreadable-row")]


def test_xlams_calls_are_checked_against_its_python_types(audit):
    parameters = {
        "port": {"type": "str", "description": "Where."},
        "days": {"type": "List[int], optional"},
        "at": {"type": "Union[int, str]", "default": 0},
    }

    def row(**arguments):
        answers = [{"name": "tide", "arguments": arguments}]
        tools = [{"name": "tide", "parameters": parameters}]
        return {"query": "Tide?", "answers": json.dumps(answers), "tools": json.dumps(tools)}

    report = audit([row(port="Brest", days=[1], at="noon"), row(port=3), row(days=[1])])
    assert trained_text(report.trace(1)).startswith('{"name": "tide", "arguments": {"port": "Br')
    assert faults(report) == [(2, "invalid-arguments"), (3, "invalid-arguments")]


def test_columns_of_other_names(audit):
    expected = audit([chat(1)])
    asked, answered = chat(1)["messages"]
    flat = {"q": asked["content"], "a": answered["content"], "messages": [user("Not this.")]}
    turns = [{"who": turn["role"], "says": turn["content"]} for turn in (asked, answered)]
    assert audit([flat], columns={"user": "q", "assistant": "a"}) == expected
    nested = {"messages": "log.turns", "role": "who", "content": "says"}
    assert audit([{"log": {"turns": turns}}], columns=nested) == expected
    assert audit([flat], columns={"prompt": "q", "completion": "a"}).kinds == {"text": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"q": "prompt"}}, "as in prompt=q"),
        ({"columns": {"promt": "q"}}, "Did you mean 'prompt'"),
        ({"columns": {"prompt": "Q"}}, "no column 'Q'. They have q and a"),
        ({"columns": ["q"]}, "Map our names to yours"),
        ({"id_column": "key"}, "no column 'key'"),
        ({"packing": True}, "maximum length"),
        ({"packing": "tight", "max_length": 8}, "packing 'tight' is unknown"),
        ({"repair": "everything"}, "repair 'everything' is unknown"),
        ({"split": "train"}, "no splits"),
    ],
)
def test_an_unusable_option_says_why(audit, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        audit([{"q": "Tide?", "a": "Six."}], **options)


@pytest.mark.parametrize(
    "row",
    [
        {"system": "Be brief.", **chat(1)},
        {"system": [{"type": "text", "text": "Be brief."}], **chat(1)},
        {"system": "Be brief.", "messages": [SYSTEM, *chat(1)["messages"]]},
        {"system": "Be brief.", "tools": [tool("tide")], **chat(1)},
        {"system": "Be brief.", "question": "Tide?", "response": "Six."},
    ],
)
def test_a_system_column_arrives_once(audit, row):
    report = audit([row], mode="whole")
    assert report.trace(1).prompt.text.count(f"system\nBe brief.{END}") == 1
    assert report.clean_rows == 1


def test_an_answer_labelled_false_is_pointed_out(audit):
    report = audit([{"prompt": "Tide?", "completion": " Never.", "label": False}])
    assert report.notes[-1].startswith("KTO trains against")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (json.dumps({"data": [chat(1)]}), "The rows seem to be in 'data'"),
        ("""messages\n"[{'role': 'user'}\n {'role': 'assistant'}]"\n""", "as numpy prints it"),
        ('question,answer\n"Tide?,Six\nLow?,Noon\n', "It takes in 1 more line,"),
    ],
)
def test_a_file_that_was_saved_wrongly_gets_its_own_advice(audit, tmp_path, text, advice):
    path = tmp_path / ("rows.json" if text.startswith("{") else "rows.csv")
    path.write_text(text)
    assert advice in audit(path).findings[0].message
