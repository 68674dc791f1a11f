"""One compiled template, and what running it gives."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from jinja2 import TemplateSyntaxError, nodes

from workbench.core import limits
from workbench.core.errors import RenderError, RenderLimitError, TemplateRefusal, WorkbenchError
from workbench.protocol.messages import message_index
from workbench.templates.engine.compiler import TracingGenerator
from workbench.templates.engine.positions import normalise_newlines
from workbench.templates.engine.run import CURRENT, Run
from workbench.templates.engine.sandbox import Sandbox
from workbench.templates.engine.traced import Scope

_NOWHERE = Scope(None, None)
_FILENAME = "<chat template>"


class Span(NamedTuple):
    """Characters with one origin.

    `line` and `column` say where the template wrote them. `path` is the request field that they are, or None for the
    template's own text. `message` and `item` (a message, a content part or a tool) say what was being rendered.
    """

    start: int
    end: int
    line: int
    column: int
    path: str | None
    message: int | None
    item: str | None


class Branch(NamedTuple):
    line: int
    column: int
    kind: str
    ran: bool


@dataclass(slots=True)
class Rendering:
    text: str
    spans: list[Span]
    generated: list[tuple[int, int]]
    run: Run


class Program:
    def __init__(self, source: str, trim: bool) -> None:
        if len(source) > limits.TEMPLATE_CHARS:
            raise RenderLimitError(
                f"The template is over the limit of {limits.TEMPLATE_CHARS:,} characters."
            )
        self.source = normalise_newlines(source)
        self.lines = self.source.split("\n")
        environment = Sandbox(trim=trim)
        generator = TracingGenerator(environment, None, _FILENAME, optimized=False)
        try:
            self.tree = environment.parse(self.source)
            generator.visit(self.tree)
            code = compile(generator.stream.getvalue(), _FILENAME, "exec")  # type: ignore[attr-defined]
        except TemplateSyntaxError as error:
            raise self._error(
                RenderError, "is not valid Jinja", str(error.message), int(error.lineno)
            ) from error
        except (RecursionError, SyntaxError, MemoryError, ValueError) as error:
            raise RenderError(
                f"The template cannot be compiled: {error}. Simplify its nesting."
            ) from error
        self._template = environment.template_class.from_code(
            environment, code, environment.make_globals(None)
        )
        self._globals = dict(environment.globals)
        self._constants, self._probes = generator.constants, generator.probes
        self._resolved = generator.resolved - self._globals.keys()
        self.has_generation_tags = self.tree.find(nodes.ExtensionAttribute) is not None

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names that the template reads from outside: those that it reads before it first sets them."""
        first_use: dict[str, str] = {}
        for name in _names_in_order(self.tree):
            if name.ctx != "param":
                first_use.setdefault(name.name, name.ctx)
        return frozenset(name for name in self._resolved if first_use.get(name) == "load")

    @cached_property
    def literals(self) -> str:
        return "\0".join(self._constants)

    def render(self, variables: dict[str, Any]) -> Rendering:
        run = Run(self._constants, len(variables["messages"]))
        token = CURRENT.set(run)
        try:
            context = self._template.new_context({**self._globals, **variables}, shared=True)
            return _collect(self._template.root_render_func(context), run)
        except Exception as error:
            raise self._explain(error, run) from error
        finally:
            CURRENT.reset(token)

    def lines_run(self, run: Run) -> list[int]:
        return sorted(set().union(*(self._probes[index].lines for index in run.ran)))

    def branches(self, run: Run) -> list[Branch]:
        probes = enumerate(self._probes)
        return sorted(
            Branch(each.line, each.column, each.branch, at in run.ran)
            for at, each in probes
            if each.branch
        )

    def _explain(self, error: Exception, run: Run) -> WorkbenchError:
        line, traceback = None, error.__traceback__
        while traceback is not None:
            if traceback.tb_frame.f_code.co_filename == _FILENAME:
                line = self._template.get_corresponding_lineno(traceback.tb_lineno)
            traceback = traceback.tb_next
        item = (run.scope or _NOWHERE).item
        if isinstance(error, TemplateRefusal):
            return self._error(TemplateRefusal, "refuses this request", f'"{error}"', line, item)
        if isinstance(error, RecursionError):
            return self._error(
                RenderLimitError, "was stopped", "it recurses past Python's depth limit", line, item
            )
        if isinstance(error, RenderLimitError | MemoryError | OverflowError):
            return self._error(
                RenderLimitError, "was stopped", str(error) or "it ran out of memory", line, item
            )
        return self._error(
            RenderError, "failed", f"{type(error).__name__}: {str(error)[:300]}", line, item
        )

    def _error(
        self,
        kind: type[RenderError],
        verb: str,
        reason: str,
        line: int | None,
        item: str | None = None,
    ) -> RenderError:
        place = (f" at line {line}" if line else "") + (f", while rendering {item}" if item else "")
        source = self.lines[line - 1].strip() if line and line <= len(self.lines) else ""
        shown = (
            f" The line is: {source}"
            if 0 < len(source) <= 200 and kind is not TemplateRefusal
            else ""
        )
        return kind(
            f"The template {verb}{place}: {reason.rstrip('.')}.{shown}", path=item, line=line
        )


def _names_in_order(node: nodes.Node) -> Iterator[nodes.Name]:
    if isinstance(node, nodes.Name):
        yield node
    children = list(node.iter_child_nodes())
    for child in reversed(children) if isinstance(node, nodes.Assign) else children:
        yield from _names_in_order(child)


def _collect(outputs: Iterable[Any], run: Run) -> Rendering:
    texts: list[str] = []
    spans: list[Span] = []
    generated: list[tuple[int, int]] = []
    new_span, start = tuple.__new__, 0
    for output in outputs:
        if (
            type(output) is not tuple
        ):  # Call blocks, filter blocks and recursive loops yield their text bare.
            output = (
                run.text(output),
                (spans[-1].line, spans[-1].column, False) if spans else (1, 1, False),
                run.scope,
            )
        text, site, scope = output
        texts.append(text)
        for length, own_site, path, own_scope in text._pieces:
            line, column, _ = own_site or site
            message, item, is_generated = (
                own_scope or scope or (path and message_index(path), None, False)
            )
            end = start + length
            spans.append(new_span(Span, (start, end, line, column, path, message, item)))
            if is_generated:
                joins = generated and generated[-1][1] == start
                generated.append((generated.pop()[0] if joins else start, end))
            start = end
        if start > 1_000_000:
            run.limit(start, len(spans))
    return Rendering("".join(texts), spans, generated, run)


@lru_cache(maxsize=128)
def compiled(source: str, trim: bool = True) -> Program:
    """`trim=False` gives Jinja's default whitespace rules, in place of transformers'."""
    return Program(source, trim)


def span_at(spans: Sequence[Span], offset: int) -> Span:
    return spans[max(bisect_right(spans, offset, key=lambda span: span.start) - 1, 0)]
