"""Errors as OpenAI's clients expect them."""

from starlette.responses import JSONResponse

from workbench.core.errors import ModelError, WorkbenchError
from workbench.protocol.response import ErrorInfo, ErrorResponse

_TYPES = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    405: "MethodNotAllowedError",
    413: "RequestTooLargeError",
    429: "RateLimitError",
    502: "BadGatewayError",
}
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="chat-workbench"'},
    429: {"Retry-After": "1"},
}


class HttpError(Exception):
    """An error with its status. `param` is the request field at fault."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param

    @classmethod
    def of(cls, error: Exception) -> "HttpError":
        """What a client is told of any error. An unexpected one's details stay in the log."""
        if isinstance(error, HttpError):
            return error
        if not isinstance(error, WorkbenchError):
            kind = type(error).__name__
            return cls(500, f"The workbench failed with {kind}. Its log has the details.")
        status = 500 if isinstance(error, ModelError) else 400
        return cls(status, str(error), error.path)

    @property
    def body(self) -> ErrorResponse:
        kind = _TYPES.get(self.status, "InternalServerError")
        info = ErrorInfo(message=str(self), type=kind, param=self.param, code=self.status)
        return ErrorResponse(error=info)

    def response(self) -> JSONResponse:
        return JSONResponse(self.body.model_dump(), self.status, _HEADERS.get(self.status))
