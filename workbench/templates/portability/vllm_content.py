"""The form in which vLLM gives a template its messages' content.

It reads that off the template's text. If a loop goes over a message's content, content becomes a
list of parts, a tool's result aside. Otherwise it becomes a string.
"""

from collections.abc import Iterator, Set

from jinja2 import nodes

from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.program import Program
from workbench.templates.prober import Form


@program_cache
def detected_form(program: Program) -> Form:
    """What vLLM's `--chat-template-content-format auto` chooses."""
    tree = program.tree
    lists = _names_of_the_messages(tree)
    loops = list(tree.find_all(nodes.For))
    messages = {_dotted(loop.target) for loop in loops if _dotted(_source(loop.iter)) in lists}
    contents = {f"{message}.content" for message in messages}
    # In a macro only its parameters count, and elsewhere only the name `content`.
    names_by_loop = {id(loop): {"content"} for loop in loops}
    for macro in tree.find_all(nodes.Macro):
        parameters = set(_parameters_given(tree, macro, contents))
        names_by_loop |= {id(loop): parameters for loop in macro.find_all(nodes.For)}
    for loop in loops:
        is_named = isinstance(loop.iter, nodes.Name) and loop.iter.name in names_by_loop[id(loop)]
        if is_named or _field(_source(loop.iter)) in contents:
            return "parts"
    return "string"


def _names_of_the_messages(tree: nodes.Template) -> set[str]:
    """`messages`, and each variable or namespace field that is set to some of them."""
    assignments = list(_assignments(tree))
    names = {"messages"}
    while more := {name for name, value in assignments if value in names} - names:
        names |= more
    return names


def _assignments(tree: nodes.Template) -> Iterator[tuple[str, str]]:
    for assignment in tree.find_all(nodes.Assign):
        target = _dotted(assignment.target)
        value = assignment.node
        if not target:
            continue
        yield target, _dotted(_source(value))
        if isinstance(value, nodes.Call) and _dotted(value.node) == "namespace":
            for keyword in value.kwargs:
                yield f"{target}.{keyword.key}", _dotted(_source(keyword.value))


def _parameters_given(
    tree: nodes.Template, macro: nodes.Macro, contents: Set[str]
) -> Iterator[str]:
    """The parameters of a macro for which some call gives a message's content."""
    parameters = [parameter.name for parameter in macro.args]
    for call in tree.find_all(nodes.Call):
        if _dotted(call.node) != macro.name:
            continue
        arguments = dict(zip(parameters, call.args, strict=False))
        arguments |= {keyword.key: keyword.value for keyword in call.kwargs}
        for name, value in arguments.items():
            if _field(_source(value)) in contents:
                yield name


def _source(node: nodes.Node | None) -> nodes.Node | None:
    """An expression without its filters, tests and slices."""
    while True:
        is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        if not isinstance(node, nodes.Filter | nodes.Test | nodes.Getitem):
            return node
        if isinstance(node, nodes.Getitem) and not is_slice:
            return node
        node = node.node


def _dotted(node: nodes.Node | None) -> str:
    """A name such as `ns.rest`, or nothing for another kind of expression."""
    if isinstance(node, nodes.Name):
        return node.name
    if isinstance(node, nodes.NSRef):
        return f"{node.name}.{node.attr}"
    if isinstance(node, nodes.Getattr) and _dotted(node.node):
        return f"{_dotted(node.node)}.{node.attr}"
    return ""


def _field(node: nodes.Node | None) -> str:
    """As `_dotted`, but `message['content']` counts too."""
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        return f"{_dotted(node.node)}.{node.arg.value}"
    return _dotted(node)
