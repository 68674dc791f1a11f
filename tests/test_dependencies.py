"""pyproject.toml declares every package that the code imports, and constraints.txt pins it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
USER_EXTRAS = [name for name in EXTRAS if name != "dev"]
OWN_MODULES = {"workbench", "apps", "benchmarks", "tests"}
# Only a worker imports these, in the environment that `make peers` builds.
PEER_MODULES = {"vllm", "sglang"}
# This is imported only once transformers has chosen it. Its limit on numpy excludes our pin.
MISTRAL_MODULES = {"mistral_common"}
# torch brings this where there is CUDA, and only a `gpu` test imports it.
CUDA_MODULES = {"triton"}


def declared_packages(extras: list[str]) -> set[str]:
    """The names of the dependencies, and of the packages in these extras."""
    requirements = list(PROJECT["dependencies"])
    for extra in extras:
        requirements += EXTRAS[extra]
    names = {canonicalize_name(Requirement(text).name) for text in requirements}
    return names - {PROJECT["name"]}


def imported_modules(file: Path) -> set[str]:
    """The top-level modules from other packages that a file imports, inside functions too."""
    dotted_names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            dotted_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            dotted_names.append(node.module)
    modules = {name.partition(".")[0] for name in dotted_names}
    undeclared_on_purpose = PEER_MODULES | MISTRAL_MODULES | CUDA_MODULES
    return modules - sys.stdlib_module_names - OWN_MODULES - undeclared_on_purpose


@pytest.fixture(scope="module")
def packages_by_module():
    return packages_distributions()


@pytest.mark.parametrize(
    ("folder", "extras"),
    [
        ("workbench", USER_EXTRAS),
        ("apps", USER_EXTRAS),
        ("tests", list(EXTRAS)),
        ("benchmarks", list(EXTRAS)),
    ],
)
def test_every_imported_package_is_declared(folder, extras, packages_by_module):
    declared = declared_packages(extras)
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    undeclared = []
    for file in files:
        for module in imported_modules(file):
            providers = {canonicalize_name(name) for name in packages_by_module.get(module, [])}
            if providers.isdisjoint(declared):
                undeclared.append(f"{file.relative_to(ROOT)} imports {module}")
    assert undeclared == []


def test_every_declared_package_is_pinned_to_a_version_that_it_allows():
    pins = {}
    for line in (ROOT / "constraints.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            name, version = line.split("==")
            pins[canonicalize_name(name)] = version
    assert declared_packages(list(EXTRAS)) - set(pins) == set()
    for text in PROJECT["dependencies"]:
        requirement = Requirement(text)
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, text
