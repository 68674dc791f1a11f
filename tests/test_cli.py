import io
import json
import os
import subprocess
import sys

import pytest

from tests.servers import QuietHandler, free_port, http_server, workbench_process
from tests.support import ROOT, SMOL, user
from workbench import examples
from workbench.cli import main

TEMPLATE = str(ROOT / "workbench/examples/tool_calling.jinja")


@pytest.fixture
def run(capsys, monkeypatch):
    def call(*words, stdin=None):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(stdin).encode())))
        return main([str(word) for word in words]), *capsys.readouterr()

    return call


def test_json_alone_on_standard_output_and_the_exit_codes(run):
    code, out, _ = run("render", "-", "--template", TEMPLATE, "--json", stdin=[user("a")])
    assert (
        code,
        {"start", "end", "line", "column", "path"} <= json.loads(out)["spans"][0].keys(),
    ) == (0, True)
    code, out, _ = run(
        "render",
        "-",
        "--template",
        ROOT / "workbench/examples/double_bos.jinja",
        "--json",
        stdin=examples.WEATHER,
    )
    assert (code, json.loads(out)["findings"][0]["code"]) == (1, "dropped-tools")
    assert run("render", "missing.json", "--template", TEMPLATE) == (
        2,
        "",
        "workbench: Cannot read missing.json: No such file or directory. Check the path.\n",
    )


def test_users_text_cannot_drive_the_terminal(run):
    assert (
        "[bold]\\x1b[2J"
        in run("render", "-", "--template", TEMPLATE, stdin=[user("[bold]\x1b[2J")])[1]
    )


@pytest.mark.parametrize(
    "words",
    [
        ["render", "data/weather.json", "--template", TEMPLATE],
        ["lint", TEMPLATE],
        ["parse", "data/kimi_k2.txt", "--format", "kimi_k2"],
    ],
    ids=lambda words: words[0],
)
def test_inspection_imports_nothing_heavy(words):
    code = f"import sys, workbench.cli as c; assert c.main({words!r}) == 0; assert not {{'torch', 'transformers', 'gradio'}} & sys.modules.keys()"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.DEVNULL).returncode
        == 0
    )


def test_no_public_name_is_also_a_submodule():
    import pkgutil

    import workbench as wb

    assert not set(wb.__all__) & {each.name for each in pkgutil.iter_modules(wb.__path__)}
    assert sorted(wb._HOMES) == sorted(wb.__all__)


@pytest.mark.model
def test_a_gated_an_unknown_and_an_unreachable_model(tmp_path, monkeypatch):
    class Hub(QuietHandler):
        def do_HEAD(self):
            self.reply(
                401, **{"X-Error-Code": "GatedRepo" if "gated" in self.path else "RepoNotFound"}
            )

        do_GET = do_HEAD

    monkeypatch.setenv("HF_HOME", str(tmp_path))
    with http_server(Hub) as hub:
        for endpoint, model, cause in (
            (hub, "a/gated", "is gated"),
            (hub, "a/unknown", "was not found"),
            (f"http://127.0.0.1:{free_port()}", "a/b", "cannot be reached"),
        ):
            monkeypatch.setenv("HF_ENDPOINT", endpoint)
            done = subprocess.run(
                [sys.executable, "-m", "workbench", "trace", "data/chat.json", "--model", model],
                cwd=ROOT,
                capture_output=True,
                text=True,
            )
            assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (
                2,
                True,
                False,
            ), done.stderr


@pytest.mark.model
def test_a_base_model_and_a_prompt_that_is_too_long(run):
    code, _, error = run("trace", "-", "--model", "distilbert/distilgpt2", stdin=[user("a")])
    assert (code, "has no chat template" in error) == (2, True)
    code, _, error = run("trace", "-", "--model", SMOL, stdin=[user("a " * 9000)])
    assert (code, "context length" in error and "8,192" in error) == (2, True)


@pytest.mark.model
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(kind, tmp_path):
    """The dependencies come from this environment; the package itself does not."""
    import httpx

    def python(*words, **options):
        return subprocess.run(
            [sys.executable, *map(str, words)],
            check=True,
            capture_output=True,
            text=True,
            **options,
        ).stdout

    if kind == "wheel":
        python("-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        tmp_path / "site",
        next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"),
    )
    command, variables = (
        [sys.executable, tmp_path / "site/bin/workbench"],
        {"PYTHONPATH": str(tmp_path / "site")},
    )
    options = {"cwd": tmp_path, "env": os.environ | variables}
    assert python("-c", "import workbench; print(workbench.__file__)", **options).startswith(
        str(tmp_path)
    )
    traced = json.loads(
        python(
            command[1],
            "trace",
            ROOT / "data/chat.json",
            "--model",
            SMOL,
            "--json",
            "--html",
            "a.html",
            **options,
        )
    )
    assert (
        traced["schema_version"],
        traced["response"]["object"],
        traced["generation"]["text"] != "",
    ) == (
        1,
        "chat.completion",
        True,
    )
    with workbench_process(command=[*command, "ui"], cwd=tmp_path, **variables) as url:
        assert "A recorded trace" in httpx.get(f"{url}/config").text
