"""Logs of hosted models, for which there is no tokenizer, and logs in the other protocols."""

import pytest

import workbench as wb
from tests.agents.runs import RULES, agent, answered, breaks, groups
from tests.support import GRANITE, assistant, codes, only

MARK = {"cache_control": {"type": "ephemeral"}}
PRICES = {"input": 3, "cached": 0.3, "output": 15, "cache_write": 3.75}


def messages_request(steps, *, clock="9:00", marks=("system", "last")):
    """A request as Claude Code sends it: the mark moves to the last block."""
    messages = [{"role": "user", "content": "Sort the files."}]
    for number in range(steps):
        use = {"type": "tool_use", "id": f"t{number}", "name": "read", "input": {"n": number}}
        result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": f"{number} " * 900}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    if "last" in marks:
        last = messages[-1]["content"]
        block = last[0] if steps else {"type": "text", "text": last}
        messages[-1]["content"] = [block | MARK]
    rules = {"type": "text", "text": RULES * 20} | (MARK if "system" in marks else {})
    return {
        "model": "hosted",
        "max_tokens": 500,
        "system": [rules, {"type": "text", "text": f"It is {clock}."}],
        "tools": [{"name": "read", "input_schema": {"type": "object"}}],
        "messages": messages,
    }


def with_usage(body, fresh, read, written):
    usage = {
        "input_tokens": fresh,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": 10,
    }
    content = [{"type": "text", "text": "Reading."}]
    response = {"type": "message", "role": "assistant", "content": content, "usage": usage}
    return {"request": body, "response": response | {"stop_reason": "end_turn"}}


def test_without_usage_sizes_are_characters_and_the_log_says_so():
    log = wb.trace_log(agent(), prices=PRICES)
    assert (log.unit, log.tool_tokens, log.cost) == ("characters", {}, None)
    assert {step.prompt_tokens for step in log.steps} == {None}
    assert "was not checked" in only(log, "estimated-tokens").message


def test_the_servers_usage_gives_the_tokens():
    counts = [1500, 1620.0, 1750, 1900]
    lines = [
        answered(body, assistant("Yes."), prompt, 1536, 9)
        for body, prompt in zip(agent(), counts, strict=True)
    ]
    log = wb.trace_log(lines)
    assert [step.prompt_tokens for step in log.steps] == counts
    assert [step.reusable_tokens for step in log.steps] == [0, *counts[:-1]]
    assert log.tool_tokens["read"] > log.tool_tokens["ping"] > 0


def test_a_break_falls_back_to_the_last_breakpoint_before_it():
    lines = [
        with_usage(messages_request(0), 0, 0, 1000),
        with_usage(messages_request(1), 0, 1000, 1000),
        with_usage(messages_request(2, clock="9:01"), 0, 980, 2020),
    ]
    log = wb.trace_log(lines, prices=PRICES)
    assert breaks(log) == {2: "system[1].text"}
    assert [step.cached_tokens for step in log.steps] == [0, 1000, 980]
    assert log.steps[1].reusable_tokens == 1000
    broken = log.steps[2]
    after_mark = len("It is 9:00.\nuser\nSort the files.\n")
    assert broken.reusable_chars == log.steps[0].prompt_chars - after_mark
    assert broken.reusable_tokens + broken.prefix_break.lost_tokens == 2000
    assert broken.cost == pytest.approx((980 * 0.3 + 2020 * 3.75 + 10 * 15) / 1e6)
    assert codes(log, "warning") == ["prefix-break"]
    unmarked = [messages_request(n, clock=f"9:0{n}", marks=["last"]) for n in range(2)]
    assert wb.trace_log(unmarked).steps[1].reusable_chars == 0


@pytest.mark.parametrize(
    ("steps", "marks", "expected"),
    [
        ((0, 1, 2), ["last"], []),
        ((0, 1, 2), ["system"], ["uncached-history"]),
        ((0, 1, 2), [], ["uncached-history"]),
        ((0, 11), ["last"], ["uncached-history"]),  # Too many blocks lie between the two marks.
    ],
)
def test_history_that_no_breakpoint_covers(steps, marks, expected):
    log = wb.trace_log([messages_request(step, marks=marks) for step in steps])
    assert (codes(log, "warning"), breaks(log)) == (expected, {})


@pytest.mark.model
def test_with_a_tokenizer_the_field_is_the_one_that_was_sent():
    run = [messages_request(0), messages_request(1), messages_request(2, clock="9:01")]
    log = wb.trace_log(run, GRANITE)
    assert breaks(log) == {2: "system[1].text"}
    assert [part.path for part in log.breakdown() if part.kind == "results"] == [
        "messages[2].content[0]",
        "messages[4].content[0]",
    ]


def responses_line(number, previous, instructions=RULES):
    items = "Sort the files."
    if number:
        items = [{"type": "function_call_output", "call_id": f"c{number - 1}", "output": "Done."}]
    body = {"model": "m", "instructions": instructions, "input": items}
    body["tools"] = [{"type": "function", "name": "read", "parameters": {}}]
    if previous:
        body["previous_response_id"] = previous
    function = {"name": "read", "arguments": f'{{"n": {number}}}', "call_id": f"c{number}"}
    output = [{"type": "function_call", **function}]
    response = {"id": f"resp_{number}", "object": "response", "status": "completed"}
    return {"request": body, "response": response | {"output": output}}


def test_a_chain_of_previous_response_ids():
    lines = [
        responses_line(0, None),
        responses_line(1, "resp_0"),
        responses_line(2, "resp_1", f"Be quick. {RULES}"),
    ]
    log = wb.trace_log(lines)
    assert (groups(log), breaks(log)) == ([[0, 1, 2]], {2: "instructions"})
    assert log.steps[1].reusable_chars == log.steps[0].prompt_chars
    assert codes(log, "warning", "error") == ["prefix-break"]
    orphan = wb.trace_log(lines[1:2])
    assert "orphan-result" not in codes(orphan)
    assert any(finding.path == "previous_response_id" for finding in orphan.findings)


@pytest.mark.parametrize(
    "prices", ["input=3", "input=3,cached=x,output=1", "3,1,2", {"inptu": 1}, {"input": -1}, [3]]
)
def test_unusable_prices(prices):
    with pytest.raises(wb.WorkbenchError, match=r"(?i)price"):
        wb.trace_log(agent(), prices=prices)


def test_an_answer_is_read_without_its_usage():
    line = with_usage(messages_request(0), 0, 0, 0)
    del line["response"]["usage"]
    assert wb.trace_log([line]).steps[0].output == "Reading."


@pytest.mark.parametrize(
    ("nonces", "cached", "expected"),
    [("ab", 0, ["warning"]), ("ab", None, ["info"]), ("ab", 2000, []), ("aa", None, [])],
    ids=["the server keeps it", "no counts", "the server ignores it", "it is steady"],
)
def test_claude_codes_billing_header(nonces, cached, expected):
    lines = [messages_request(0), messages_request(1)]
    for body, nonce in zip(lines, nonces, strict=True):
        header = f"x-anthropic-billing-header: cc_version=2.1; cch=0000{nonce};"
        body["system"].insert(0, {"type": "text", "text": header})
    if cached is not None:
        lines = [with_usage(lines[0], 2000, 0, 0), with_usage(lines[1], 3000 - cached, cached, 0)]
    log = wb.trace_log(lines)
    found = [each for each in log.findings if each.code in ("prefix-break", "cache-miss")]
    assert [each.severity for each in found] == expected
    assert all((each.path, each.blame) == ("system[0].text", "client") for each in found)
    assert all("2,000 tokens" in each.message for each in found if cached == 0)
