"""A template's report, as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.views.terminal.parts import Lines, finding_lines, heading, table

if TYPE_CHECKING:
    from workbench.parsing.formats.lint import Lint
    from workbench.templates.support import ShapeSupport


def lint_lines(lint: Lint) -> Lines:
    """The findings, and then the tables. An `info` that is a row of theirs is only there."""
    yield heading(lint.template, _supported(lint))
    in_rows = [(row.code, row.request) for row in lint.shapes]
    listed = []
    for finding in lint.findings:
        if finding.severity != "info" or (finding.code, finding.request) not in in_rows:
            listed.append(finding)
    yield from finding_lines(listed)
    if lint.shapes:
        yield heading("Capabilities", "--json has each row's request and finding")
        head = ["shape", "transformers", "vLLM", "llama.cpp", "finding:line"]
        yield table(head, map(_shape_cells, lint.shapes))
    if lint.engines:
        yield heading("Other engines", "their prompts beside transformers'")
        rows = [(row.engine, row.status, row.line, row.note) for row in lint.engines]
        yield table(["engine", "result", "line", "note"], rows)


def _supported(lint: Lint) -> str | None:
    if lint.capabilities is None:
        return None
    flags = [name for name, value in lint.capabilities.to_dict().items() if value is True]
    names = [name.replace("_", " ") for name in flags if not name.startswith("needs")]
    return f"has: {', '.join(names)}" if names else None


def _shape_cells(row: ShapeSupport) -> tuple[str | None, ...]:
    finding = row.code
    if row.code and row.line:
        finding = f"{row.code}:{row.line}"
    return row.shape, row.transformers, row.vllm or "-", row.llama_cpp or "-", finding
