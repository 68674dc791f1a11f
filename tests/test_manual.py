"""The notebooks run, and so do the manual's commands and snippets."""

import re
import shlex
import shutil

import pytest

from tests.support import ROOT
from workbench.cli import main
from workbench.cli.arguments import build_parser
from workbench.core import limits
from workbench.parsing.formats.load import load_format

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These start a server or need one, and have tests of their own. Here only their flags are checked.
NEEDS_A_SERVER = ("ui", "--url", "--scheduler", "--python")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.model
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_snippets(page, tmp_path, monkeypatch):
    for folder in ("data", "workbench/examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists()
    for line in (
        line for block in blocks(page, "sh") for line in block.replace("\\\n", "").split("\n")
    ):
        program, *words = shlex.split(line, comments=True) or [""]
        if program == "workbench":
            assert build_parser().parse_args(words)
            assert set(words) & set(NEEDS_A_SERVER) or main(words) == ("# exits with 1" in line)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    assert all(load_format(block).states for block in blocks(page, "toml"))


@pytest.mark.model
@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebooks(path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, 4), cwd=path.parent, timeout=600)
    shown = [
        output.get("data", {}).get("text/html", "")
        for cell in notebook.cells
        for output in cell.get("outputs", ())
    ]
    assert any("<iframe" in each and "<pre>" in each for each in shown)


def test_every_finding_and_limit_is_in_the_manual():
    source = "\n".join(path.read_text("utf-8") for path in (ROOT / "workbench").rglob("*.py"))
    patterns = (
        r'"([a-z]+(?:-[a-z]+)+)",\s+"(?:error|warning|info)"',
        r'code = "([a-z-]+)"',
        r'(?:_failure|_problem)\(\s*"([a-z-]+)"',
    )
    used = {code for pattern in patterns for code in re.findall(pattern, source)}
    listed = set(
        re.findall(r"`([a-z]+(?:-[a-z]+)+)`", (ROOT / "docs/findings.md").read_text("utf-8"))
    )
    assert used <= listed
    assert all(f'"{code}"' in source for code in listed)
    assert all(
        f"`{name}`" in (ROOT / "docs/limits.md").read_text("utf-8")
        for name in vars(limits)
        if name.isupper() and name != "MB"
    )
