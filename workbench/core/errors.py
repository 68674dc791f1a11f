"""Errors that users can cause. Each message names the cause, the place and the fix."""

from workbench.core.codes import Blame


class WorkbenchError(Exception):
    """The root of every error that input can cause.

    >>> import workbench as wb
    >>> try:
    ...     wb.render([{"content": "Hi"}], "{{ messages }}")
    ... except wb.WorkbenchError as error:
    ...     print(error.code, error.path)
    invalid-request messages[0].role

    `code`, `path`, `line` and `blame` become those of the finding, where a trace keeps the error.
    """

    code = "unusable-input"

    def __init__(
        self,
        message: str,
        *,
        path: str | None = None,
        line: int | None = None,
        blame: Blame | None = None,
    ) -> None:
        super().__init__(message)
        self.path = path
        self.line = line
        self.blame = blame


class RequestError(WorkbenchError):
    """The request is malformed, or asks for something impossible."""

    code = "invalid-request"


class ModelError(WorkbenchError):
    """The model can't be found, loaded or run."""

    code = "model-error"


class OutOfMemory(ModelError):
    """The device ran out of memory while generating."""

    code = "out-of-memory"


class ContextLengthError(WorkbenchError):
    """The prompt leaves no room for an answer."""

    code = "context-length"


class MediaError(WorkbenchError):
    """A media item can't be loaded, or the model can't take it."""

    code = "media-error"


class PlaceholderError(MediaError):
    """The prompt's placeholders don't match the request's media items."""

    code = "placeholder-mismatch"


class FormatError(WorkbenchError):
    """An output format is unknown, or its file is faulty."""

    code = "invalid-format"


class RenderError(WorkbenchError):
    """The template can't be compiled, or fails on this request."""

    code = "render-error"
    reached: list[bool] | None = None
    """For each checkpoint of the template, whether the render got there before it failed."""


class TemplateRefusal(RenderError):
    """The template called `raise_exception`: a limit of the model, not a fault."""

    code = "template-limit"


class RenderLimitError(RenderError):
    """The template asked for more time, memory or depth than `core.limits` allows."""


class WorkLimitError(WorkbenchError):
    """Work in a worker process passed its time or memory limit, and was killed."""

    code = "work-limit"
