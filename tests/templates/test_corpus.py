"""Real templates, against transformers."""

import re

import pytest

import workbench as wb
from tests.support import assistant, call, calls_of, codes, text, tool, user
from tests.templates.oracle import TOKENS, assert_covered, field, masked, transformers_render
from workbench.parsing.formats.detect import completion_of, round_trip_format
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
        try:
            shown = codes(wb.render(finding.request, template, adapt=False))
        except wb.WorkbenchError as error:
            shown = [error.code]
        assert finding.code in shown


ROUND_TRIPS = {
    "deepseek_v3": ["DeepSeek-V3-trl"],
    "deepseek_v31": ["DeepSeek-V3.1"],
    "gemma4": ["Gemma-4", "DiffusionGemma"],
    "glm45": ["GLM-4-MoE", "GLM-4.6-llamacpp", "GLM-4.7-Flash"],
    "harmony": ["gpt-oss", "gpt-oss-trl-training"],
    "hermes": [
        "Bielik-11B-v3.0",
        "Granite-4.0",
        "Granite-4.1",
        "MiMo-VL",
        "Reka-Edge",
        "Hermes-2-Pro-and-3-tool_use",
        "QwQ-32B",
        "Qwen2.5",
        "Qwen3",
        "Qwen3-2025-05",
        "Qwen3-Instruct-2507",
        "Qwen3-VL",
        "Qwen3-trl-training",
    ],
    "kimi_k2": ["Kimi-K2-2025-07", "Kimi-K2.5"],
    "llama3_json": ["Llama-3.1-and-3.3", "Llama-3.2", "Llama-4-axolotl"],
    "minimax_m2": ["MiniMax-M2"],
    "mistral": [
        "Mistral-7B-Instruct-v0.3",
        "Mistral-Nemo",
        "Mistral-Small-3.2-llamacpp",
        "Devstral-Small-2507-unsloth",
        "Ministral-3-Reasoning",
    ],
    "pythonic": ["LFM2.5-230M"],
    "qwen3_coder": [
        "Nemotron-3-Nano",
        "Nemotron-3-Ultra",
        "Qwen3-Coder",
        "Qwen3.5-nothink",
        "Qwen3.5-think",
        "Nemotron-3-Super",
        "Qwen3-Coder-30B-minja",
        "Qwen3.6",
        "Step-3.5-Flash",
    ],
    "seed_oss": ["Seed-OSS"],
}


def test_round_trip(corpus_file):
    template = wb.Template.load(corpus_file)
    program = template.program(tools=True)
    capabilities = template.capabilities
    expected = next(
        (name for name, stems in ROUND_TRIPS.items() if corpus_file.stem in stems), None
    )
    assert getattr(round_trip_format(program), "name", None) == expected
    if expected:
        values = {
            "code": '  x = "é" < 1\n',
            "count": 3,
            "ref": "0042",
            "on": True,
            "stops": ["a", {"b": 1.5}],
        }
        tools = [
            tool(
                "run",
                code="string",
                count="integer",
                ref="string",
                on="boolean",
                stops={"type": "array", "items": {}},
            )
        ]
        wanted = [("run", values), ("run", {"count": 1})][: 1 + capabilities.parallel_calls]
        calls = [call(*made, f"call_{index}") for index, made in enumerate(wanted)]
        output = completion_of(
            program, assistant("", tool_calls=calls, reasoning_content="Hm."), tools
        )
        parse = wb.parse(list(output), expected, tools=tools)
        assert calls_of(parse.message) == wanted
        assert (parse.message.reasoning or "").strip() == ("Hm." if "Hm." in output else "")
        assert not (parse.message.content or "").strip()
