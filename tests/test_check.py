"""`workbench check`, on templates, a model and a scripted server."""

import json
import shlex
import shutil
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import pytest

from tests.servers import QuietHandler, http_server
from tests.support import ROOT, SMOL, tool, user
from workbench.checking.dates import with_dates_of
from workbench.checking.snapshot import Snapshot
from workbench.cli import main
from workbench.templates.engine import functions

TEMPLATE = """Today is {{ strftime_now('%d %b %Y') }}.
{% for message in messages %}
<{{ message.role }}>{{ message.content }}</end>
{% endfor %}"""
CASES = [
    {"messages": [user("When is high tide?")]},
    {"name": "with tools", "messages": [user("Brest, 1 May 2020")], "tools": [tool("tide")]},
]
LOCAL = "--template t.jinja"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.jinja").write_text(TEMPLATE)
    write_cases(CASES)


def write_cases(cases):
    Path("cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))


@pytest.fixture
def check(capsys):
    """A function that runs the command, and gives its exit code and all that it printed."""

    def run(flags, cases="cases.jsonl", snapshot="snapshot.json"):
        code = main(["check", cases, "--snapshot", snapshot, *shlex.split(flags)])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run


def test_it_passes_twice_and_fails_after_one_character(check):
    assert check(f"{LOCAL} --update")[0] == 0
    written = Path("snapshot.json").read_bytes()
    assert [check(LOCAL)[0], check(LOCAL)[0]] == [0, 0]

    Path("t.jinja").write_text(TEMPLATE.replace("</end>", "</end> "))
    code, printed = check(LOCAL)
    assert code == 1
    assert "@ prompt, line 2, column 31: ' ' is new (template line 3)" in printed
    assert (
        '- "<user>When is high tide?</end>\\n"\n+ "<user>When is high tide?</end> \\n"' in printed
    )
    assert Path("snapshot.json").read_bytes() == written
    assert [check(f"{LOCAL} --update")[0], check(LOCAL)[0]] == [0, 0]


def test_another_day_changes_nothing_but_another_form_of_date_does(check, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2031, 7, 4)

    check(f"{LOCAL} --update")
    monkeypatch.setattr(functions, "datetime", Later)
    assert check(LOCAL)[0] == 0
    Path("t.jinja").write_text(TEMPLATE.replace("%b", "%B"))
    assert check(LOCAL)[0] == 1


def test_a_comment_in_the_template_changes_nothing(check):
    check(f"{LOCAL} --update")
    Path("t.jinja").write_text("{# Ours. #}\n" + TEMPLATE)
    assert check(LOCAL)[0] == 0


def test_only_strict_fails_on_findings_that_the_snapshot_has(check):
    check(f"{LOCAL} --update")
    code, printed = check(f"{LOCAL} --strict")
    assert code == 1
    assert "In 'with tools'" in printed


def test_a_case_that_the_template_now_refuses_is_a_change(check):
    check(f"{LOCAL} --update")
    Path("t.jinja").write_text("{% if tools %}{{ raise_exception('No.') }}{% endif %}" + TEMPLATE)
    code, printed = check(f"{LOCAL} --json")
    first, second = json.loads(printed)["cases"]
    assert (code, first["status"], second["status"]) == (1, "same", "changed")
    assert any(line.startswith("+ error template-limit") for line in second["diff"])


def test_new_and_removed_cases_fail_and_leave_the_others_alone(check):
    check(f"{LOCAL} --update")
    write_cases([{"messages": [user("Hi")]}, {"messages": [user("Hi")]}, CASES[1]])
    code, printed = check(f"{LOCAL} --json")
    assert code == 1
    assert {case["name"]: case["status"] for case in json.loads(printed)["cases"]} == {
        "Hi": "new",
        "Hi (2)": "new",
        "with tools": "same",
        "When is high tide?": "removed",
    }


def test_a_folder_of_cases_may_hold_its_snapshot_but_not_lose_a_case_to_it(check):
    Path("cases").mkdir()
    Path("cases/tide.json").write_text(json.dumps(CASES[0]))
    for flags in (f"{LOCAL} --update", LOCAL):
        assert check(flags, "cases", "cases/snapshot.json")[0] == 0
    assert [case.name for case in Snapshot.load("cases/snapshot.json").cases] == ["tide"]
    assert check(f"{LOCAL} --update", "cases", "cases/tide.json")[0] == 2


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (None, LOCAL, "Write it with --update"),
        ('{"mine": 1}', f"{LOCAL} --update", "is no snapshot"),
        ('{"schema_version": 9, "kind": "snapshot"}', f"{LOCAL} --update", "Upgrade"),
        ('{"schema_version": 1, "kind": "snapshot"\n<<<<<<<', LOCAL, "--update writes it anew"),
        (None, "", "Give --model, --template or --url"),
        (None, f"{LOCAL} --update --timeout 3", "are for a server"),
    ],
)
def test_unusable_input_is_named_and_nothing_is_written(check, content, flags, words):
    snapshot = Path("snapshot.json")
    if content is not None:
        snapshot.write_text(content)
    code, printed = check(flags)
    assert (code, words in printed) == (2, True), printed
    assert (snapshot.read_text() if snapshot.exists() else None) == content


def test_a_bad_case_is_named(check):
    write_cases([CASES[0], {"messages": []}])
    assert "cases.jsonl, case 2" in check(f"{LOCAL} --update")[1]


def test_a_snapshot_of_version_1_still_passes_against_its_template(check):
    shutil.copy(ROOT / "tests/cases/snapshot-v1.json", "snapshot.json")
    assert check(LOCAL)[0] == 0
    assert Snapshot.load("snapshot.json").cases[0].token_ids[:2] == [7886, 314]


@pytest.mark.model
def test_a_model_has_ids_which_are_checked_too(check, tokenizer):
    flags = f"--model {SMOL} {LOCAL}"
    check(f"{flags} --update")
    case = Snapshot.load("snapshot.json").cases[0]
    assert case.token_ids == tokenizer.encode(case.text, add_special_tokens=False)
    assert check(flags)[0] == 0
    text = Path("snapshot.json").read_text()
    Path("snapshot.json").write_text(text.replace(f'"{case.token_ids[0]} ', '"7 ', 1))
    code, printed = check(flags)
    assert code == 1
    assert f"@ ids, token 0\n- 7\n+ {case.token_ids[0]}" in printed


@dataclass
class Deployment:
    """A stand-in for llama.cpp, whose ids are bytes."""

    date: str = "9 May 2025"
    ending: str = "</end>"
    first_ids: tuple = ()
    dropped_tokens: int = 0
    """By a gateway, from chat requests only."""
    is_opaque: bool = False

    def answer(self, route, body):
        if route == "/v1/chat/completions":
            tokens = len(self.first_ids) + len(self.prompt(body).encode()) - self.dropped_tokens
            return {"usage": {"prompt_tokens": tokens}}
        if self.is_opaque:
            return {}
        if route == "/apply-template":
            return {"prompt": self.prompt(body)}
        if route == "/tokenize":
            return {"tokens": [*self.first_ids, *body["content"].encode()]}
        return {"data": [{"id": "m", "owned_by": "llamacpp"}], "default_generation_settings": {}}

    def prompt(self, body):
        turns = [message["content"] + self.ending for message in body["messages"]]
        return "\n".join([f"Today is {self.date}. Be brief.", *turns])


def serving(answer):
    class Handler(QuietHandler):
        def do_GET(self):
            self.reply(200, json.dumps(answer(self.path, None)).encode())

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.reply(200, json.dumps(answer(self.path, body)).encode())

    return http_server(Handler)


@pytest.mark.slow
def test_a_servers_date_may_change_and_nothing_else(check):
    deployment = Deployment()
    with serving(deployment.answer) as url:
        flags = f"--url {url}/v1"
        check(f"{flags} --update")
        written = Path("snapshot.json").read_bytes()
        deployment.date = "30 September 2026"
        assert [check(flags)[0], check(f"{flags} --update")[0]] == [0, 0]
        assert Path("snapshot.json").read_bytes() == written

        deployment.first_ids = (1,)
        code, printed = check(flags)
        assert (code, "@ ids, token 0\n+ 1" in printed) == (1, True)
        deployment.first_ids = ()
        deployment.ending = "</End>"
        code, printed = check(flags)
        assert (code, "'e' became 'E'" in printed, "September" in printed) == (1, True, False)
        deployment.ending = "</end>"
        write_cases([CASES[0], CASES[1] | {"messages": [user("Brest, 2 May 2020")]}])
        assert check(flags)[0] == 1
    assert check(flags)[0] == 2


@pytest.mark.slow
def test_a_server_that_tells_no_prompt_is_checked_by_its_count_and_says_so(check):
    usage = {"prompt_tokens": 9}
    with serving(lambda route, body: {"usage": usage} if "chat" in route else {}) as url:
        flags = f"--url {url}/v1"
        check(f"{flags} --update")
        code, printed = check(flags)
        assert (code, "only their number is checked" in printed) == (0, True)
        usage["prompt_tokens"] = 10
        assert check(flags)[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize("source", ["server", "model"])
@pytest.mark.parametrize("is_opaque", [False, True])
def test_ids_are_compared_with_what_a_chat_request_counts(check, source, is_opaque):
    deployment = Deployment()
    with serving(deployment.answer) as url:
        flags = f"--url {url}/v1"
        check(f"{flags} --update")
        replace(Snapshot.load("snapshot.json"), source=source).save("snapshot.json")
        assert check(f"{flags} --strict")[0] == 0
        deployment.is_opaque = is_opaque
        assert check(flags)[0] == 0
        deployment.dropped_tokens = 20
        code, printed = check(flags)
    assert (code, "count of prompt tokens\n- 55\n+ 35" in printed) == (1, True)
    assert ("a gateway changes" in " ".join(printed.split())) != is_opaque
    assert ("--update" in printed) == (source == "server" and not is_opaque)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d %b %Y",
        "%B %d, %Y",
        "%A, %B %d, %Y",
        "%Y年%m月%d日",
        "%c",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_dates_are_known_in_the_forms_that_templates_write(form):
    old, new = (day.strftime(f"It is {form}.") for day in (datetime(2025, 5, 9), datetime.now()))
    assert with_dates_of(old, new, fixed_text="").text == old
    assert with_dates_of(old, new, fixed_text=new).text == new


def test_the_day_on_which_the_clock_shows_a_cases_own_date_is_like_any_other():
    case = "Is it open on Monday?"
    old = f"Today is Friday. {case}"
    assert with_dates_of(old, f"Today is Monday. {case}", case).text == old


def test_strict_lint_fails_on_a_warning():
    source = (ROOT / "workbench/examples/wrong_mask.jinja").read_text()
    Path("warned.jinja").write_text(source)
    assert [main(["lint", "warned.jinja"]), main(["lint", "warned.jinja", "--strict"])] == [0, 1]
