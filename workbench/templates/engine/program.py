"""One compiled template, and what running it gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jinja2 import TemplateSyntaxError, nodes

from workbench.core import limits
from workbench.core.errors import RenderError, RenderLimitError, TemplateRefusal
from workbench.core.values import Json
from workbench.templates.engine import shortcuts
from workbench.templates.engine.budget import too_complex
from workbench.templates.engine.cache import make_room, program_cache
from workbench.templates.engine.compiler import TracingGenerator
from workbench.templates.engine.positions import Position, normalise_newlines
from workbench.templates.engine.run import CURRENT, Output, Run
from workbench.templates.engine.sandbox import Sandbox
from workbench.templates.engine.source_map import Span
from workbench.templates.engine.traced import NO_SCOPE

__all__ = ["Branch", "Program", "Rendering", "Span", "compiled"]

_FILENAME = "<chat template>"
_QUOTED_LINE_CHARS = 200
_REASON_CHARS = 300
_CHARS_PER_PIECE = 20  # The code that takes as much memory as the origin of one line of text.


class Branch(NamedTuple):
    """One way through an `if` or a `for`, and whether the render took it."""

    line: int
    column: int
    kind: str
    ran: bool


@dataclass(slots=True)
class Rendering:
    """What one run of a program wrote. `generated` holds the ranges inside generation tags."""

    text: str
    spans: list[Span]
    generated: list[tuple[int, int]]
    run: Run


class Program:
    """A compiled template. Get one from `compiled`, which caches them."""

    def __init__(self, source: str, trim: bool) -> None:
        if len(source) > limits.TEMPLATE_CHARS:
            raise RenderLimitError(
                f"The template is over the limit of {limits.TEMPLATE_CHARS:,} characters.",
                blame="template",
            )
        self.source = normalise_newlines(source)
        self.lines = self.source.split("\n")
        environment = Sandbox(trim=trim)
        generator = TracingGenerator(environment, _FILENAME)
        try:
            self.tree = environment.parse(self.source)
            _require_few_branches(self.tree)
            generator.visit(self.tree)
            code = compile(generator.code.getvalue(), _FILENAME, "exec")
        except TemplateSyntaxError as error:
            line = int(error.lineno)
            verb = f"is not valid Jinja at line {line}"
            if isinstance(error.lineno, Position):
                verb += f", column {error.lineno.column}"
            message = _sentence(verb, str(error.message), None, None)
            raise RenderError(message + self._quote(line), line=line, blame="template") from error
        except (RecursionError, SyntaxError, MemoryError, ValueError) as error:
            kind = RenderLimitError if isinstance(error, RecursionError) else RenderError
            message = f"The template cannot be compiled: {error}. Simplify its nesting."
            raise kind(message, blame="template") from error
        self._template = environment.template_class.from_code(
            environment, code, environment.make_globals(None)
        )
        self._template.root_render_func.__globals__.update(shortcuts.NAMES, K=generator.constants)
        pieces = sum(len(constant._pieces) for constant in generator.constants)
        self.size_chars = len(source) + generator.code.tell() + pieces * _CHARS_PER_PIECE
        self._globals = dict(environment.globals)
        self._constants = generator.constants
        self._checkpoints = generator.checkpoints
        self._resolved = generator.resolved - self._globals.keys()
        self.has_generation_tags = self.tree.find(nodes.ExtensionAttribute) is not None

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names that the template takes from outside: it reads them before it sets them."""
        first_use: dict[str, str] = {}
        for name in _names_in_order(self.tree):
            if name.ctx != "param":
                first_use.setdefault(name.name, name.ctx)
        return frozenset(name for name in self._resolved if first_use.get(name) == "load")

    @cached_property
    def literals(self) -> str:
        """All the text that the template can write by itself, to be searched."""
        return "\0".join(self._constants)

    def render(self, variables: Json) -> Rendering:
        """Run the template on traced variables. Any failure becomes a `RenderError`."""
        run = Run(len(variables["messages"]), len(self._checkpoints))
        token = CURRENT.set(run)
        try:
            context = self._template.new_context({**self._globals, **variables}, shared=True)
            return _collect(self._template.root_render_func(context), run)
        except Exception as error:
            explained = self._explain(error, run)
            explained.reached = run.reached
            raise explained from error
        finally:
            CURRENT.reset(token)

    def lines_run(self, run: Run) -> list[int]:
        """The template lines that a run went through."""
        lines: set[int] = set()
        for checkpoint, was_reached in zip(self._checkpoints, run.reached, strict=True):
            if was_reached:
                lines |= checkpoint.lines
        return sorted(lines)

    def branches(self, run: Run) -> list[Branch]:
        """Every branch of the template, in order."""
        return self.branches_reached(run.reached)

    def branches_reached(self, reached: list[bool]) -> list[Branch]:
        """The same for a flag at each checkpoint, which may stand for several runs."""
        branches = []
        for checkpoint, was_reached in zip(self._checkpoints, reached, strict=True):
            line, column, _, kind = checkpoint
            if kind:
                branches.append(Branch(line, column, kind, was_reached))
        return sorted(branches)

    def _explain(self, error: Exception, run: Run) -> RenderError:
        """Our error for an exception, naming the line and the item that was being rendered."""
        line = self._line_of(error)
        item = (run.scope or NO_SCOPE).item
        if isinstance(error, TemplateRefusal):
            message = _sentence("refuses this request", f'"{error}"', line, item)
            return TemplateRefusal(message, path=item, line=line)
        kind: type[RenderError] = RenderLimitError
        verb = "was stopped"
        if isinstance(error, RecursionError):
            reason = "it recurses past Python's depth limit"
        elif isinstance(error, RenderLimitError | MemoryError | OverflowError):
            reason = str(error) or "it ran out of memory"
        else:
            kind = RenderError
            verb = "failed"
            reason = f"{type(error).__name__}: {str(error)[:_REASON_CHARS]}"
        return kind(_sentence(verb, reason, line, item) + self._quote(line), path=item, line=line)

    def _line_of(self, error: Exception) -> int | None:
        """The innermost template line in an exception's traceback."""
        line = None
        traceback = error.__traceback__
        while traceback is not None:
            if traceback.tb_frame.f_code.co_filename == _FILENAME:
                line = self._template.get_corresponding_lineno(traceback.tb_lineno)
            traceback = traceback.tb_next
        return line

    def _quote(self, line: int | None) -> str:
        """A sentence that shows a template line, if that is short enough to help."""
        if not line or line > len(self.lines):
            return ""
        source = self.lines[line - 1].strip()
        if not source or len(source) > _QUOTED_LINE_CHARS:
            return ""
        return f" The line is: {source}"


@program_cache
def compiled(source: str, trim: bool = True) -> Program:
    """The program for a source. `trim=False` gives Jinja's whitespace rules, not transformers'."""
    program = Program(source, trim)
    make_room(program.size_chars)
    return program


def _require_few_branches(tree: nodes.Template) -> None:
    """Refuse a template on which Jinja, which copies every name at every `if`, would take long."""
    branches = 0
    names = set()
    pending: list[nodes.Node] = [tree]
    while pending:
        node = pending.pop()
        pending += node.iter_child_nodes()
        if isinstance(node, nodes.If):
            branches += 1
        elif isinstance(node, nodes.Name | nodes.Macro):
            names.add(node.name)
        elif isinstance(node, nodes.Import):
            names.add(node.target)
        elif isinstance(node, nodes.FromImport):
            names.update(map(str, node.names))
    if branches * len(names) > limits.TEMPLATE_BRANCHING:
        raise too_complex(
            f"has {branches:,} `if`s and {len(names):,} variables, whose product is over "
            f"{limits.TEMPLATE_BRANCHING:,}"
        )


def _sentence(verb: str, reason: str, line: int | None, item: str | None) -> str:
    place = ""
    if line:
        place += f" at line {line}"
    if item:
        place += f", while rendering {item}"
    return f"The template {verb}{place}: {reason.rstrip('.')}."


def _names_in_order(node: nodes.Node) -> Iterator[nodes.Name]:
    """Every use of a name, in the order in which they run."""
    if isinstance(node, nodes.Name):
        yield node
    children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Assign):
        children.reverse()  # The value comes before the target.
    for child in children:
        yield from _names_in_order(child)


def _collect(outputs: Iterable[Output | str], run: Run) -> Rendering:
    """Run the template's code to its end. What it does not write by itself, it yields."""
    source_map = run.source_map
    for output in outputs:
        if type(output) is tuple:
            text, site, scope = output
            source_map.write(text, site, scope, run)
        else:  # Call blocks, filter blocks and recursive loops yield their text bare.
            source_map.write(run.text(output), source_map.last_site, run.scope, run)
    return Rendering("".join(source_map.texts), source_map.spans, source_map.generated, run)
