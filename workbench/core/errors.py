"""Errors that users can cause. Each message names the cause, the place and the fix."""


class WorkbenchError(Exception):
    """The root of every error that input can cause."""

    code = "unusable-input"

    def __init__(self, message: str, *, path: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class RequestError(WorkbenchError):
    code = "invalid-request"


class ModelError(WorkbenchError):
    code = "model-error"


class OutOfMemory(ModelError):
    code = "out-of-memory"


class ContextLengthError(WorkbenchError):
    code = "context-length"


class MediaError(WorkbenchError):
    code = "media-error"


class PlaceholderError(MediaError):
    code = "placeholder-mismatch"


class FormatError(WorkbenchError):
    code = "invalid-format"


class RenderError(WorkbenchError):
    code = "render-error"


class TemplateRefusal(RenderError):
    """The template called `raise_exception`: a limit of the model, not a fault."""

    code = "template-limit"


class RenderLimitError(RenderError):
    """The template asked for more time, memory or depth than `core.limits` allows."""
