"""Reading requests from what users have: files, curl commands and client libraries' objects."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.support import ROOT, assistant, tool, user
from workbench.core.files import read_json, read_text
from workbench.core.urls import api_base, without_secrets
from workbench.core.write import replacing
from workbench.protocol.next_turn import with_reply
from workbench.protocol.read import as_request, parse_requests
from workbench.protocol.response import Message

MESSAGES = [user("é \u2028 🌊"), assistant("b")]
WHOLE = json.dumps({"messages": MESSAGES}, ensure_ascii=False, indent=1)
FILES = {
    "request": WHOLE,
    "crlf": WHOLE.replace("\n", "\r\n"),
    "message-list": json.dumps(MESSAGES),
    "message-lines": "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in MESSAGES),
    "batch-line": f'{{"body": {WHOLE}}}',
    "curl": f"curl x \\\n -d '{WHOLE}'",
}
BAD_INPUT = {
    "line 2, column 9": '{"messages": [\n{"role" 1}]}',
    "is empty": "",
    "not int": "3",
    "messages: field required": "{}",
    r"messages\[0\]\.role is missing": '[{"content": "a"}]',
    "half of a character": '[{"role": "user", "content": "\\ud83c"}]',
    "top_p: input should be less": '{"messages": [{"role": "user"}], "top_p": 2}',
    "nested past the limit": "[" * 10**5,
}


def first_request(text):
    return as_request(parse_requests(text, "file")[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"])
@pytest.mark.parametrize("form", FILES)
def test_files_as_people_save_them(tmp_path, form, encoding):
    path = tmp_path / "file"
    path.write_bytes(FILES[form].encode(encoding))
    assert first_request(read_text(path)).messages == MESSAGES


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_names_the_place(message):
    with pytest.raises(wb.WorkbenchError, match=message):
        first_request(BAD_INPUT[message])


def test_a_client_librarys_reply_may_be_appended_to_the_chat():
    request = as_request([user("a"), Message(content="b")])
    assert request.messages[1]["content"] == "b"


def test_lists_may_be_arrays_as_pandas_gives_them():
    tools = [tool("f"), tool("g")]
    row = {"messages": np.array(MESSAGES), "tools": np.array(tools), "model_id": "m"}
    request = as_request(row)
    assert request.messages == MESSAGES
    assert request.tools == tools


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("kind", "name"), [(wb.Trace, "trace-v1.json"), (wb.Profile, "profile-v1.json")]
)
def test_stored_files_of_every_version_open_whole(kind, name):
    path = ROOT / "tests/cases" / name
    assert kind.load(path).to_dict() == read_json(path)


def test_a_format_file_of_the_first_version_still_parses():
    parsed = wb.parse("<call>f:{}</call>", ROOT / "tests/cases/format-v1.toml")
    assert parsed.message.tool_calls[0].function.name == "f"


def test_a_file_of_a_later_version_asks_for_an_upgrade():
    with pytest.raises(wb.WorkbenchError, match="Upgrade"):
        wb.Trace.from_saved({"kind": "trace", "schema_version": 99}, "file")


def test_a_reply_that_continues_the_last_message_is_joined_to_it():
    begun = {"messages": [assistant("It is")], "continue_final_message": True, "seed": 1}
    next_request = with_reply(begun, Message(content=" six."))
    assert next_request == {"messages": [assistant("It is six."), user("")], "seed": 1}


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/ ", "/v1/chat/completions"])
def test_a_servers_url_may_be_given_in_any_form(ending):
    assert api_base(f"http://127.0.0.1:8000{ending}") == "http://127.0.0.1:8000/v1"


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://", "http://127.0.0.1:port"])
def test_a_malformed_url_is_refused_with_an_example(url):
    with pytest.raises(wb.WorkbenchError, match="should look like"):
        api_base(url)


def test_a_url_is_shown_without_its_password_and_query():
    assert without_secrets("http://me:word@127.0.0.1:1/v1?key=a") == "http://127.0.0.1:1/v1"
