"""The released commands, each really run with each of its flags. `ui` is in test_routes.py."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from tests.released import samples, surface
from tests.released.samples import ANSWER, CASES, CHAT, QUESTION, QUESTION_PROMPT, REQUEST
from tests.servers import Script, scripted_server
from tests.support import ROOT, text, user
from workbench.cli import main

COMMANDS = ["trace", "render", "tokens", "lint", "diff", "parse", "profile", "audit", "ui"]
WARPER = {"qualname": "transformers.TemperatureLogitsWarper", "args": [0.5]}
CURL = f"curl http://127.0.0.1/v1/chat/completions -d '{json.dumps({'messages': QUESTION})}'"

FILES = {
    "plain.jinja": samples.TEMPLATE,
    "shouting.jinja": samples.SHOUTING,
    "toolless.jinja": "{% for turn in messages %}{{ turn.content }}{% endfor %}",
    "failing.jinja": "{{ 1 / 0 }}",
    "answer.txt": ANSWER,
    "unopened.txt": "Hm.</think>Six.",
    "stream.txt": samples.event_stream({"content": "Six."}),
    "words.txt": "Tide?",
    "curl.txt": CURL,
    "careless.py": "from tests.released.samples import Careless",
    "two.jsonl": '{"messages": [{"role": "user", "content": "One"}]}\n'
    '{"messages": [{"role": "user", "content": "Two"}]}\n',
}
JSON_FILES = {
    "request.json": REQUEST,
    "short.json": {"messages": QUESTION, "max_tokens": 3},
    "warped.json": {"messages": QUESTION, "max_tokens": 3, "logits_processors": [WARPER]},
    "chat.json": CHAT,
    "example.json": samples.EXAMPLE,
    "parts.json": [user([text("Tide?")])],
    "typed.json": [user("<|end|>")],
    "chunks.json": ["Hm.</th", "ink>Six."],
    "ids.json": [0, 1],
    "labels.json": [1] * 13,
    "wind.json": [samples.tool("wind")],
    "dataset.json": samples.DATASET,
    "warning.json": [{"prompt": "Why?", "response": "Because."}],
    "outputs.json": [{"output": "Hm.</think>Six."}],
}


class Shell:
    """Runs command lines in this process, through the console entry point."""

    def __init__(self, capture):
        self.capture = capture

    def run(self, line, code=0):
        """Return the standard output of a command, which must exit with `code`."""
        self.capture.readouterr()
        try:
            result = main(shlex.split(line))
        except SystemExit as stop:
            result = stop.code
        output = self.capture.readouterr()
        assert result == code, output.err or output.out
        return output.out

    def json(self, line, code=0):
        return json.loads(self.run(f"{line} --json", code))


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content, "utf-8")
    for name, data in JSON_FILES.items():
        Path(name).write_text(json.dumps(data), "utf-8")
    return Shell(capsys)


def codes_in(data):
    return [finding["code"] for finding in data["findings"]]


def page():
    return Path("page.html").read_text("utf-8")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_each_flag(shell, command):
    usage = shell.run(f"{command} --help")
    flags = re.findall(r"(?<![\w-])--[a-z][a-z-]+[a-z](?![\w-])", usage)
    surface.assert_kept("flags", command, set(flags) - {"--help"})


def test_the_module_runs_and_reads_standard_input():
    def run(*arguments, given=None):
        command = [sys.executable, "-m", "workbench", *arguments]
        return subprocess.run(command, input=given, capture_output=True, text=True, cwd=ROOT)

    assert run("--version").stdout.startswith("chat-workbench ")
    cut = ANSWER[:-20]
    finished = run("parse", "-", "--format", "hermes", "--json", given=cut)
    assert finished.returncode == 1
    assert codes_in(json.loads(finished.stdout)) == ["truncated-call"]


@pytest.mark.parametrize(
    "line",
    [
        "",
        "render missing.json --template plain.jinja",
        "render request.json",
        "render two.jsonl --template plain.jinja --row 3",
        "lint missing.jinja",
        "parse answer.txt --format missing",
        "profile request.json",
        "tokens request.json",
        "audit dataset.json",
    ],
)
def test_unusable_input_exits_with_2(shell, line):
    assert shell.run(line, code=2) == ""


def test_render(shell):
    data = shell.json("render request.json --template plain.jinja --html page.html")
    surface.assert_keys_kept("workbench render", data)
    assert data["text"].endswith(QUESTION_PROMPT)
    assert "Tide?" in page()
    assert "messages[0].content" in shell.run("render chat.json --template plain.jinja --spans")
    assert shell.json("render curl.txt --template plain.jinja")["text"] == QUESTION_PROMPT
    assert "One" in shell.json("render two.jsonl --template plain.jinja")["text"]
    assert "Two" in shell.json("render two.jsonl --template plain.jinja --row 2")["text"]
    raw = shell.json("render parts.json --template plain.jinja --no-adapt", code=1)
    assert "python-repr" in codes_in(raw)
    failed = shell.json("render chat.json --template failing.jinja", code=1)
    surface.assert_keys_kept("workbench render, failing", failed)


def test_lint(shell):
    data = shell.json("lint plain.jinja toolless.jinja")
    surface.assert_keys_kept("workbench lint", data)
    assert data["capabilities"]["plain.jinja"]["tools"]
    assert "dropped-tools" in shell.run("lint toolless.jinja --html page.html")
    assert "dropped-tools" in page()
    assert "render-error" in shell.run("lint failing.jinja", code=1)


def test_diff(shell):
    data = shell.json("diff two.jsonl plain.jinja shouting.jinja --row 2 --html page.html")
    surface.assert_keys_kept("workbench diff", data)
    assert "TWO" in data["right"]["pieces"]
    assert "TWO" in page()
    raw = shell.json("diff parts.json plain.jinja plain.jinja --no-adapt")
    assert "{'type': 'text'" in raw["left"]["text"]


def test_parse(shell):
    data = shell.json("parse answer.txt --format hermes --html page.html")
    surface.assert_keys_kept("workbench parse", data)
    assert data["message"]["content"] == "One moment."
    assert "Brest" in page()
    assert "Brest" in shell.run("parse answer.txt")
    assert shell.json("parse stream.txt")["message"]["content"] == "Six."
    assert shell.json("parse chunks.json --format hermes --thinking")["steps"][0]["held"] == "</th"
    assert shell.json("parse unopened.txt --format hermes --no-thinking")["thinking"] is False
    unknown = shell.json("parse answer.txt --format hermes --tools wind.json", code=1)
    assert codes_in(unknown) == ["unknown-tool"]
    assert codes_in(shell.json("parse answer.txt --format hermes --tools request.json")) == []


def test_parse_puts_a_parser_on_trial(shell):
    assert shell.json("parse answer.txt --format hermes --check")["counterexamples"] == []
    compared = shell.json("parse answer.txt --parser careless.py:Careless", code=1)
    surface.assert_keys_kept("workbench parse --parser", compared)
    checked = shell.json(
        "parse answer.txt --parser careless.py:Careless --check --export-test found.py", code=1
    )
    surface.assert_keys_kept("workbench parse --check", checked)
    with pytest.raises(AssertionError):
        runpy.run_path("found.py")["test_chunking_1"]()


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for Python is a shell script")
def test_parse_starts_the_python_that_is_named(shell):
    Path("python").write_text("#!/bin/sh\ntouch started\n")
    Path("python").chmod(0o755)
    shell.run(f"parse answer.txt --parser vllm --python {Path('python').resolve()}", code=2)
    assert Path("started").exists()


def test_profile_of_a_server_and_of_saved_files(shell):
    script = Script(samples.SERVED_DELTAS, usage=samples.USAGE)
    with scripted_server(script) as url:
        shell.run(f"profile two.jsonl --row 1 --url {url}")
        assert len(script.requests) == 1 + 3
        data = shell.json(f"profile two.jsonl --row 2 --url {url} --model mine --concurrency 2")
    surface.assert_keys_kept("workbench profile --url", data)
    assert len(script.requests) == 4 + 1 + 6
    sent = json.loads(script.requests[-1][1])
    assert sent["messages"] == [user("Two")]
    assert sent["model"] == "mine"
    saved = shlex.quote(str(CASES / "profile-v1.json"))
    compared = shell.json(f"profile --compare {saved} {saved}")
    surface.assert_keys_kept("workbench profile --compare", compared)


@pytest.mark.model
def test_commands_that_take_a_tokenizer(shell, model):
    rendered = shell.json(f"render curl.txt --model {model} --trust-remote-code")
    assert rendered["text"] == QUESTION_PROMPT
    by_token = shell.json(f"diff chat.json plain.jinja shouting.jinja --model {model}")
    assert by_token["left"]["ids"] != by_token["right"]["ids"]
    assert shell.json(f"diff words.txt {model} {model} --text --trust-remote-code")["same_text"]
    assert shell.json(f"parse ids.json --tokenizer {model} --trust-remote-code")["text"] == '!"'
    assert shell.json(f"parse ids.json --model {model}")["text"] == '!"'


@pytest.mark.model
def test_tokens(shell, model):
    data = shell.json(f"tokens example.json --model {model} --html page.html --trust-remote-code")
    surface.assert_keys_kept("workbench tokens", data)
    assert data["ids"] == samples.text_tokenizer().encode(data["text"])
    assert model in page()
    assert len(shell.json(f"tokens words.txt --model {model} --text")["ids"]) == 5
    assert shell.json(f"tokens ids.json --model {model} --ids")["text"] == '!"'
    shouted = shell.json(f"tokens two.jsonl --row 2 --model {model} --template shouting.jinja")
    assert "TWO" in shouted["text"]
    raw = shell.json(f"tokens parts.json --model {model} --no-adapt", code=1)
    assert "python-repr" in codes_in(raw)
    sanitized = shell.json(f"tokens typed.json --model {model} --sanitize-control-tokens")
    assert len(sanitized["ids"]) == 3 + len("<|end|>")
    labelled = shell.json(f"tokens example.json --model {model} --labels labels.json")
    assert "mask-mismatch" in codes_in(labelled)
    prefix = shell.json(f"tokens chat.json --model {model} --prefix")
    surface.assert_keys_kept("workbench tokens --prefix", prefix)
    assert prefix["first_difference"] is None


@pytest.mark.model
def test_trace(shell, model):
    data = shell.json(f"trace request.json --model {model} --save run.json --html page.html")
    surface.assert_keys_kept("workbench trace", data)
    assert data["generation"]["text"] == wb.Trace.load("run.json").generation.text == ANSWER
    assert data["generation"]["dtype"] == "float32"
    assert "Brest" in page()
    assert "Brest" in shell.run(f"trace request.json --model {model}")
    prepared = shell.json(
        f"trace two.jsonl --row 2 --model {model} --template shouting.jinja --no-generate"
    )
    assert "TWO" in prepared["prompt"]["text"]
    assert prepared["generation"] is None
    changed = shell.json(
        f"trace warped.json --model {model} --format think --device cpu --dtype bfloat16"
        " --logits-processor-pattern 'transformers.*' --trust-remote-code"
    )
    assert changed["parse"]["format"] == "think"
    assert changed["generation"]["dtype"] == "bfloat16"
    shell.run(f"trace warped.json --model {model}", code=2)
    shell.run(f"trace request.json --model {model} --template failing.jinja", code=1)


@pytest.mark.model
def test_the_media_flags_of_trace_and_profile(shell, vision_model):
    part = wb.Pipeline(vision_model).embed_image(samples.picture())
    Path("embedded.json").write_text(json.dumps(samples.request_with(part)))
    Path("image.json").write_text(json.dumps(samples.request_with(samples.image_part())))
    data = shell.json(f"trace image.json --model {vision_model} --media-limit image=1")
    surface.assert_keys_kept("workbench trace, with an image", data["media"])
    shell.run(f"trace image.json --model {vision_model} --media-limit image=0", code=2)
    shell.run(f"profile image.json --model {vision_model} --media-limit image=0", code=2)
    shell.run(f"trace embedded.json --model {vision_model}", code=2)
    shell.run(f"trace embedded.json --model {vision_model} --enable-embeddings")
    shell.run(f"profile embedded.json --model {vision_model} --enable-embeddings --runs 1")


@pytest.mark.model
def test_profile(shell, model):
    Path("padded.jinja").write_text("12345" + samples.TEMPLATE)
    data = shell.json(
        f"profile warped.json --model {model} --runs 2 --warmup 0 --operators --device cpu"
        " --dtype float32 --template padded.jinja --logits-processor-pattern 'transformers.*'"
        " --save saved.json --csv table.csv --chrome-trace chrome.json --html page.html"
        " --trust-remote-code"
    )
    surface.assert_keys_kept("workbench profile", data)
    assert data["runs"] == wb.Profile.load("saved.json").runs == 2
    assert data["metrics"]["input_tokens"]["mean"] == 13
    assert "ttft_ms" in Path("table.csv").read_text("utf-8")
    assert "ttft_ms" in page()
    assert json.loads(Path("chrome.json").read_bytes())["traceEvents"]


@pytest.mark.model
def test_profile_compiles_and_sweeps(shell, model):
    import torch

    with torch.compiler.set_stance("force_eager"):
        compiled = shell.json(f"profile short.json --model {model} --runs 1 --compile")
    assert "compilation" in compiled["cold_ms"]
    data = shell.json(
        f"profile short.json --model {model} --runs 2 --sweep batch_size=1,2 --sweep threads=1"
        " --save sweep.json"
    )
    surface.assert_keys_kept("workbench profile --sweep", data)
    assert [row["batch_size"] for row in data["rows"]] == [1, 2]
    assert json.loads(Path("sweep.json").read_bytes())["rows"] == data["rows"]


@pytest.mark.model
def test_audit(shell, model):
    import pandas as pd

    data = shell.json(
        f"audit dataset.json --model {model} --max-length 16 --workers 1 --output rows.parquet"
        " --template shouting.jinja --html page.html --trust-remote-code"
    )
    surface.assert_keys_kept("workbench audit", data)
    assert sorted(codes_in(data)) == ["marker-leak", "truncated-answer"]
    assert "truncated-answer" in page()
    surface.assert_columns_kept("audit.parquet", pd.read_parquet("rows.parquet").columns)
    shell.run(f"audit dataset.json --model {model} --template failing.jinja", code=1)
    shell.run(f"audit warning.json --model {model} --max-length 16")
    shell.run(f"audit warning.json --model {model} --max-length 16 --strict", code=1)
    assert (
        shell.json(f"audit outputs.json --model {model} --format think --thinking")["rates"] == {}
    )
    as_text = shell.json(f"audit outputs.json --model {model} --format think --no-thinking")
    detected = shell.json(f"audit outputs.json --model {model} --format think")
    assert "unopened-reasoning" not in as_text["rates"]
    assert "unopened-reasoning" in detected["rates"]


@pytest.mark.model
def test_audit_on_a_cluster(shell, model):
    from distributed import LocalCluster

    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster:
        address = cluster.scheduler_address
        data = shell.json(f"audit dataset.json --model {model} --scheduler {address}")
    assert data["rows"] == 3
