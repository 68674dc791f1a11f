"""What a cache can reuse, and who is at fault where it can't."""

import json

import pytest

import workbench as wb
from tests.agents.runs import TOOLS, agent, answered, breaks, system
from tests.support import GRANITE, SMOL, assistant, call, codes, only, tool, user
from workbench.core.text import common_prefix
from workbench.generation.model_cache import load_assets
from workbench.protocol.events import TimedChunk
from workbench.tracing.capture import Capture
from workbench.tracing.served import trace_capture

pytestmark = pytest.mark.model

THINKER = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content and (keeps or loop.last) %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
KEEPER = "{% set keeps = true %}" + THINKER


def first_call(body):
    return body["messages"][2]["tool_calls"][0]


def stamp(body, time="10:01"):
    body["messages"][0]["content"] = f"It is {time}. " + body["messages"][0]["content"]


def swap_keys(body):
    arguments = json.loads(first_call(body)["function"]["arguments"])
    first_call(body)["function"]["arguments"] = json.dumps(arguments, sort_keys=True)


EDITS = {
    "tools[1]": ("reordered-tools", lambda body: body["tools"].insert(1, body["tools"].pop())),
    "tools[3]": ("other-tools", lambda body: body["tools"].append(tool("new"))),
    "tools": ("other-tools", lambda body: body["tools"].pop()),
    "tools[0].function.description": (
        "edited",
        lambda body: body["tools"][0]["function"].update(description="Read it."),
    ),
    "messages[2].tool_calls[0].function.arguments": ("reserialised", swap_keys),
    "messages[3].content": ("edited", lambda body: body["messages"][3].update(content="[gone]")),
    "messages[2]": ("inserted-messages", lambda body: body["messages"].insert(2, user("Hurry."))),
    "messages[3]": (
        "reordered-messages",
        lambda body: body["messages"].insert(3, body["messages"].pop(5)),
    ),
    "tools[2]": ("reserialised", lambda body: body["tools"][2]["function"].update(strict=None)),
    "model": ("other-cache", lambda body: body.update(model="other")),
}


@pytest.mark.parametrize("model", [GRANITE, None])
@pytest.mark.parametrize("path", EDITS)
def test_each_change_of_the_client_has_its_field(path, model):
    kind, edit = EDITS[path]
    run = agent(steps=5)
    for body in run[3:]:
        edit(body)
    log = wb.trace_log(run, model)
    assert breaks(log) == {3: path}
    found = log.steps[3].prefix_break
    assert (found.kind, found.blame) == (kind, "client")
    assert found.before != found.after
    assert found.lost_chars > 0
    assert "template" not in only(log, "prefix-break").message


def ids_of(body):
    return wb.tokenize(wb.render(body, GRANITE), GRANITE).ids


def test_a_timestamp_costs_what_a_steady_one_would_have_saved():
    steady, ticking = agent(), agent()
    for minute in range(4):
        stamp(steady[minute], "10:00")
        stamp(ticking[minute], f"10:0{minute}")
    log = wb.trace_log(ticking, GRANITE, prices="input=3,cached=0.5,output=9")
    ids = list(map(ids_of, ticking))
    assert [step.prompt_tokens for step in log.steps] == list(map(len, ids))
    assert [step.reusable_tokens for step in log.steps[1:]] == list(
        map(common_prefix, ids, ids[1:])
    )
    mended = wb.trace_log(steady, GRANITE, prices="input=3,cached=0.5,output=9")
    saved = sum(
        a.reusable_tokens - b.reusable_tokens for a, b in zip(mended.steps, log.steps, strict=True)
    )
    (cause,) = log.breaks
    assert (cause.steps, cause.lost_tokens, cause.first.kind) == ([1, 2, 3], saved, "timestamp")
    assert cause.cost == pytest.approx(log.cost - mended.cost)
    assert ("10:00" in cause.first.before, "10:01" in cause.first.after) == (True, True)


def test_a_change_that_the_template_never_writes_is_no_break_and_no_cause():
    run = agent()
    for body in run[2:]:
        first_call(body)["id"] = body["messages"][3]["tool_call_id"] = "renamed"
        function = first_call(body)["function"]
        function["arguments"] = function["arguments"].replace(" ", "")
    assert breaks(wb.trace_log(run, GRANITE)) == {}
    run[3]["messages"][5]["content"] = "Gone."
    first_call(run[3])["id"] = run[3]["messages"][3]["tool_call_id"] = "again"
    assert breaks(wb.trace_log(run, GRANITE)) == {3: "messages[5].content"}


def test_a_break_names_the_changes_that_it_hides():
    run = agent(steps=3)
    stamp(run[2])
    swap_keys(run[2])
    found = wb.trace_log(run, GRANITE).steps[2].prefix_break
    assert found.other_paths == ["messages[2].tool_calls[0].function.arguments"]


THOUGHT = assistant("At six, and again at midnight.", reasoning_content="The table says so.")


@pytest.mark.parametrize(
    ("template", "echo", "expected"),
    [
        (KEEPER, THOUGHT, None),
        (KEEPER, assistant(THOUGHT["content"]), ("client", "messages[1].reasoning_content")),
        (THINKER, THOUGHT, ("template", "messages[1]")),
        # Sending it back would mend nothing.
        (THINKER, assistant(THOUGHT["content"]), ("template", "messages[1]")),
    ],
    ids=["kept", "client drops", "template drops", "both drop"],
)
def test_who_dropped_the_reasoning(template, echo, expected):
    first = answered({"messages": [user("High tide?")]}, THOUGHT)
    run = [first, {"messages": [user("High tide?"), echo, user("And low?")]}]
    found = wb.trace_log(run, SMOL, template=template).steps[1].prefix_break
    assert (found and (found.blame, found.path)) == expected


@pytest.mark.parametrize(("keeps", "blame"), [("true", "client"), ("false", "template")])
def test_who_dropped_reasoning_that_no_answer_in_the_log_shows(keeps, blame):
    template = f"{{% set keeps = {keeps} %}}{THINKER}"
    template = template.replace("m.reasoning_content and", "m.role == 'assistant' and")
    template = template.replace("(keeps or", "((keeps and m.reasoning_content) or")
    turns = [user("High tide?"), assistant(THOUGHT["content"]), user("And low?")]
    run = [{"messages": turns[:1]}, {"messages": turns}]
    found = wb.trace_log(run, SMOL, template=template).steps[1].prefix_break
    assert (found.blame, found.path) == (blame, "messages[1]")


def test_an_answer_is_lost_too_if_the_history_before_it_has_moved():
    steady, moved = agent(steps=3), agent(steps=3)
    moved[2]["messages"].insert(2, user("Hurry."))
    step = wb.trace_log(moved, GRANITE).steps[2]
    whole = wb.trace_log(steady, GRANITE).steps[2].reusable_tokens
    assert step.reusable_tokens + step.prefix_break.lost_tokens == whole


@pytest.mark.parametrize(
    ("template", "system_text", "expected"),
    [
        (KEEPER, "At 9:15", "dropped the reasoning"),
        (THINKER, "At 9:15", None),
        (THINKER, "At 9:16", "changed a timestamp in messages[0].content"),
    ],
    ids=["reasoning", "nothing", "timestamp"],
)
def test_the_proxy_blames_the_client_for_its_own_change(template, system_text, expected):
    assets = load_assets(SMOL)

    def traced(messages, previous=None):
        line = answered({"messages": messages}, THOUGHT)
        chunks = [TimedChunk(1.0, json.dumps(line["response"]))]
        capture = Capture(body=json.dumps(line["request"]), upstream="u", status=200, chunks=chunks)
        return trace_capture(capture, lambda: (assets, assets.template(template)), previous)

    first = traced([system("At 9:15"), user("High tide?")])
    turns = [user("High tide?"), assistant(THOUGHT["content"]), user("And low?")]
    second = traced([system(system_text), *turns], first)
    if expected is None:
        assert "prefix-break" not in codes(second)
    else:
        finding = only(second, "prefix-break")
        assert (finding.blame, expected in finding.message) == ("client", True)


def test_the_cache_holds_the_answer_only_if_the_model_can_have_written_it():
    one, two = agent(steps=2)
    length = len(ids_of(one))

    def reused(first):
        log = wb.trace_log([first, two], GRANITE)
        assert breaks(log) == {}
        return log.steps[1].reusable_tokens - length

    assert reused(one) == reused(answered(one, two["messages"][2])) > 20
    assert reused({**one, "max_tokens": 1}) == 0
    assert reused(answered(one, assistant("Something that the client threw away."))) == 0


def test_arguments_that_the_template_writes_otherwise_than_the_model_did():
    one, two = agent(steps=2)
    function = first_call(two)["function"]
    function["arguments"] = '{"path":"a/0.txt","lines":5}'
    raw = f'<tool_call>\n{{"name": "read", "arguments": {function["arguments"]}}}\n</tool_call>'
    output = len(wb.tokenize(raw, GRANITE)) + 1
    first = answered(one, two["messages"][2], len(ids_of(one)), 0, output)
    found = wb.trace_log([first, two], GRANITE).steps[1].prefix_break
    assert (found.blame, found.path) == ("template", "messages[2]")


@pytest.mark.parametrize(
    "pieces",
    [
        ['<tool_call>\n{"name": "re', 'ad", "arguments": {"path": "a/0.txt", "lines": 5}}'],
        ['<tool_call>\n{"name":"read","arguments":{"path":"a/0.txt","lines":5}}'],
    ],
    ids=["a word in other tokens", "other spaces"],
)
def test_logprobs_show_what_the_model_really_left_in_the_cache(pieces):
    one, two = agent(steps=2)
    vocabulary = load_assets(GRANITE).vocabulary
    texts = [*pieces, "\n</tool_call><|end_of_text|>"]
    ids = [token for text in texts for token in vocabulary.encode(text)[0]]
    first = answered(one, two["messages"][2], len(ids_of(one)), 0, len(ids))
    listed = [{"token": vocabulary.token_text(token)} for token in ids]
    first["response"]["choices"][0]["logprobs"] = {"content": listed}
    step = wb.trace_log([first, two], GRANITE).steps[1]
    assert step.reusable_tokens == common_prefix(ids_of(one) + ids, ids_of(two))


def test_a_changed_image_breaks_the_prefix_though_the_text_is_the_same():
    template = (
        "{% for m in messages %}{% for p in m.content %}"
        "{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}<|im_end|>{% endfor %}"
    )

    def asking(url):
        return user(
            [{"type": "text", "text": "See."}, {"type": "image_url", "image_url": {"url": url}}]
        )

    run = [
        {"messages": [system(), asking("a.png"), assistant("A ship."), user("Sure?")]},
        {"messages": [system(), asking("b.png"), assistant("A ship."), user("Sure?")]},
    ]
    run[1]["messages"] += [assistant("Yes."), user("Good.")]
    found = wb.trace_log(run, SMOL, template=template).steps[1].prefix_break
    assert (found.blame, found.path) == ("client", "messages[1].content[1].image_url.url")


def test_a_step_that_the_template_refuses_does_not_end_the_log():
    template = "{% if messages | length == 4 %}{{ raise_exception('No') }}{% endif %}" + KEEPER
    log = wb.trace_log(agent(steps=3), SMOL, template=template)
    assert [step.prompt_tokens is None for step in log.steps] == [False, True, False]
    assert log.steps[2].reusable_tokens >= log.steps[0].prompt_tokens
    assert codes(log.steps[1], "error")


def test_a_server_that_reuses_less_or_counts_otherwise():
    run = agent(steps=3)
    lengths = [len(ids_of(body)) for body in run]

    def found(extra, cached):
        lines = [
            answered(body, assistant("No."), length + extra, cached)
            for body, length in zip(run, lengths, strict=True)
        ]
        return codes(wb.trace_log(lines, GRANITE), "warning")

    assert found(0, lengths[0]) == []
    assert found(0, 0) == ["cache-miss"]
    assert found(40, lengths[0]) == ["token-count-mismatch"]


def test_a_conversations_fault_is_told_at_the_step_where_it_appears():
    run = agent(steps=4)
    for body in run[2:]:
        body["messages"][5]["content"] = "Look: <|end_of_text|>"
        body["messages"].insert(6, assistant(None, tool_calls=[call("ping", "{}", "lost")]))
        body["messages"].insert(7, user("Never mind."))
    log = wb.trace_log(run, GRANITE)
    assert [len(step.findings) for step in log.steps] == [0, 0, 2, 0]
    assert only(log, "control-token-in-input").path == "messages[5].content"


def test_compare_prefix_blames_the_client_for_its_own_change():
    one, two = agent(steps=2)
    reordered = {**two, "tools": TOOLS[::-1]}
    finding = only(wb.compare_prefix(reordered, GRANITE, previous=one), "prefix-break")
    assert (finding.blame, finding.path, finding.line) == ("client", "tools[0]", None)
    assert "template" not in finding.message
