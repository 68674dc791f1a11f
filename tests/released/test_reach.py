"""The tests in this folder use every released argument, method and flag.

Their source is read, so the result doesn't depend on which of them were selected.
"""

import ast
from collections import defaultdict
from pathlib import Path

from tests.released.surface import RELEASED

# test_running.py builds these from all of their fields at once.
BUILT_FROM_FIELDS = {"Trace", "Profile"}


def nodes(kind):
    """Yield the syntax nodes of one kind in the other test files."""
    for file in Path(__file__).parent.glob("test_*.py"):
        if file.name != Path(__file__).name:
            tree = ast.parse(file.read_text("utf-8"))
            yield from (node for node in ast.walk(tree) if isinstance(node, kind))


def keywords_by_function():
    """Return, for the name of each function or method that is called, the keywords it is given."""
    keywords = defaultdict(set)
    for call in nodes(ast.Call):
        name = ast.unparse(call.func).rpartition(".")[2]
        keywords[name].update(keyword.arg for keyword in call.keywords)
    return keywords


def words_by_command():
    """Return, for the first word of each string, the words that follow it in any such string."""
    words = defaultdict(set)
    for string in nodes(ast.Constant | ast.JoinedStr):
        first, *others = ast.unparse(string).removeprefix("f").strip("'\"").split(" ")
        words[first].update(others)
    for call in nodes(ast.Call):
        if ast.unparse(call.func) == "shell.json":
            line = ast.unparse(call.args[0]).removeprefix("f").strip("'\"")
            words[line.split()[0]].add("--json")
    return words


def test_every_function_is_called_with_each_argument_by_name():
    keywords = keywords_by_function()
    unused = []
    for name, parameters in RELEASED["signatures"].items():
        if name in BUILT_FROM_FIELDS:
            continue
        function = name.rpartition(".")[2]
        if function not in keywords:
            unused.append(name)
            continue
        for argument, kind, _ in parameters:
            if not kind.startswith("VAR_") and argument not in keywords[function]:
                unused.append(f"{name}({argument}=)")
    assert unused == []


def test_every_command_is_run_with_each_flag():
    words = words_by_command()
    unused = []
    for command, flags in RELEASED["flags"].items():
        unused += [f"{command} {flag}" for flag in flags if flag not in words[command]]
    assert unused == []
