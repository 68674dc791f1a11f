import json

import pytest

import workbench as wb
from tests.support import ROOT, cases, user
from workbench.core.files import read_text
from workbench.core.write import replacing
from workbench.protocol.read import as_request, parse_requests, read_request

MESSAGES = [user("é \u2028 🌊"), {"role": "assistant", "content": "b"}]
WHOLE = json.dumps({"messages": MESSAGES}, ensure_ascii=False, indent=1)
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in MESSAGES)
LLAMA_STACK = {case["id"]: case for case in cases("llama_stack.jsonl")}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"])
@pytest.mark.parametrize(
    "text",
    [
        WHOLE,
        WHOLE.replace("\n", "\r\n"),
        json.dumps(MESSAGES),
        LINES,
        f'{{"body": {WHOLE}}}',
        f"curl x \\\n -d '{WHOLE}'",
    ],
    ids=range(6),
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert as_request(parse_requests(read_text(tmp_path / "file"), "file")[0]).messages == MESSAGES


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"messages": [\n{"role" 1}]}', "line 2, column 9"), ("", "is empty"), ("3", "not int"), ("{}", "messages: field required"),
     ('[{"content": "a"}]', r"messages\[0\]\.role is missing"), ('[{"role": "user", "content": "\\ud83c"}]', "half of a character"),
     ('{"messages": [{"role": "user"}], "top_p": 2}', "top_p: input should be less"), ("[" * 10**5, "nested past the limit")],
    ids=range(8),
)  # fmt: skip
def test_bad_input_names_the_place(text, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        as_request(parse_requests(text, "file")[0])


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_stored_files_of_every_version_open_whole():
    for kind, name in ((wb.Trace, "trace-v1.json"), (wb.Profile, "profile-v1.json")):
        assert kind.load(ROOT / "tests/cases" / name).to_dict() == json.loads(
            read_text(ROOT / "tests/cases" / name)
        )
    assert (
        wb.parse("<call>f:{}</call>", ROOT / "tests/cases/format-v1.toml")
        .message.tool_calls[0]
        .function.name
        == "f"
    )
    with pytest.raises(wb.WorkbenchError, match="Upgrade"):
        wb.Trace.from_saved({"kind": "trace", "schema_version": 99}, "file")


@pytest.mark.parametrize("name", ["context-greedy", "image-data-url"])
def test_llama_stack_requests_convert_as_llama_stack_does(name):
    _, conversion = read_request(LLAMA_STACK[name]["request"])
    assert conversion.converted == LLAMA_STACK[name]["llama_stack_0_2_gives"]
    assert [finding.code for finding in conversion.findings] == ["converted-request"]


@pytest.mark.parametrize(
    ("name", "differs", "kept"),
    [
        ("tools-auto-top-p", {"tools"}, '"days": {"type": "integer", "default": 1}'),
        (
            "required-tool-history-top-k",
            {"tools", "tool_choice", "messages"},
            '"tool_call_id": "call_1"',
        ),
        (
            "named-tool-choice",
            {"tools", "tool_choice"},
            '"tool_choice": {"type": "function", "function": {"name": "get_weather"}}',
        ),
        (
            "image-json-schema-logprobs",
            {"logprobs", "top_logprobs"},
            '"logprobs": true, "top_logprobs": 3',
        ),
        ("grammar", {"guided_grammar", "logprobs", "top_logprobs"}, '"guided_grammar": "root ::= '),
        ("context-with-list-content", None, "Hi\\n\\nctx"),
        ("null-sampling-params", None, '"temperature": 0.0'),
    ],
)
def test_what_llama_stack_loses_is_kept_and_reported(name, differs, kept):
    _, conversion = read_request(LLAMA_STACK[name]["request"])
    ours, theirs = conversion.converted, LLAMA_STACK[name]["llama_stack_0_2_gives"]
    assert (
        "raises" in theirs
        or {key for key in ours | theirs if ours.get(key) != theirs.get(key)} == differs
    )
    assert kept in json.dumps(ours)
    assert {finding.code for finding in conversion.findings[1:]} == {"llama-stack-difference"}


def test_llama_stacks_built_in_tools_are_refused():
    with pytest.raises(wb.WorkbenchError, match="built-in tool brave_search"):
        as_request(LLAMA_STACK["builtin-tool"]["request"])


def test_a_reply_that_continues_the_last_message_is_joined_to_it():
    from workbench.protocol.next_turn import with_reply
    from workbench.protocol.response import Message

    begun = {
        "messages": [{"role": "assistant", "content": "It is"}],
        "continue_final_message": True,
        "seed": 1,
    }
    assert with_reply(begun, Message(content=" six.")) == {
        "messages": [
            {"role": "assistant", "content": "It is six."},
            {"role": "user", "content": ""},
        ],
        "seed": 1,
    }
