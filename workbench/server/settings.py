"""What the operator has allowed."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.text import listing
from workbench.core.validation import require_count
from workbench.generation.local.backend import MOST_THREADS
from workbench.generation.remote.options import ConnectionOptions
from workbench.media.policy import MediaPolicy
from workbench.tracing.setup import DEFAULT_MODEL

KEY_VARIABLE = "WORKBENCH_API_KEY"


def is_loopback(host: str) -> bool:
    """Whether only this machine can be meant by a host's name or address."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The choices with which the operator started the server."""

    host: str = "127.0.0.1"
    key: str | None = field(default=None, repr=False)
    model: str | None = None
    other_models: Sequence[str] = ()
    template: str | None = None
    format: str | None = None
    upstream: str | None = None
    is_passive: bool = False
    """Whether the upstream gets only the clients' requests, and is not asked for their prompts."""
    connection: ConnectionOptions = field(default_factory=ConnectionOptions)
    """How to reach the upstream, and any server that is named in the app."""
    device: str = "auto"
    device_map: str | None = None
    dtype: str = "auto"
    attention: str | None = None
    threads: int | None = None
    compile: bool | None = None
    trust_remote_code: bool = False
    media: MediaPolicy = field(default_factory=lambda: MediaPolicy(trusted=False))
    processor_pattern: str | None = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            require_count("threads", self.threads, most=MOST_THREADS)
        if not is_loopback(self.host) and not self.key:
            raise WorkbenchError(
                f"Other machines can reach {self.host}, so it needs a key. Set {KEY_VARIABLE}."
            )

    @property
    def is_shared(self) -> bool:
        """Whether there may be visitors, who get only what the operator listed."""
        return bool(self.key)

    @property
    def models(self) -> list[str]:
        """The listed models, the default first."""
        return list(dict.fromkeys([self.model or DEFAULT_MODEL, *self.other_models]))

    @property
    def media_for_ui(self) -> MediaPolicy:
        """The media policy of the app, whose user is the operator unless it is shared."""
        return replace(self.media, trusted=not self.is_shared)

    def model_named(self, name: str | None) -> str:
        """The model that a request names, or else the default one."""
        return (name or "").strip() or self.models[0]

    def template_of(self, name: str) -> str | None:
        """The operator's template, which is only for the default model."""
        return self.template if name == self.models[0] else None

    def format_of(self, name: str) -> str | None:
        """The operator's format, which is only for the default model."""
        return self.format if name == self.models[0] else None

    def trusts(self, name: str) -> bool:
        """Whether a model may run its own code. One that only a request named never may."""
        return self.trust_remote_code and name in self.models

    def require_allowed(self, name: str) -> None:
        if self.is_shared and name not in self.models:
            raise ModelError(
                f"The model {name[:100]!r} is not offered here. Use {listing(self.models)}.",
                path="model",
            )

    def require_local(self, what: str) -> None:
        if self.is_shared:
            raise WorkbenchError(
                f"{what} is turned off on a shared server. Run the workbench on your own machine."
            )
