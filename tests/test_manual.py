"""The notebooks run, and the manual's commands and snippets give the output that it shows."""

import doctest
import re
import shlex
import shutil

import pytest

from tests.support import ROOT
from workbench.cli import main
from workbench.cli.arguments import build_parser
from workbench.core import limits
from workbench.core.urls import is_server_url
from workbench.parsing.formats.load import load_format

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These start a server or need one, and have tests of their own. Here only their flags are checked.
NEEDS_A_SERVER = {"ui", "--url", "--scheduler", "--python"}
LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return [block.replace("\\\n", "") for block in found]


def run_command(line):
    """Run a line if it is one of our commands, and check its exit code."""
    program, *words = shlex.split(line, comments=True) or [""]
    if program != "workbench":
        return
    assert build_parser().parse_args(words)
    if not NEEDS_A_SERVER & set(words) and not any(map(is_server_url, words)):
        assert main(words) == ("# exits with 1" in line)


def without_figures(output):
    """Timings differ from run to run, and with them the widths of tables."""
    return re.sub(r"\d[\d,]*(\.\d+)?(e-\d+)?|─+", "#", output)


@pytest.mark.model
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_snippets(page, tmp_path, monkeypatch, capfd):
    for folder in ("data", "workbench/examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "console"):
        command, _, shown = block.removeprefix("$ ").partition("\n")
        capfd.readouterr()
        run_command(command)
        printed = capfd.readouterr().out
        if "# timings vary" in command:
            shown = without_figures(shown)
            printed = without_figures(printed)
        assert doctest.OutputChecker().check_output(shown, printed, LENIENT), printed
    for block in blocks(page, "sh"):
        for line in block.split("\n"):
            run_command(line)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    session = "\n".join(blocks(page, "pycon"))
    examples = doctest.DocTestParser().get_doctest(session, names, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=LENIENT).run(examples).failed == 0
    for block in blocks(page, "toml"):
        assert load_format(block).states


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            anchors = [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings
            ]
            assert anchor in anchors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_shows_its_output(page):
    for block in blocks(page, "console"):
        assert block.startswith("$ ")
        assert block.partition("\n")[2].strip(". \n")


def test_the_architecture_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    paths = re.findall(r"`([\w/-]+/[\w.-]*)`", page)
    assert len(paths) > 30
    missing = [
        path
        for path in paths
        if not (ROOT / path).exists() and not (ROOT / "workbench" / path).exists()
    ]
    assert missing == []


@pytest.mark.model
@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebooks(path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, 4), cwd=path.parent, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}).get("text/html", "") for output in outputs]
    assert any("<iframe" in html and "<pre>" in html for html in shown)


def test_every_limit_is_in_the_manual():
    manual = (ROOT / "docs/limits.md").read_text("utf-8")
    names = [name for name in vars(limits) if name.isupper() and name != "MB"]
    assert [name for name in names if f"`{name}`" not in manual] == []
