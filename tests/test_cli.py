"""The `workbench` command. test_overwrites.py has the protection of its inputs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from tests.released import samples
from tests.servers import QuietHandler, free_port, http_server, workbench_process
from tests.support import ROOT, SMOL, assistant, user
from workbench import examples
from workbench.protocol.dialects import DIALECTS

TEMPLATE = str(ROOT / "workbench/examples/tool_calling.jinja")
DOUBLE_BOS = str(ROOT / "workbench/examples/double_bos.jinja")
CHAT = [user("Tide?"), assistant("Six."), user("Wind?")]


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    samples.save_text_model(folder)
    return folder


def python(*words, **options):
    """The standard output of a new interpreter, which must succeed."""
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_json_alone_on_standard_output_and_the_exit_codes(run):
    clean = run("render", "-", "--template", TEMPLATE, "--json", stdin=[user("a")])
    assert clean.code == 0
    assert {"start", "end", "line", "column", "path"} <= clean.json["spans"][0].keys()

    faulty = run("render", "-", "--template", DOUBLE_BOS, "--json", stdin=examples.WEATHER)
    assert faulty.code == 1
    assert faulty.codes[0] == "dropped-tools"

    unusable = run("render", "missing.json", "--template", TEMPLATE)
    assert unusable.code == 2
    assert unusable.out == ""
    assert unusable.err == (
        "workbench: Cannot read missing.json: No such file or directory. Check the path.\n"
    )


def test_users_text_cannot_drive_the_terminal(run):
    shown = run("render", "-", "--template", TEMPLATE, stdin=[user("[bold]\x1b[2J")])
    assert "[bold]\\x1b[2J" in shown.out


@pytest.mark.model
def test_tokens_has_the_findings_of_a_trace(run):
    request = {"messages": [user("Tide?"), assistant("")], "temprature": 0}
    shown = run("tokens", "-", "--model", SMOL, "--json", stdin=request)
    findings = wb.trace(request, SMOL, generate=False).findings
    assert "ignored-field" in shown.codes
    assert shown.codes == [finding.code for finding in findings]


@pytest.mark.model
@pytest.mark.parametrize("command", ["render", "tokens"])
@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("{{ 1 / 0 }}", 1),
        ("{{ raise_exception('No.') }}", 1),
        ("{% if %}", 2),
        ("{{ 'a' * 10 ** 12 }}", 2),
    ],
)
def test_a_template_that_fails_is_a_finding_unless_it_is_unusable(
    run, tmp_path, command, source, code
):
    template = tmp_path / "faulty.jinja"
    template.write_text(source)
    shown = run(command, "-", "--model", SMOL, "--template", template, stdin=CHAT)
    assert shown.code == code
    assert ("Findings" in shown.out) == (code == 1)


@pytest.mark.model
@pytest.mark.parametrize(
    "line",
    [
        "render -",
        "render - --template failing.jinja",
        "tokens -",
        "tokens - --prefix",
        "tokens - --template failing.jinja",
        "diff - plain.jinja plain.jinja",
        "trace - --no-generate",
        "profile - --runs 1 --warmup 0",
        "profile - --runs 1 --warmup 0 --sweep batch_size=1",
        "audit - --workers 1",
    ],
)
def test_every_command_takes_a_protocol_and_says_when_it_converted(
    run, tiny_model, tmp_path, monkeypatch, line
):
    monkeypatch.chdir(tmp_path)
    Path("failing.jinja").write_text("{{ 1 / 0 }}")
    Path("plain.jinja").write_text(samples.TEMPLATE)
    words = [*line.split(), "--model", tiny_model]
    plain = {"messages": CHAT}
    foreign = {"messages": CHAT, "sampling_params": {"max_tokens": 2}}

    assert "converted-request" not in run(*words, stdin=plain).out
    assert "converted-request" in run(*words, stdin=foreign).out
    assert "converted-request" in run(*words, "--json", stdin=foreign).out
    assert "converted-request" in run(*words, "--protocol", "llama_stack", stdin=plain).out
    unconverted = run(*words, "--protocol", "openai_chat", stdin=foreign)
    assert unconverted.code != 2
    assert "converted-request" not in unconverted.out


def test_an_unknown_protocol_is_answered_with_the_known_ones(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("render", "-", "--template", TEMPLATE, "--protocol", "smoke_signals")
    message = capsys.readouterr().err
    assert [name for name in DIALECTS if name not in message] == []


@pytest.mark.model
def test_saved_sweeps_are_compared(run, tiny_model, tmp_path):
    before = tmp_path / "before.json"
    after = tmp_path / "after.json"
    request = {"messages": [user("Tide?")], "max_tokens": 2}
    words = ["profile", "-", "--model", tiny_model, "--runs", 2, "--sweep", "batch_size=1,2"]
    for path in (before, after):
        swept = run(*words, "--save", path, "--json", stdin=request)
        assert wb.Profile.load(path).to_dict() == swept.json

    compared = run("profile", "--compare", before, after, "--json")
    assert compared.code == 0
    metrics = [difference["metric"] for difference in compared.json["differences"]]
    assert "ttft_ms (batch_size=2)" in metrics
    assert "ttft_ms (batch_size=2)" in run("profile", "--compare", before, after).out

    mixed = run("profile", "--compare", before, ROOT / "tests/cases/profile-v1.json")
    assert mixed.code == 2
    assert "sweep" in mixed.err


def modules_loaded_by(words):
    """The modules that a new interpreter has after the command, which must exit with 0."""
    script = f"""
import sys
from workbench.cli import main
try:
    code = main({words!r})
except SystemExit as stop:
    code = stop.code
print(*sys.modules)
sys.exit(code)
"""
    return set(python("-c", script, cwd=ROOT).splitlines()[-1].split())


HEAVY = {"torch", "transformers", "gradio", "workbench.auditing", "workbench.profiling"}


@pytest.mark.parametrize(
    "words",
    [
        ["render", "data/weather.json", "--template", TEMPLATE],
        ["lint", TEMPLATE],
        ["parse", "data/kimi_k2.txt", "--format", "kimi_k2"],
    ],
    ids=lambda words: words[0],
)
def test_inspection_imports_nothing_heavy(words, tmp_path):
    loaded = modules_loaded_by([*words, "--html", str(tmp_path / "page.html")])
    assert not loaded & HEAVY
    assert not loaded & {"tqdm", "huggingface_hub", "workbench.generation"}


@pytest.mark.model
@pytest.mark.parametrize(
    "words",
    [
        ["tokens", "data/chat.json", "--model", SMOL],
        ["diff", "data/chat.json", SMOL, TEMPLATE],
        ["trace", "data/chat.json", "--model", SMOL, "--no-generate"],
    ],
    ids=lambda words: words[0],
)
def test_a_tokenizer_that_was_used_before_imports_nothing_heavy(words):
    wb.tokenize("Tide?", SMOL)
    assert not modules_loaded_by(words) & HEAVY


def test_help_imports_no_stage():
    assert not modules_loaded_by(["trace", "--help"]) & {"pydantic", "rich", "jinja2"}


@pytest.mark.model
def test_a_gated_an_unknown_and_an_unreachable_model(tmp_path, monkeypatch):
    class Hub(QuietHandler):
        def do_HEAD(self):
            error = "GatedRepo" if "gated" in self.path else "RepoNotFound"
            self.reply(401, **{"X-Error-Code": error})

        do_GET = do_HEAD

    monkeypatch.setenv("HF_HOME", str(tmp_path))
    command = [sys.executable, "-m", "workbench", "trace", "data/chat.json", "--model"]
    with http_server(Hub) as hub:
        for endpoint, model, cause in (
            (hub, "a/gated", "is gated"),
            (hub, "a/unknown", "was not found"),
            (f"http://127.0.0.1:{free_port()}", "a/b", "cannot be reached"),
        ):
            monkeypatch.setenv("HF_ENDPOINT", endpoint)
            done = subprocess.run([*command, model], cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == 2, done.stderr
            assert cause in done.stderr
            assert "Traceback" not in done.stderr


@pytest.mark.model
def test_a_base_model_and_a_prompt_that_is_too_long(run):
    base = run("trace", "-", "--model", "distilbert/distilgpt2", stdin=[user("a")])
    assert base.code == 2
    assert "has no chat template" in base.err

    too_long = run("trace", "-", "--model", SMOL, stdin=[user("a " * 9000)])
    assert too_long.code == 2
    assert "context length" in too_long.err
    assert "8,192" in too_long.err


@pytest.mark.model
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(kind, tmp_path):
    """The dependencies come from this environment; the package itself does not."""
    import httpx

    package = f"git+{ROOT.as_uri()}"
    if kind == "wheel":
        python("-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--target", site, package)

    variables = {"PYTHONPATH": str(site)}
    options = {"cwd": tmp_path, "env": os.environ | variables}
    location = python("-c", "import workbench; print(workbench.__file__)", **options)
    assert location.startswith(str(tmp_path))

    script = site / "bin/workbench"
    words = ["trace", ROOT / "data/chat.json", "--model", SMOL, "--json", "--html", "a.html"]
    traced = json.loads(python(script, *words, **options))
    assert traced["schema_version"] == 1
    assert traced["response"]["object"] == "chat.completion"
    assert traced["generation"]["text"] != ""

    command = [sys.executable, script, "ui"]
    with workbench_process(command=command, cwd=tmp_path, **variables) as url:
        assert "A recorded trace" in httpx.get(f"{url}/config").text
