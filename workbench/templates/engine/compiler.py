"""Jinja's code generator, changed so that the code it writes goes through a `Run`, which it calls `R`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame

from workbench.templates.engine.positions import Where, site_of
from workbench.templates.engine.traced import Traced, make

_BODIES = ("body", "else_", "elif_")


class Probe(NamedTuple):
    """A statement or a branch, whose index the code adds to `R.ran` when it gets there."""

    line: int
    column: int
    lines: frozenset[int]
    branch: str | None


class TracingGenerator(CodeGenerator):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.constants: list[Traced] = []
        self.resolved: set[str] = set()
        self.probes: list[Probe] = []
        self._branches: dict[
            int, tuple[str, nodes.Node]
        ] = {}  # By the id of a branch's first statement.
        self._watched: dict[int, Probe] = {}  # By the id of an expression that runs only sometimes.
        self._untraced: set[int] = set()
        self._prologues: dict[int, str] = {}
        self._loop_variables: list[str | None] = []

    def enter_frame(self, frame: Frame) -> None:
        # `jinja2.meta` finds these too, but it evaluates constant expressions, with no limit.
        super().enter_frame(frame)
        self.resolved.update(
            name for action, name in frame.symbols.loads.values() if action == "resolve" and name
        )

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline(
            "R = environment.current(); K = R.constants; ran = R.ran.add; text = R.text; concat = R.join"
        )

    # Coverage

    def _probe(self, probe: Probe) -> str:
        self.probes.append(probe)
        return f"ran({len(self.probes) - 1})"

    def blockvisit(self, body: Iterable[nodes.Node], frame: Frame) -> None:
        self.writeline(self._prologues.pop(id(body), "pass"))
        for statement in body:
            branch, owner = self._branches.get(id(statement), (None, statement))
            line, column, _ = site_of(owner)
            self.writeline(
                self._probe(Probe(line, column, _own_lines(statement), branch)), statement
            )
            super().blockvisit([statement], frame)

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        probe = self._watched.pop(id(node), None)
        if probe is None:
            return super().visit(node, *args, **kwargs)
        self.write(f"({self._probe(probe)} or ")
        super().visit(node, *args, **kwargs)
        return self.write(")")

    def _name_branch(self, body: list[nodes.Node], name: str, owner: nodes.Node | None) -> None:
        if body:
            self._branches[id(body[0])] = (name, owner or body[0])

    def _watch(self, expression: nodes.Node | None, branch: str | None) -> None:
        if expression is not None:
            line, column, _ = site_of(expression)
            self._watched[id(expression)] = Probe(line, column, frozenset([line]), branch)

    def visit_If(self, node: nodes.If, frame: Frame) -> None:
        self._name_branch(node.body, "if", node)
        self._name_branch(node.else_, "else", None)
        for other in node.elif_:
            self._name_branch(other.body, "elif", other)
            self._watch(other.test, None)
        super().visit_If(node, frame)

    def visit_CondExpr(self, node: nodes.CondExpr, frame: Frame) -> None:
        self._watch(node.expr1, "inline if")
        self._watch(node.expr2, "inline else")
        super().visit_CondExpr(node, frame)

    # Whose text is being written, and the clock

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        variable = node.target.name if isinstance(node.target, nodes.Name) else None
        outer = self.temporary_identifier()
        item = f"l_{frame.symbols.level + 1}_{variable}" if variable else "None"
        self._prologues[id(node.body)] = f"R.enter({item}, {outer})"
        self._name_branch(node.body, "for", node)
        self._name_branch(node.else_, "else", None)
        self._loop_variables.append(variable)
        self.writeline(f"{outer} = R.scope")
        super().visit_For(node, frame)
        self.writeline(f"R.scope = {outer}")
        self._loop_variables.pop()

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        self._untraced.add(id(node.arg))
        by_index = isinstance(node.arg, nodes.Name) and self._loop_variables[-1:] == [node.arg.name]
        self.write("R.visit(" if by_index else "(")
        super().visit_Getitem(node, frame)
        self.write(")")

    # Text

    def _constant(self, text: str, where: int) -> str:
        pieces = where.pieces if isinstance(where, Where) and hasattr(where, "pieces") else ()
        if sum(piece[0] for piece in pieces) != len(text):
            pieces = ((len(text), (int(where or 1), 1, False), None, None),) if text else ()
        self.constants.append(make(text, pieces))
        return f"K[{len(self.constants) - 1}]"

    def visit_Const(self, node: nodes.Const, frame: Frame) -> None:
        if isinstance(node.value, str) and id(node) not in self._untraced:
            self.write(self._constant(node.value, node.lineno))
        else:
            super().visit_Const(node, frame)

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        self._untraced.update([id(node.expr), *(id(operand.expr) for operand in node.ops)])
        super().visit_Compare(node, frame)

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        for child in node.nodes:
            escapes = frame.eval_ctx.volatile or frame.eval_ctx.autoescape
            terms = [child] if escapes else _terms(child)
            one, many = ("yield (", "yield from (")
            if frame.buffer is not None:
                one, many = f"{frame.buffer}.append(", f"{frame.buffer}.extend("
            self.writeline(many if len(terms) > 1 else one, child)
            if isinstance(child, nodes.TemplateData):
                self.write(f"({self._constant(child.data, child.lineno)}, None, R.scope)")
            elif len(terms) > 1:
                self._call("R.terms((", terms, f",), {tuple(map(site_of, terms))})", frame)
            else:
                convert = (
                    "(R.escape if context.eval_ctx.autoescape else text)" if escapes else "text"
                )
                self._call(f"({convert}(", terms, f"), {site_of(child)}, R.scope)", frame)
            self.write(")")

    def _call(
        self,
        opening: str,
        arguments: list[nodes.Expr],
        closing: str,
        frame: Frame,
        own: bool = False,
    ) -> None:
        self.write(opening)
        for index, argument in enumerate(arguments):
            is_text = own and isinstance(argument, nodes.Const) and isinstance(argument.value, str)
            self.write((", " if index else "") + ("R.own(" if is_text else "("))
            self.visit(argument, frame)
            self.write(")")
        self.write(closing)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        if frame.eval_ctx.autoescape:
            super().visit_Concat(node, frame)
        else:
            self._call("R.concat((", node.nodes, ",))", frame, own=True)

    def visit_Add(self, node: nodes.Add, frame: Frame) -> None:  # type: ignore[override]
        self._call("R.add(", [node.left, node.right], ")", frame, own=True)

    # Operations that can build something huge

    def visit_Mul(self, node: nodes.Mul, frame: Frame) -> None:  # type: ignore[override]
        self._call("R.multiply(", [node.left, node.right], ")", frame)

    def visit_Pow(self, node: nodes.Pow, frame: Frame) -> None:  # type: ignore[override]
        self._call("R.power(", [node.left, node.right], ")", frame)

    def visit_Mod(self, node: nodes.Mod, frame: Frame) -> None:  # type: ignore[override]
        self._call("R.modulo(", [node.left, node.right], ")", frame)

    def _literal(self, node: Any, frame: Frame) -> None:
        is_flat = all(isinstance(item, nodes.Const) for item in node.items)
        is_target = getattr(node, "ctx", "load") != "load"
        self.write("(" if is_flat or is_target else "R.literal(")
        getattr(CodeGenerator, f"visit_{type(node).__name__}")(self, node, frame)
        self.write(")")

    visit_List = visit_Tuple = visit_Dict = _literal


def _terms(node: nodes.Expr) -> list[nodes.Expr]:
    """[a, b, c] for `a + b + c`."""
    terms = []
    while isinstance(node, nodes.Add):
        terms.append(node.right)
        node = node.left
    return [node, *reversed(terms)]


def _own_lines(statement: nodes.Node) -> frozenset[int]:
    """The lines of a statement, without those of the statements inside it."""
    lines: set[int] = set()
    for child in statement.iter_child_nodes(exclude=_BODIES):
        for node in (child, *child.find_all(nodes.Node)):
            lines.update(piece[1][0] for piece in getattr(node.lineno, "pieces", ()))
            lines.add(int(node.lineno or 0))
    return frozenset({*lines, int(statement.lineno or 0)} - {0})
