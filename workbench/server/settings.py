"""What the operator has allowed."""

import ipaddress
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.text import listing
from workbench.media.policy import MediaPolicy
from workbench.tracing.running import DEFAULT_MODEL

if TYPE_CHECKING:
    from workbench.generation.pipeline import Pipeline

KEY_VARIABLE = "WORKBENCH_API_KEY"
_LOADED_MODELS = 2


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    key: str | None = field(default=None, repr=False)
    model: str | None = None
    other_models: Sequence[str] = ()
    template: str | None = None
    format: str | None = None
    upstream: str | None = None
    device: str = "auto"
    dtype: str = "auto"
    trust_remote_code: bool = False
    media: MediaPolicy = field(default_factory=lambda: MediaPolicy(trusted=False))
    processor_pattern: str | None = None

    def __post_init__(self) -> None:
        if not is_loopback(self.host) and not self.key:
            raise WorkbenchError(f"Other machines can reach {self.host}, so it needs a key. Set {KEY_VARIABLE}.")

    @property
    def is_shared(self) -> bool:
        """With a key there may be visitors, who get only what the operator listed."""
        return bool(self.key)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys([self.model or DEFAULT_MODEL, *self.other_models]))

    @property
    def media_for_ui(self) -> MediaPolicy:
        return replace(self.media, trusted=not self.is_shared)

    def require_allowed(self, name: str) -> None:
        if self.is_shared and name not in self.models:
            raise ModelError(f"The model {name[:100]!r} is not offered here. Use {listing(self.models)}.", path="model")

    def require_local(self, what: str) -> None:
        if self.is_shared:
            raise WorkbenchError(f"{what} is turned off on a shared server. Run the workbench on your own machine.")


class Pipelines:
    """The latest models, shared by the UI and the endpoint."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._loaded: OrderedDict[str, Pipeline] = OrderedDict()

    def get(self, name: str | None) -> "Pipeline":
        settings = self._settings
        name = (name or "").strip() or settings.models[0]
        settings.require_allowed(name)
        with self._lock:
            from workbench.generation.pipeline import Pipeline

            if name not in self._loaded:
                self._loaded[name] = Pipeline(
                    name,
                    settings.device,
                    settings.dtype,
                    template=settings.template if name == settings.models[0] else None,
                    logits_processor_pattern=settings.processor_pattern,
                    # Never for a model that only a request named.
                    trust_remote_code=settings.trust_remote_code and name in settings.models,
                    lazy=True,
                )
            self._loaded.move_to_end(name)
            while len(self._loaded) > _LOADED_MODELS:
                self._loaded.popitem(last=False)
            return self._loaded[name]
