"""The mask holds all that the model writes after the generation prompt, and no other turn."""

import itertools
import re

import pytest

import workbench as wb
from tests.support import assistant, call, codes, only, tool, user
from tests.templates.oracle import TOKENS, masked
from tests.templates.test_corpus import without_generation_tags

FIRST = call("asked_tool", {"port": "Brest"}, "a1b2c3d4e")
SECOND = call("asked_tool", {"port": "Cork"}, "e4d3c2b1a")
RESULTS = [
    {"role": "tool", "tool_call_id": made["id"], "content": "At six."} for made in (FIRST, SECOND)
]
HISTORIES = [
    [user("When?")],
    [user("When?"), assistant("At six."), user("Sure?")],
    [user("When?"), assistant("", tool_calls=[FIRST]), RESULTS[0]],
]
ANSWERS = [
    assistant("6 o'clock."),
    assistant(None, tool_calls=[call("tide", {"port": "Vigo"}, "b1b2b3b4b")]),
    assistant("One moment.", tool_calls=[call("tide", {"port": "Vigo"}, "b1b2b3b4b")]),
    assistant("At six.", reasoning_content="Hm."),
]

CALLS = (
    "{% for c in calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]"
    "{{ c.function.arguments | tojson }}[END]{% endfor %}"
)
PLAIN = (
    "{% if role != 'assistant' %}[INST]{{ text }}[/INST]"
    "{% else %}{{ text }}" + CALLS + "{{ eos_token }}{% endif %}"
)
HEADED = "<|turn|>{{ 'model' if role == 'assistant' else 'user' }}\n{{ text }}" + CALLS + "<|end|>"
PROMPTS = {PLAIN: "", HEADED: "{% if add_generation_prompt %}<|turn|>{{ 'model\\n' }}{% endif %}"}
ROLE = "'assistant' if m.role == 'assistant' else 'user'"
OWN_CALLS = "[] + (m.tool_calls or [])"


def collected(name, value):
    """Template code that lists a value for each message."""
    return (
        f"{{% set {name} = namespace(all=[]) %}}{{% for m in messages %}}"
        f"{{% set {name}.all = {name}.all + [{value}] %}}{{% endfor %}}"
    )


# The starts of loops that set role, text and calls from copies of the messages.
COPIES = {
    "dicts": collected("ns", f"{{'role': {ROLE}, 'text': m.content, 'calls': {OWN_CALLS}}}")
    + "{% for t in ns.all %}{% set role, text, calls = t.role, t.text, t.calls %}",
    "tuples": collected("ns", f"({ROLE}, m.content, {OWN_CALLS})")
    + "{% for role, text, calls in ns.all %}",
    "namespaces": collected("ns", f"namespace(role={ROLE}, text=m.content, calls={OWN_CALLS})")
    + "{% for t in ns.all %}{% set role, text, calls = t.role, t.text, t.calls %}",
    "columns": collected("a", ROLE)
    + collected("b", "m.content")
    + collected("c", OWN_CALLS)
    + "{% for role in a.all %}{% set text, calls = b.all[loop.index0], c.all[loop.index0] %}",
}


def render(messages, template, *, prompted=False):
    request = {
        "messages": messages,
        "tools": [tool("tide", port="string")],
        "add_generation_prompt": prompted,
        "chat_template_kwargs": TOKENS,
    }
    return wb.render(request, template)


def answers_after_their_prompts(template):
    """Each training example that begins with its generation prompt, and where that ends."""
    for history, answer in itertools.product(HISTORIES, ANSWERS):
        try:
            asking = render(history, template, prompted=True).text
            example = render([*history, answer], template)
        except wb.WorkbenchError:
            continue
        if example.text.startswith(asking) and example.text[len(asking) :].strip():
            yield example, len(asking)


def first_trained(example, offset):
    starts = [start for start, end in example.assistant_spans if end > offset]
    return starts[0] if starts else len(example.text)


@pytest.mark.slow
def test_a_real_templates_mask_never_starts_after_its_generation_prompt(corpus_file):
    template = wb.Template(without_generation_tags(corpus_file.read_text()))
    for example, prompt_end in answers_after_their_prompts(template):
        assert first_trained(example, prompt_end) <= prompt_end, example.text[prompt_end:]


@pytest.mark.slow
def test_a_real_templates_mask_holds_nothing_of_the_tools_turns(corpus_file):
    template = wb.Template(without_generation_tags(corpus_file.read_text()))
    if not template.capabilities.parallel_calls:
        return
    messages = [user("When?"), assistant("", tool_calls=[FIRST, SECOND]), *RESULTS]
    (turn,) = masked(render(messages, template))
    assert re.search("Brest.*Cork", turn, re.DOTALL)
    assert "At six." not in turn


@pytest.mark.parametrize("turn", PROMPTS, ids=["plain", "headed"])
@pytest.mark.parametrize("copies", COPIES)
def test_a_template_that_copies_the_messages_has_the_whole_answer_masked(copies, turn):
    template = wb.Template(COPIES[copies] + turn + "{% endfor %}" + PROMPTS[turn])
    examples = list(answers_after_their_prompts(template))
    assert len(examples) == len(HISTORIES) * len(ANSWERS)
    for example, prompt_end in examples:
        assert example.assistant_spans[-1] == (prompt_end, len(example.text))


def test_text_written_for_a_copy_belongs_to_its_message():
    prompt = render([user("When?"), ANSWERS[1]], COPIES["dicts"] + PLAIN + "{% endfor %}")
    assert masked(prompt) == ['[TOOL_CALLS]tide[ARGS]{"port": "Vigo"}[END]</s>']
    assert prompt.span_at(prompt.text.index("[TOOL_CALLS]")).message == 1


@pytest.mark.parametrize("content", ["", None])
def test_a_turn_that_is_only_a_call_is_masked_from_its_opening_marker(content):
    # Nothing closes a call here, so no text of the template's follows the arguments.
    template = COPIES["dicts"] + PLAIN.replace("[END]", "") + "{% endfor %}"
    messages = [user("When?"), assistant(content, tool_calls=[call("f", {"a": 1})])] * 2
    assert masked(render(messages, template)) == ['[TOOL_CALLS]f[ARGS]{"a": 1}</s>'] * 2


def test_two_messages_that_a_template_merges_are_one_answer():
    merged = (
        "[INST]{{ messages[0].content }}[/INST]"
        "{% for t in [{'texts': messages[1:] | map(attribute='content') | list}] %}"
        "{{ t.texts | join('\\n\\n') }}{{ eos_token }}{% endfor %}"
    )
    messages = [user("When?"), assistant("At six."), assistant("Or seven.")]
    assert masked(render(messages, merged)) == ["At six.\n\nOr seven.</s>"]


def test_generation_tags_that_start_late_are_a_finding():
    def source(opening):
        return (
            "{% for m in messages %}{% if m.role != 'assistant' %}[INST]{{ m.content }}[/INST]"
            "{% else %}" + opening + "{{ m.content }}{{ (m.tool_calls or []) | tojson }}"
            "{{ eos_token }}{% endgeneration %}{% endif %}{% endfor %}"
        )

    marker = "{% if m.tool_calls %}[TOOL_CALLS]{% endif %}"
    messages = [user("When?"), ANSWERS[1]]
    finding = only(render(messages, source(marker + "{% generation %}")), "mask-mismatch")
    assert finding.message.startswith("'[TOOL_CALLS]' follows the generation prompt")
    assert "mask-mismatch" not in codes(render(messages, source("{% generation %}" + marker)))


def test_flat_tools_and_the_key_reasoning_are_adapted_to():
    template = wb.Template(
        "{% for t in tools or [] %}{{ '// ' + t.name }}{% endfor %}"
        "{% for m in messages %}<{{ m.reasoning }}>{{ m.content }}{% endfor %}"
    )
    assert template.capabilities.tools
    assert template.capabilities.reasoning
    prompt = render([user("When?"), ANSWERS[3]], template)
    assert prompt.text == "// tide<>When?<Hm.>At six."
    assert prompt.span_at(3).path == "tools[0].function.name"
    assert codes(prompt).count("adapted-request") == 2
