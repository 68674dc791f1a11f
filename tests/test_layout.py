"""Rules of the package's layout that no linter checks."""

import ast
import pkgutil
from collections import Counter

import workbench as wb
from tests.support import ROOT

PACKAGE = ROOT / "workbench"
TREES = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def files_that_call(name):
    return {
        path.relative_to(PACKAGE).as_posix()
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == name
    }


def test_a_class_name_has_one_meaning():
    names = Counter(
        node.name
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_public_name_is_also_a_submodule():
    assert {module.name for module in pkgutil.iter_modules(wb.__path__)} & set(wb.__all__) == set()


def test_only_the_run_takes_a_request_through_the_stages():
    assert files_that_call("generate") == {"tracing/run.py"}
    builders = {name for name in files_that_call("PromptBuilder") if "templates/" not in name}
    assert builders == {"tracing/template_work.py"}
    assert files_that_call("TemplateWork") == {"tracing/run.py"}


def test_all_torch_code_is_in_the_local_backend():
    importers = set()
    for path, tree in TREES.items():
        for statement in tree.body:
            if isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING":
                continue
            for node in ast.walk(statement):
                is_import = isinstance(node, ast.Import | ast.ImportFrom)
                if is_import and ast.unparse(node).split()[1].partition(".")[0] == "torch":
                    importers.add(path.parent.relative_to(PACKAGE).as_posix())
    assert importers == {"generation/local"}
