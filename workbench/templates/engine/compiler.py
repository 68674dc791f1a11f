"""Jinja's code generator, changed so that its code keeps origins and respects the limits.

In that code `R` is the `Run`, `M` its `SourceMap`, and `K` the template's traced literals.
"""

from collections.abc import Iterable
from io import StringIO
from typing import NamedTuple

from jinja2 import Environment, nodes
from jinja2.compiler import CodeGenerator, Frame

from workbench.templates.engine import shortcuts
from workbench.templates.engine.budget import CompileBudget
from workbench.templates.engine.positions import Position, site_of
from workbench.templates.engine.sandbox import DICT_ATTRIBUTES, LOOP_ATTRIBUTES
from workbench.templates.engine.shortcuts import Term
from workbench.templates.engine.traced import Piece, Traced, make

_BODIES = ("body", "else_", "elif_")
_MACRO_NAMES = ("caller", "kwargs", "varargs")


class Checkpoint(NamedTuple):
    """A statement or a branch, whose flag in `R.reached` the code sets when it gets there."""

    line: int
    column: int
    lines: frozenset[int]
    branch: str | None


class TracingGenerator(CodeGenerator):
    """Writes a template's Python code, and collects its literals, variables and checkpoints."""

    def __init__(self, environment: Environment, filename: str) -> None:
        self.code = StringIO()
        super().__init__(environment, None, filename, self.code, optimized=False)
        self._budget = CompileBudget()
        self.constants: list[Traced] = []
        self.resolved: set[str] = set()
        self.checkpoints: list[Checkpoint] = []
        self._loop_variables: list[str | None] = []
        # A visitor leaves these notes for the visitors of its children, by each node's `id`.
        self._branch_starts: dict[int, tuple[str, nodes.Node]] = {}
        self._conditional: dict[int, Checkpoint] = {}
        self._untraced: set[int] = set()
        self._prologues: dict[int, list[str]] = {}

    def enter_frame(self, frame: Frame) -> None:
        # `jinja2.meta` finds the variables too, but evaluates constant expressions with no limit.
        super().enter_frame(frame)
        for action, name in frame.symbols.loads.values():
            if action == "resolve" and name:
                self.resolved.add(name)

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline("R = environment.current()")
        self.writeline("M = R.source_map")
        self.writeline("texts = M.texts")
        self.writeline("spans = M.spans")
        self.writeline("reached = R.reached")
        self.writeline("text = R.text")
        self.writeline("concat = R.join")

    # Which lines and branches ran

    def _add_checkpoint(self, checkpoint: Checkpoint) -> int:
        self.checkpoints.append(checkpoint)
        return len(self.checkpoints) - 1

    def blockvisit(self, body: Iterable[nodes.Node], frame: Frame) -> None:
        for code in self._prologues.pop(id(body), ["pass"]):
            self.writeline(code)
        for statement in body:
            branch, owner = self._branch_starts.get(id(statement), (None, statement))
            line, column, _ = site_of(owner)
            index = self._add_checkpoint(Checkpoint(line, column, _own_lines(statement), branch))
            self.writeline(f"reached[{index}] = True", statement)
            super().blockvisit([statement], frame)

    def visit(self, node: nodes.Node, *args: object, **kwargs: object) -> None:
        self._budget.check(self.code.tell())
        checkpoint = self._conditional.pop(id(node), None)
        if checkpoint is None:
            super().visit(node, *args, **kwargs)
            return
        self.write(f"(reached.__setitem__({self._add_checkpoint(checkpoint)}, True) or ")
        super().visit(node, *args, **kwargs)
        self.write(")")

    def _name_branch(self, body: list[nodes.Node], name: str, owner: nodes.Node | None) -> None:
        """Make a body's first checkpoint a branch, placed at `owner` or else at the body."""
        if body:
            self._branch_starts[id(body[0])] = (name, owner or body[0])

    def _watch(self, expression: nodes.Node | None, branch: str | None) -> None:
        """Give a checkpoint to an expression that runs only sometimes."""
        if expression is not None:
            line, column, _ = site_of(expression)
            self._conditional[id(expression)] = Checkpoint(line, column, frozenset([line]), branch)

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

    # Whose text is being written

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        variable = None
        prefix = f"l_{frame.symbols.level + 1}_"  # As Jinja will name the loop's variables.
        if isinstance(node.target, nodes.Name):
            variable = node.target.name
            item = prefix + variable
        else:
            item = shortcuts.as_tuple(
                [prefix + name.name for name in node.target.find_all(nodes.Name)]
            )
        outer_scope = self.temporary_identifier()
        self._prologues[id(node.body)] = shortcuts.entered(item, outer_scope)
        self._name_branch(node.body, "for", node)
        self._name_branch(node.else_, "else", None)
        self._loop_variables.append(variable)
        self.writeline(f"{outer_scope} = R.scope")
        super().visit_For(node, frame)
        self.writeline(f"R.scope = {outer_scope}")
        self._loop_variables.pop()

    def _is_by_loop_index(self, node: nodes.Getitem) -> bool:
        """Whether this is `messages[i]` in a loop over `i`, which changes the scope."""
        return isinstance(node.arg, nodes.Name) and self._loop_variables[-1:] == [node.arg.name]

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        self._untraced.add(id(node.arg))
        self.write("R.visit(" if self._is_by_loop_index(node) else "(")
        key = _string_literal(node.arg)
        if key is not None and isinstance(node.node, nodes.Name):
            self.write(shortcuts.field_lookup(frame.symbols.ref(node.node.name), key))
        super().visit_Getitem(node, frame)
        self.write(")")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        self.write("(")
        if isinstance(node.node, nodes.Name):
            variable = frame.symbols.ref(node.node.name)
            if node.node.name == "loop" and node.attr in LOOP_ATTRIBUTES:
                self.write(shortcuts.loop_lookup(variable, node.attr))
            elif node.attr not in DICT_ATTRIBUTES:
                self.write(shortcuts.field_lookup(variable, node.attr))
        super().visit_Getattr(node, frame)
        self.write(")")

    # Literals

    def _constant(self, text: str, node: nodes.Node) -> Term:
        """Add a literal to `K`."""
        pieces: tuple[Piece, ...] = ()
        if isinstance(node.lineno, Position):
            pieces = node.lineno.pieces
        if not text:
            pieces = ()
        elif sum(piece[0] for piece in pieces) != len(text):  # Only its line is certain.
            pieces = ((len(text), (int(node.lineno or 1), 1, False), None, None),)
        self.constants.append(make(text, pieces))
        return Term(f"K[{len(self.constants) - 1}]", site_of(node), self.constants[-1])

    def visit_Const(self, node: nodes.Const, frame: Frame) -> None:
        if isinstance(node.value, str) and id(node) not in self._untraced:
            self.write(self._constant(node.value, node).code)
        else:
            super().visit_Const(node, frame)

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        self._untraced.add(id(node.expr))
        self._untraced.update(id(operand.expr) for operand in node.ops)
        super().visit_Compare(node, frame)

    def _visit_collection(self, node: nodes.List | nodes.Tuple | nodes.Dict, frame: Frame) -> None:
        is_flat = all(isinstance(item, nodes.Const) for item in node.items)
        is_target = getattr(node, "ctx", "load") != "load"
        self.write("(" if is_flat or is_target else "R.literal(")
        getattr(CodeGenerator, f"visit_{type(node).__name__}")(self, node, frame)
        self.write(")")

    visit_List = visit_Tuple = visit_Dict = _visit_collection

    # Output

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        is_hot = bool(self._loop_variables) and frame.buffer is None and frame.block is None
        for child in node.nodes:
            operands = _operands(child)
            if isinstance(child, nodes.TemplateData):
                self._output_data(child, frame, is_hot)
            elif _may_escape(frame):
                self._output_value(
                    "(R.escape if context.eval_ctx.autoescape else text)", child, frame
                )
            elif is_hot and len(operands) <= shortcuts.MOST_TERMS:
                self._output_directly(child, operands, frame)
            elif len(operands) == 1:
                self._output_value("text", child, frame)
            else:
                self._output_sum(child, operands, frame)

    def _start_output(self, node: nodes.Node, frame: Frame) -> None:
        """Begin a statement that gives one `Output`. The caller closes its bracket."""
        if frame.buffer is None:
            self.writeline("yield (", node)
        else:
            self.writeline(f"{frame.buffer}.append(", node)

    def _output_data(self, node: nodes.TemplateData, frame: Frame, is_hot: bool) -> None:
        term = self._constant(node.data, node)
        if is_hot:
            for line in shortcuts.written([term]):
                self.writeline(line, node)
        else:
            self._start_output(node, frame)
            self.write(f"({term.code}, {term.site}, R.scope))")

    def _output_value(self, convert: str, node: nodes.Expr, frame: Frame) -> None:
        self._start_output(node, frame)
        self.write(f"({convert}(")
        self.visit(node, frame)
        self.write(f"), {site_of(node)}, R.scope))")

    def _output_sum(self, node: nodes.Expr, operands: list[nodes.Expr], frame: Frame) -> None:
        if frame.buffer is None:
            self.writeline("yield from (", node)
        else:
            self.writeline(f"{frame.buffer}.extend(", node)
        self.write("R.terms((")
        self._visit_all(operands, frame)
        self.write(f"), {tuple(map(site_of, operands))}))")

    def _output_directly(self, node: nodes.Expr, operands: list[nodes.Expr], frame: Frame) -> None:
        """Write straight into the source map, if the values have the expected types."""
        terms = []
        for operand in operands:
            literal = _string_literal(operand)
            if literal is not None:
                terms.append(self._constant(literal, operand))
                continue
            is_token = isinstance(operand, nodes.Name) and operand.name.endswith("_token")
            term = Term(self.temporary_identifier(), site_of(operand), is_token=is_token)
            terms.append(term)
            self.writeline(f"{term.code} = ", node)
            self.visit(operand, frame)
        self.writeline(f"if {shortcuts.has_expected_types(terms)}:", node)
        self.indent()
        for line in shortcuts.written(terms):
            self.writeline(line)
        self.outdent()
        values = shortcuts.as_tuple([term.code for term in terms])
        sites = tuple(term.site for term in terms)
        self.writeline(f"else: yield from R.terms({values}, {sites})")

    def visit_CallBlock(self, node: nodes.CallBlock, frame: Frame) -> None:
        is_generation = isinstance(node.call.node, nodes.ExtensionAttribute)
        takes_arguments = any(name.name in _MACRO_NAMES for name in node.find_all(nodes.Name))
        if not is_generation or takes_arguments or _may_escape(frame):
            super().visit_CallBlock(node, frame)
            return
        # Call the body directly: going through a `Macro` costs more than most bodies do.
        self.macro_body(node, frame)
        self.start_write(frame, node)
        self.write("R.generated(macro())")
        self.end_write(frame)

    # Operators

    def _visit_all(self, arguments: list[nodes.Expr], frame: Frame, *, own: bool = False) -> None:
        """Write arguments, each followed by a comma. With `own`, literals get the scope."""
        for argument in arguments:
            is_owned = own and _string_literal(argument) is not None
            self.write("R.own(" if is_owned else "(")
            self.visit(argument, frame)
            self.write("), ")

    def _visit_operator(self, method: str, node: nodes.BinExpr, frame: Frame) -> None:
        self.write(f"R.{method}(")
        self._visit_all([node.left, node.right], frame, own=method == "add")
        self.write(")")

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        if frame.eval_ctx.autoescape:
            super().visit_Concat(node, frame)
            return
        self.write("R.concat((")
        self._visit_all(node.nodes, frame, own=True)
        self.write("))")

    def visit_Add(self, node: nodes.Add, frame: Frame) -> None:  # type: ignore[override]
        operands = _operands(node)
        has_literal = any(_string_literal(operand) is not None for operand in operands)
        changes_scope = any(map(self._is_by_loop_index, node.find_all(nodes.Getitem)))
        if has_literal and not changes_scope and len(operands) <= shortcuts.MOST_TERMS:
            self._add_at_once(operands, frame)
        else:
            self._visit_operator("add", node, frame)

    def _add_at_once(self, operands: list[nodes.Expr], frame: Frame) -> None:
        """Join `a + b + c` in one step, if all are traced strings."""
        terms = []
        owned = []
        self.write("(True")
        for operand in operands:
            literal = _string_literal(operand)
            if literal is None:
                term = Term(self.temporary_identifier(), site_of(operand))
                owned.append(term.code)
                self.write(f" & (type({term.code} := ")  # Unlike `and`, `&` evaluates them all.
                self.visit(operand, frame)
                self.write(") is Traced)")
            else:
                term = self._constant(literal, operand)
                owned.append(f"R.own({term.code})")
            terms.append(term)
        general = f"R.sum({shortcuts.as_tuple(owned)})"
        self.write(f" and {shortcuts.added(terms)} or {general})")

    def visit_Mul(self, node: nodes.Mul, frame: Frame) -> None:  # type: ignore[override]
        self._visit_operator("multiply", node, frame)

    def visit_Pow(self, node: nodes.Pow, frame: Frame) -> None:  # type: ignore[override]
        self._visit_operator("power", node, frame)

    def visit_Mod(self, node: nodes.Mod, frame: Frame) -> None:  # type: ignore[override]
        self._visit_operator("modulo", node, frame)


def _may_escape(frame: Frame) -> bool:
    """Whether output may be inside `{% autoescape %}`."""
    return frame.eval_ctx.volatile or bool(frame.eval_ctx.autoescape)


def _string_literal(node: nodes.Node) -> str | None:
    """The text of a string literal, or None for any other node."""
    if isinstance(node, nodes.Const) and isinstance(node.value, str):
        return node.value
    return None


def _operands(node: nodes.Expr) -> list[nodes.Expr]:
    """[a, b, c] for `a + b + c`, and [a] for any other expression."""
    later = []
    while isinstance(node, nodes.Add):
        later.append(node.right)
        node = node.left
    return [node, *reversed(later)]


def _own_lines(statement: nodes.Node) -> frozenset[int]:
    """The lines of a statement, without those of the statements inside it."""
    own_nodes = [statement]
    lines = set()
    for child in statement.iter_child_nodes(exclude=_BODIES):
        own_nodes += [child, *child.find_all(nodes.Node)]
    for node in own_nodes:
        if node.lineno:
            lines.add(int(node.lineno))
        if node is not statement and isinstance(node.lineno, Position):
            lines.update(site[0] for _, site, _, _ in node.lineno.pieces if site)
    return frozenset(lines)
