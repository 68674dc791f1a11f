"""Real templates, against transformers."""

import re

import pytest

import workbench as wb
from tests.support import assistant, call, codes, text, tool, user
from tests.templates.oracle import TOKENS, assert_covered, field, masked, transformers_render
from workbench.templates.masks import frame_of

pytestmark = pytest.mark.slow

TOOLS = [tool("tide", port="string", days="integer")]
RESULT = {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "TOOL_ONE"}
CHATS = {
    "plain": [user("USER_ONE é🌊"), assistant("SAID_ONE"), user("USER_TWO"), assistant("SAID_TWO")],
    "system": [
        {"role": "system", "content": "SYSTEM_ONE"},
        user("USER_ONE"),
        assistant("SAID_ONE"),
    ],
    "object": [
        user("USER_ONE"),
        assistant("", tool_calls=[call("tide", {"port": "SAID_PORT", "days": 2})]),
        RESULT,
        assistant("SAID_TWO"),
    ],
    "openai": [
        user("USER_ONE"),
        assistant(None, tool_calls=[call("tide", '{"port": "SAID_PORT"}')]),
        RESULT,
    ],
    "reasoning": [user("USER_ONE"), assistant("SAID_ONE", reasoning_content="SAID_THOUGHT")],
    "parts": [user([text("USER_ONE"), text("USER_TWO")]), assistant([text("SAID_ONE")])],
}


def requests():
    for name, messages in CHATS.items():
        for prompted in (False, True):
            tools = TOOLS if name in ("object", "openai") else None
            yield {
                "messages": messages,
                "tools": tools,
                "add_generation_prompt": prompted,
                "chat_template_kwargs": TOKENS,
            }


def rendered(template, **options):
    for request in requests():
        try:
            yield request, wb.render(request, template, **options)
        except wb.WorkbenchError:
            yield request, None


def without_generation_tags(source):
    source = re.sub(r"(\{%-?)\s*generation\s*(-?%\})", r"\1 if true \2", source)
    return re.sub(r"(\{%-?)\s*endgeneration\s*(-?%\})", r"\1 endif \2", source)


def test_same_bytes_as_transformers_and_every_word_has_its_path(corpus_file):
    template = wb.Template.load(corpus_file)
    for request, prompt in rendered(template, adapt=False):
        options = {key: request[key] for key in ("messages", "tools", "add_generation_prompt")}
        assert (prompt and prompt.text) == transformers_render(
            corpus_file.read_bytes().decode(), **options
        )
        if prompt:
            assert_covered(prompt)
            for word in re.finditer(r"(USER|SAID|SYSTEM|TOOL)_(ONE|TWO|PORT|THOUGHT)", prompt.text):
                value = field(request, prompt.span_at(word.start()).path)
                assert isinstance(value, str)
                assert word[0] in value


def test_inferred_masks_hold_the_assistants_text_and_no_other(corpus_file):
    source = without_generation_tags(corpus_file.read_text())
    for request, prompt in rendered(wb.Template(source)):
        if prompt:
            inside = "\0".join(masked(prompt))
            assert re.findall(r"SAID_[A-Z]+", inside) == re.findall(r"SAID_[A-Z]+", prompt.text)
            assert not re.search(r"(USER|SYSTEM|TOOL)_(ONE|TWO)", inside)
            if source != corpus_file.read_text():
                header = frame_of(wb.Template(source).program(tools=False)).header
                exact = masked(wb.render(request, wb.Template.load(corpus_file)))
                expected = [turn.removeprefix(header).strip() for turn in exact if turn.strip()]
                assert [turn.strip() for turn in masked(prompt)] == expected


@pytest.mark.parametrize(
    ("name", "stop"),
    [
        ("Qwen3", "<|im_end|>"),
        ("Llama-3.2", "<|eot_id|>"),
        ("Gemma-3", "<end_of_turn>"),
        ("Mistral-Nemo", "</s>"),
        ("MiniMax-M2", "[e~["),
        ("DeepSeek-V3.1", "<｜end▁of▁sentence｜>"),
        ("Phi-3", "<|end|>"),
        ("Zephyr-7B-beta", "</s>"),
        ("Nemotron-Nano-v2", "<SPECIAL_12>"),
    ],
)
def test_masks_end_with_the_stop_token_and_skip_the_header(corpus, name, stop):
    request = {
        "messages": CHATS["plain"],
        "add_generation_prompt": False,
        "chat_template_kwargs": TOKENS,
    }
    first, last = masked(wb.render(request, wb.Template.load(corpus / f"{name}.jinja")))
    assert first.startswith("SAID_ONE")
    assert first.endswith(stop)
    assert last.endswith(stop)


def test_a_following_role_marker_counts_when_it_is_a_stop_token(corpus):
    template = wb.Template.load(corpus / "GLM-4-MoE.jinja").with_tokens(
        {}, ["<|user|>", "<|observation|>"]
    )
    assert masked(wb.render(CHATS["plain"], template))[0].endswith("SAID_ONE<|user|>")
    assert masked(wb.render(CHATS["openai"], template))[0].endswith("</tool_call><|observation|>")


def test_an_ordinary_openai_request_renders_wherever_the_template_has_calls(corpus_file):
    template = wb.Template.load(corpus_file)
    calls = [
        call("tide", '{"port": "Brest"}', "call_1"),
        call("tide", '{"port": "Cork"}', "call_2"),
    ]
    results = [
        {"role": "tool", "tool_call_id": made["id"], "content": [text("At six.")]} for made in calls
    ]
    messages = [{"role": "developer", "content": "Be brief."}, user([text("When?")])]
    capabilities = template.capabilities
    expected_words = ["Be brief.", "When?"]
    if capabilities.tool_calls:
        messages += [assistant(None, tool_calls=calls), *results]
        expected_words += ["Brest", "Cork"]
    tools = None
    if capabilities.tools:
        tools = [*TOOLS, {"type": "function", "function": {"name": "ping"}}]
    if corpus_file.stem in ("Mistral-7B-Instruct-v0.3", "Mistral-Nemo"):
        # They write the system text only in a final user turn.
        messages += [assistant("At six."), user("Thanks.")]
    if capabilities.content["user"]:
        prompt = wb.render(
            {"messages": messages, "tools": tools, "chat_template_kwargs": TOKENS}, template
        )
        assert codes(prompt, "error") == []
        for word in expected_words:
            assert word in prompt.text
    else:
        assert codes(wb.lint(template), "error") == ["render-error"]


def test_each_lint_finding_has_a_line_and_a_request_that_shows_it(corpus_file):
    template = wb.Template.load(corpus_file)
    for finding in wb.lint(template):
        assert finding.line
        if finding.code == "unreadable-call":
            continue  # It shows only when the prompt is read back: see tests/parsing.
        if finding.code.startswith("engine-"):
            continue  # It shows only in another engine: see test_minijinja.py.
        try:
            shown = codes(wb.render(finding.request, template, adapt=False))
        except wb.WorkbenchError as error:
            shown = [error.code]
        assert finding.code in shown
