"""Errors as the clients of OpenAI and of Anthropic expect them."""

from starlette.responses import JSONResponse
from starlette.types import Scope

from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.values import Json
from workbench.protocol.response import ErrorInfo, ErrorResponse
from workbench.protocol.routes import MESSAGES, api_path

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
_ANTHROPIC_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="chat-workbench"'},
    429: {"Retry-After": "1"},
}


class HttpError(Exception):
    """An error with its status. `param` is the request field at fault.

    `code` is the protocol's word for it, where clients act on that.
    """

    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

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
        code = self.code or self.status
        return ErrorResponse(
            error=ErrorInfo(message=str(self), type=kind, param=self.param, code=code)
        )

    @property
    def anthropic_body(self) -> Json:
        kind = _ANTHROPIC_TYPES.get(self.status, "api_error")
        error: Json = {"type": kind, "message": str(self)}
        if self.code is not None:
            error["details"] = {"error_code": self.code}
        return {"type": "error", "error": error}

    def response(self, scope: Scope) -> JSONResponse:
        """The response to a request, in that request's protocol."""
        body = self.anthropic_body if _is_anthropics(scope) else self.body.model_dump()
        return JSONResponse(body, self.status, _HEADERS.get(self.status))


def _is_anthropics(scope: Scope) -> bool:
    if api_path(scope["path"]).startswith(MESSAGES.path):
        return True
    return any(name == b"anthropic-version" for name, _ in scope["headers"])
