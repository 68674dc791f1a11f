"""No command writes over one of its inputs, and no two of its outputs are one file."""

import json
import os
import shlex
import subprocess
import sys
from itertools import combinations, product
from pathlib import Path

import pytest

from tests.support import ROOT, user
from workbench.cli import main
from workbench.cli.arguments import build_parser

SOURCE = "{% for turn in messages %}{{ turn.content }}{% endfor %}"

# The flags that take text, and name no file. A new one is listed here, or is an input or output.
SETTINGS = {
    "--attention",
    "--column",
    "--device",
    "--device-map",
    "--dtype",
    "--header",
    "--host",
    "--id-column",
    "--logits-processor-pattern",
    "--media-domain",
    "--media-limit",
    "--mode",
    "--only",
    "--packing",
    "--prices",
    "--protocol",
    "--redact-pattern",
    "--repair",
    "--scheduler",
    "--served-name",
    "--set",
    "--split",
    "--subset",
    "--sweep",
    "--upstream",
    "--url",
}

(SUBCOMMANDS,) = [action for action in build_parser()._actions if action.dest == "command"]
COMMANDS = SUBCOMMANDS.choices


def roles_of(command):
    return {flag.dest: flag.role for flag in COMMANDS[command].get_default("file_flags")}


def flag_pairs():
    """Each command's (input, output) pairs, and its pairs of two outputs."""
    mixed = []
    both_outputs = []
    for command in COMMANDS:
        roles = roles_of(command)
        inputs = [dest for dest, role in roles.items() if role != "output"]
        outputs = [dest for dest, role in roles.items() if role == "output"]
        mixed += [(command, *pair) for pair in product(inputs, outputs)]
        both_outputs += [(command, *pair) for pair in combinations(outputs, 2)]
    return mixed, both_outputs


INPUT_AND_OUTPUT, TWO_OUTPUTS = flag_pairs()


def command_line(command, values):
    """The words that give flags these values, by `dest`. Any other required value is absent.txt."""
    words = [command]
    for action in COMMANDS[command]._actions:
        if action.dest not in values and not action.required:
            continue
        words += action.option_strings[:1]
        if action.nargs == 2:
            words.append("absent.txt")
        words.append(values.get(action.dest, "absent.txt"))
    return words


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("t.jinja").write_text(SOURCE)
    Path("answer.txt").write_text("Six.")
    Path("model/additional_chat_templates").mkdir(parents=True)
    Path("model/tokenizer_config.json").write_text("{}")
    Path("model/chat_template.jinja").write_text(SOURCE)
    Path("model/additional_chat_templates/rag.jinja").write_text(SOURCE)
    return tmp_path


@pytest.fixture
def assert_refused(capsys):
    def check(words, cause="would overwrite an input"):
        if isinstance(words, str):
            words = shlex.split(words)
        before = contents()
        assert main(words) == 2
        assert cause in capsys.readouterr().err
        assert contents() == before

    return check


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_that_takes_text_says_what_it_does_with_files(command):
    for action in COMMANDS[command]._actions:
        if action.nargs == 0 or action.type in (int, float):
            continue
        is_setting = not SETTINGS.isdisjoint(action.option_strings)
        assert is_setting != (action.dest in roles_of(command)), action.dest
        if "write" in action.help.split() or action.help.startswith("save "):
            assert roles_of(command)[action.dest] == "output"


@pytest.mark.parametrize(("command", "source", "target"), INPUT_AND_OUTPUT)
def test_no_output_flag_may_name_the_file_of_an_input_flag(assert_refused, command, source, target):
    Path("mine.py").write_text("class Parser: ...")
    value = "mine.py:Parser" if source == "parser" else "mine.py"
    assert_refused(command_line(command, {source: value, target: "mine.py"}))


@pytest.mark.parametrize(("command", "first", "second"), TWO_OUTPUTS)
@pytest.mark.parametrize("name", ["new.csv", "answer.txt"])
def test_two_outputs_are_not_one_file(assert_refused, command, first, second, name):
    Path("link").symlink_to(name)
    assert_refused(command_line(command, {first: name, second: "link"}), "would both write")


@pytest.mark.parametrize("other", ["./t.jinja", "model/../t.jinja", "~/t.jinja", "soft", "hard"])
def test_another_name_for_the_file_is_recognised(assert_refused, other):
    Path("soft").symlink_to("t.jinja")
    Path("hard").hardlink_to("t.jinja")
    assert_refused(["lint", "t.jinja", "--html", other])
    assert_refused(["lint", other, "--html", "t.jinja"])


@pytest.mark.parametrize(
    "line",
    [
        "lint model --html model/chat_template.jinja",
        "lint ~/model --html model/tokenizer_config.json",
        "lint model --html model/additional_chat_templates/rag.jinja",
        "lint model/tokenizer_config.json --html model/chat_template.jinja",
        "parse answer.txt --parser transformers:model --html model/tokenizer_config.json",
    ],
)
def test_the_files_of_a_folder_are_inputs(assert_refused, line):
    assert_refused(line)


def test_the_cached_files_of_a_hub_model_are_inputs(assert_refused, folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder))
    snapshot = Path("models--owner--name/snapshots/abc")
    snapshot.mkdir(parents=True)
    (snapshot / "chat_template.jinja").symlink_to(folder / "t.jinja")
    assert_refused("lint owner/name --html t.jinja")


def test_the_module_of_a_parser_is_an_input(assert_refused, folder, monkeypatch):
    Path("tide_parser.py").write_text("class Parser: ...")
    monkeypatch.syspath_prepend(folder)
    assert_refused("parse answer.txt --parser tide_parser:Parser --export-test tide_parser.py")


def test_the_model_that_a_request_names_is_an_input(assert_refused):
    Path("request.json").write_text(json.dumps({"model": "model", "messages": [user("Hi")]}))
    assert_refused("trace request.json --save model/tokenizer_config.json")


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "a b.png"}},
        {"type": "image_url", "image_url": {"url": "file://HOME/data/a%20b.png"}},
        {"type": "image", "path": "~/data/a b.png"},
        {"type": "video", "video": ["other.png", "../data/a b.png"]},
    ],
)
@pytest.mark.parametrize("command", ["trace", "render", "profile"])
def test_the_media_that_a_request_names_are_inputs(assert_refused, folder, command, part):
    Path("data").mkdir()
    Path("data/a b.png").write_bytes(b"pixels")
    request = json.dumps([user([part])]).replace("HOME", str(folder))
    Path("data/request.json").write_text(request)
    assert_refused(f"{command} data/request.json --model model --html 'data/a b.png'")


def test_a_file_on_standard_input_is_an_input(assert_refused, monkeypatch):
    with Path("answer.txt").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert_refused("parse - --html answer.txt")


@pytest.mark.parametrize("name", ["model", "absent/page.html", "loop", "x" * 300, "~nobody-here/a"])
def test_an_output_that_cannot_be_written_fails_before_the_work(capsys, name):
    Path("loop").symlink_to("loop")
    assert main(["lint", "absent.jinja", "--html", name]) == 2
    assert capsys.readouterr().err.startswith("workbench: Cannot write")


@pytest.mark.parametrize("name", ["page.html", "model/page.html"])
def test_a_result_may_be_written_into_a_models_folder_and_written_again(name):
    for _ in range(2):
        assert main(["lint", "model", "--html", name]) == 0
    assert Path(name).read_text("utf-8").startswith("<!doctype html>")


def test_a_saved_trace_in_a_models_folder_may_be_replaced():
    Path("model/run.json").write_bytes((ROOT / "tests/cases/trace-v1.json").read_bytes())
    assert main(["lint", "model", "--html", "model/run.json"]) == 0


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdout")
def test_the_page_may_go_to_standard_output():
    command = [sys.executable, "-m", "workbench", "parse", "-", "--html", "/dev/stdout"]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, input=b"Six.", capture_output=True, env=variables)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(b"<!doctype html>")
