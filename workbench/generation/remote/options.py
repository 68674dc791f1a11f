"""How to reach a server, apart from its URL. Every command that calls one takes these."""

import math
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.secrets import is_secret_name, secrets_in_field

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection", "accept-encoding")


@dataclass(frozen=True)
class ConnectionOptions:
    """Extra headers, a file of certificate authorities, and the seconds of silence to wait out."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: PathLike | None = None
    timeout: float | None = None

    @classmethod
    def of(
        cls,
        headers: Mapping[str, str] | None = None,
        ca_file: PathLike | None = None,
        timeout: float | None = None,
    ) -> "ConnectionOptions":
        """The options for the arguments of a public function. Unusable ones raise."""
        if not isinstance(headers, Mapping | None):
            raise WorkbenchError("headers should be a dict, such as {'X-Team': 'tides'}.")
        for name, value in (headers or {}).items():
            _check_header(name, value)
        if timeout is not None and not _is_positive(timeout):
            raise WorkbenchError(f"The time-out is {timeout!r}. It should be seconds, above 0.")
        trimmed = {name: value.strip() for name, value in (headers or {}).items()}
        return cls(trimmed, ca_file, timeout)

    def as_arguments(self) -> dict[str, object]:
        """The options as a public function takes them."""
        return {"headers": self.headers, "ca_file": self.ca_file, "timeout": self.timeout}

    @property
    def is_given(self) -> bool:
        """Whether any differs from its default."""
        return bool(self.headers) or self.ca_file is not None or self.timeout is not None

    @property
    def seconds(self) -> float:
        """How long a server may stay silent."""
        return self.timeout or limits.REMOTE_SECONDS

    @property
    def secrets(self) -> set[str]:
        """The keys in the headers."""
        secrets: set[str] = set()
        for name, value in self.headers.items():
            if is_secret_name(name):
                secrets |= secrets_in_field(value)
        return secrets

    def certificates(self) -> ssl.SSLContext | bool:
        """What httpx takes as `verify`: the authorities in `ca_file`, or else the usual ones."""
        if self.ca_file is None:
            return True
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except ssl.SSLError as error:
            message = f"The CA file {self.ca_file} holds no certificate. Give one in PEM form."
            raise WorkbenchError(message) from error
        except OSError as error:
            message = f"Cannot read the CA file {self.ca_file}: {error.strerror}."
            raise WorkbenchError(message) from error

    def refuse_without_server(self) -> None:
        """Raise if any was given, since there is no server for it to apply to."""
        if self.is_given:
            raise WorkbenchError(
                "Headers, a CA file and a time-out are for a server. "
                "Give its URL, or leave them out."
            )


def parse_headers(lines: Iterable[str]) -> dict[str, str]:
    """Headers that are written as curl takes them: 'Name: value'."""
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon:  # The line is not quoted, since it may be a key.
            raise WorkbenchError("A header should look like 'Name: value'.")
        headers[name.strip()] = value
    return headers


def _check_header(name: object, value: object) -> None:
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
        raise WorkbenchError("A header's name should be one word, such as X-Team.")
    if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
        raise WorkbenchError(f"The value of the header {name} should be one line of ASCII text.")
    if name.lower() in _FRAMING_HEADERS:
        raise WorkbenchError(f"The header {name} is set by the connection itself. Leave it out.")


def _is_positive(number: object) -> bool:
    if isinstance(number, bool) or not isinstance(number, int | float):
        return False
    return math.isfinite(number) and number > 0
