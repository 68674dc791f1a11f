"""`wb.lint`: a template's report, with a llama.cpp server if one is named."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.finding import Findings
from workbench.parsing.formats.lint import Lint, report
from workbench.templates.portability.conversions import LLAMA_CPP
from workbench.templates.template import Template, TemplateLike, as_template

if TYPE_CHECKING:
    import pandas as pd


class LintFindings(Findings):
    """A list of lint's findings, which also has its tables, `shapes` and `engines`."""

    def __init__(self, lint: Lint) -> None:
        super().__init__(lint.findings)
        self._lint = lint
        self.shapes = lint.shapes
        self.engines = lint.engines

    def to_dataframe(self) -> "pd.DataFrame":
        """The table of capabilities: a row for each shape of request."""
        return self._lint.to_dataframe()

    def to_json(self, *, indent: int | None = None) -> str:
        """The whole report as JSON text."""
        return self._lint.to_json(indent=indent)

    def to_html(self, path: PathLike | None = None) -> str:
        """The whole report as a page, which is also written to `path`."""
        return self._lint.to_html(path)

    def _repr_html_(self) -> str | None:
        return self._lint._repr_html_()


def lint(
    template: TemplateLike | None = None,
    *,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    ca_file: PathLike | None = None,
    timeout: float | None = None,
) -> LintFindings:
    """A template's faults, each with its line and a `request` that shows it.

    >>> import workbench as wb
    >>> source = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"
    >>> findings = wb.lint(source)
    >>> [(each.code, each.line) for each in findings if each.severity == "warning"]
    [('dropped-message', 1)]
    >>> wb.render(findings[0].request, source, adapt=False).text
    'Words of the user.'
    >>> row = findings.shapes[1]
    >>> row.shape, row.transformers, row.vllm, row.llama_cpp
    ('system message', 'dropped', 'dropped', 'converted')

    A warning goes wrong in real use, and says where. A shape of request that the template merely
    lacks is a row of `shapes`, and at most an `info`. Only a template that can't render a plain
    chat gives an error.

    `url` is a llama.cpp server that was started with this template. Its prompts are compared with
    transformers'. Without a template, the server's own is linted.
    """
    loaded = None if template is None else as_template(template)
    return LintFindings(lint_report(loaded, url, headers=headers, ca_file=ca_file, timeout=timeout))


def lint_report(
    template: Template | None,
    url: str | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    ca_file: PathLike | None = None,
    timeout: float | None = None,
) -> Lint:
    """The report on a template, or else on that of the server."""
    if url is None:
        if template is None:
            raise WorkbenchError("Give a template to lint, or the URL of a llama.cpp server.")
        if headers or ca_file is not None or timeout is not None:
            raise WorkbenchError("Headers, a CA file and a time-out need a server's URL.")
        return report(template)
    # Without a server, lint must start quickly.
    from workbench.generation.remote.connection import Connection
    from workbench.generation.remote.llama_cpp_jinja import LlamaCppRenderer
    from workbench.generation.remote.options import ConnectionOptions

    with Connection(url, ConnectionOptions.of(headers, ca_file, timeout)) as connection:
        server = LlamaCppRenderer(connection)
        return report(template or server.template, server)


def lint_beside(template: Template, url: str) -> Lint:
    """As `lint_report`, but a server that can't be compared with only goes unchecked."""
    try:
        return lint_report(template, url)
    except WorkbenchError as error:
        lint = report(template)
        engines = [
            replace(row, note=str(error)) if row.engine == LLAMA_CPP else row
            for row in lint.engines
        ]
        return replace(lint, engines=engines)
