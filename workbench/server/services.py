"""What the endpoint and the UI share: the models, the history and the queue."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.server.history import History
from workbench.server.scheduler import Scheduler
from workbench.server.settings import Settings

if TYPE_CHECKING:
    from workbench.tracing.pipeline import Pipeline

_LOADED_MODELS = 2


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
            from workbench.tracing.pipeline import Pipeline

            if name not in self._loaded:
                self._loaded[name] = Pipeline(
                    name,
                    settings.device,
                    settings.dtype,
                    template=settings.template_of(name),
                    logits_processor_pattern=settings.processor_pattern,
                    trust_remote_code=settings.trusts(name),
                    lazy=True,
                )
            self._loaded.move_to_end(name)
            while len(self._loaded) > _LOADED_MODELS:
                self._loaded.popitem(last=False)
            return self._loaded[name]


@dataclass(frozen=True)
class Services:
    settings: Settings
    pipelines: Pipelines
    history: History
    scheduler: Scheduler

    @classmethod
    def of(cls, settings: Settings) -> "Services":
        return cls(settings, Pipelines(settings), History(), Scheduler())
