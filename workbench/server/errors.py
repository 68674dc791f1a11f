"""Errors as OpenAI's clients expect them."""

from starlette.responses import JSONResponse

from workbench.core.errors import ModelError, WorkbenchError
from workbench.protocol.response import ErrorInfo, ErrorResponse

_TYPES = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
}
_TYPES |= {
    405: "MethodNotAllowedError",
    413: "RequestTooLargeError",
    429: "RateLimitError",
    502: "BadGatewayError",
}


class HttpError(Exception):
    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param = status, param

    @classmethod
    def of(cls, error: Exception) -> "HttpError":
        if isinstance(error, HttpError):
            return error
        if not isinstance(error, WorkbenchError):
            return cls(
                500, f"The workbench failed with {type(error).__name__}. Its log has the details."
            )
        return cls(500 if isinstance(error, ModelError) else 400, str(error), error.path)

    @property
    def body(self) -> ErrorResponse:
        kind = _TYPES.get(self.status, "InternalServerError")
        return ErrorResponse(
            error=ErrorInfo(message=str(self), type=kind, param=self.param, code=self.status)
        )

    def response(self) -> JSONResponse:
        headers = {
            401: {"WWW-Authenticate": 'Basic realm="chat-workbench"'},
            429: {"Retry-After": "1"},
        }
        return JSONResponse(self.body.model_dump(), self.status, headers.get(self.status))
