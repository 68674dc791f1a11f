"""Which requests of a log are one conversation."""

import random
import uuid

import pytest

import workbench as wb
from tests.agents.runs import (
    RULES,
    TOOLS,
    agent,
    answered,
    breaks,
    exchange,
    groups,
    history,
    system,
    user,
)
from tests.support import assistant, codes


def body(*messages):
    return {"model": "m", "messages": list(messages), "tools": TOOLS}


@pytest.mark.parametrize("seed", range(3))
def test_interleaved_agents_that_share_a_system_prompt(seed):
    runs = {name: iter(agent(name)) for name in "abc"}
    order = random.Random(seed).sample("abc" * 4, 12)
    log = wb.trace_log([next(runs[name]) for name in order])
    expected = [[i for i, other in enumerate(order) if other == name] for name in "abc"]
    assert groups(log) == sorted(expected)
    assert breaks(log) == {}
    second = log.steps[groups(log)[1][0]]
    assert len(RULES) < second.reusable_chars < second.prompt_chars


def test_two_runs_of_one_task_are_told_apart_by_their_calls():
    first, second = agent("a", task="Tidy up."), agent("b", task="Tidy up.")
    log = wb.trace_log([request for pair in zip(first, second, strict=True) for request in pair])
    assert sorted(steps[1:] for steps in groups(log)) == [[2, 4, 6], [3, 5, 7]]
    assert breaks(log) == {}
    assert groups(wb.trace_log(first + second)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_retry_stays_in_its_conversation_and_a_failure_fills_no_cache():
    one, two, three = agent(steps=3)
    failed = {"request": two, "response": {"status": 429, "body": {"error": {"message": "Slow"}}}}
    log = wb.trace_log([one, failed, two, two, three])
    assert groups(log) == [[0, 1, 2, 3, 4]]
    assert [step.is_retry for step in log.steps] == [False, False, True, True, False]
    assert log.steps[2].reusable_chars == log.steps[0].prompt_chars
    assert log.steps[3].reusable_chars == log.steps[3].prompt_chars
    assert (log.steps[1].is_failed, codes(log.steps[1])) == (True, ["server-error"])


@pytest.mark.parametrize("has_system", [True, False])
def test_a_nonce_at_the_very_start(has_system):
    generator = random.Random(0)
    runs = [agent("a", task="Count the ships."), agent("b", task="Bill every owner for March.")]
    requests = [request for pair in zip(*runs, strict=True) for request in pair]
    for request in requests:
        messages = request["messages"] = request["messages"][not has_system :]
        nonce = uuid.UUID(int=generator.getrandbits(128))
        messages[0]["content"] = f"{nonce} {messages[0]['content']}"
    log = wb.trace_log(requests)
    assert groups(log) == [[0, 2, 4, 6], [1, 3, 5, 7]]
    assert breaks(log) == dict.fromkeys(range(2, 8), "messages[0].content")
    (cause,) = log.breaks
    assert cause.first.kind == "nonce"


COMPACTIONS = {
    "the tail is kept": [user("What happened: four files were read."), *history("a", 5)[-4:]],
    "the task is kept": [user("Sort the files in a."), user("Four read."), *exchange("a", 4)],
    "only a summary": [user("Summary of the conversation so far: four files were read.")],
    "a sliding window": [user("Sort the files in a."), *history("a", 5)[4:]],
}


@pytest.mark.parametrize("name", COMPACTIONS)
def test_a_compacted_history_goes_on_with_a_break(name):
    short = [system(), *COMPACTIONS[name]]
    log = wb.trace_log([*agent(steps=5), body(*short), body(*short, *exchange("a", 9))])
    assert groups(log) == [list(range(7))]
    first_changed = 1 + (short[1]["content"] == "Sort the files in a.")
    assert breaks(log) == {5: f"messages[{first_changed}]"}


def test_a_summary_that_the_model_wrote_links_the_new_history():
    *run, last = agent(steps=3)
    summary = "Two files were read. " + "The ships wait outside, and none has a berth yet. " * 3
    asking = body(*last["messages"], user("Write down what matters."))
    fresh = body(system(), user(f"Go on from here. {summary}"))
    assert groups(wb.trace_log([*run, answered(asking, assistant(summary)), fresh])) == [
        [0, 1, 2, 3]
    ]


def test_questions_after_the_same_examples_are_no_conversation():
    examples = [system(), user("2+2"), assistant("4"), user("3+3"), assistant("6")]
    log = wb.trace_log([body(*examples, user(f"{n}+1")) for n in range(3)])
    assert groups(log) == [[0], [1], [2]]
    assert breaks(log) == {}


def test_a_side_request_is_a_branch_and_breaks_nothing():
    run = agent()
    side = body(*run[1]["messages"], user("Give this chat a title."))
    log = wb.trace_log([*run[:2], side, *run[2:]])
    assert groups(log) == [[0, 1, 3, 4], [2]]
    assert log.conversations[1].branched_from == 1
    assert breaks(log) == {}


def test_steps_are_in_the_order_of_their_times():
    lines = [{"request": request, "timestamp": 1.8e9 + n} for n, request in enumerate(agent())]
    log = wb.trace_log(lines[::-1])
    assert (groups(log), breaks(log)) == ([[0, 1, 2, 3]], {})
    assert log.steps[0].place == "entry 4"


def test_a_log_without_times_may_have_the_newest_first():
    log = wb.trace_log(agent()[::-1])
    assert (groups(log), log.steps[0].place) == ([[0, 1, 2, 3]], "entry 4")


@pytest.mark.parametrize("is_own_message", [True, False])
def test_a_reminder_that_ends_each_request_and_is_then_taken_out(is_own_message):
    run = agent()
    for number, request in enumerate(run):
        reminder = f"<reminder>There are {number} things left on your list.</reminder>"
        if is_own_message:
            request["messages"].append(user(reminder))
        else:
            request["messages"][-1]["content"] += f"\n{reminder}"
    log = wb.trace_log(run)
    assert (groups(log), list(breaks(log))) == ([[0, 1, 2, 3]], [1, 2, 3])


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ("Today is Monday, March 2, 2026.", "Today is Tuesday, March 3, 2026.", "timestamp"),
        ("Today Date: 31 Jul 2026", "Today Date: 1 Aug 2026", "timestamp"),
        ("entry=cli; cch=0aaa9;", "entry=cli; cch=36ee5;", "nonce"),
        ("On 2 May 2026, be brief.", "On 2 May 2026, be kind.", "edited"),
    ],
)
def test_what_an_edit_looks_like(before, after, kind):
    run = agent(steps=2)
    for request, words in zip(run, (before, after), strict=True):
        request["messages"][0]["content"] += f" {words}"
    assert wb.trace_log(run).steps[1].prefix_break.kind == kind
