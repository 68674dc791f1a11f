"""What the endpoint and the app share: the settings, the models, the history and the queue."""

import threading
from contextlib import suppress
from functools import cached_property

from workbench.core.errors import WorkbenchError
from workbench.core.isolation import Budget, Workers
from workbench.generation.assets import ModelAssets
from workbench.generation.local.backend import LocalBackend
from workbench.generation.model_cache import load_assets, load_model
from workbench.server.analysis import Analyst, Upstream
from workbench.server.history import History
from workbench.server.recorder import Recorder
from workbench.server.scheduler import Scheduler
from workbench.server.settings import Settings
from workbench.templates.template import Template, as_template
from workbench.tracing.setup import ModelSetup


class Services:
    """One running server's shared parts. Models are loaded as far as the operator allows."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.scheduler = Scheduler()
        self.workers = Workers()
        trusted_models = list(filter(settings.trusts, settings.models))
        upstream = None
        if settings.upstream and not settings.is_passive:
            upstream = Upstream(settings.upstream, settings.connection)
        self.history = History(analyse=Analyst(self.workers, trusted_models, upstream))
        self.recorder = Recorder(settings, self.history)

    def start_a_worker(self) -> None:
        """Have a worker do its imports now, so that the first action does not wait for them."""
        from workbench.server.actions import try_template

        def start() -> None:
            with suppress(WorkbenchError):
                self.workers.run(try_template, Template("{{ messages }}"), budget=Budget())

        threading.Thread(target=start, daemon=True).start()

    def assets(self, name: str) -> ModelAssets:
        """A model without its weights."""
        self.settings.require_allowed(name)
        return load_assets(name, trust_remote_code=self.settings.trusts(name))

    def template(self, name: str) -> Template | None:
        """The operator's template for a model, or None for the model's own."""
        if self.settings.template_of(name) is None:
            return None
        return self._operators_template

    def setup(self, name: str | None) -> ModelSetup:
        """A model that can generate. Without a name, it is the operator's."""
        settings = self.settings
        name = settings.model_named(name)
        settings.require_allowed(name)
        model = load_model(
            name,
            device=settings.device,
            device_map=settings.device_map,
            dtype=settings.dtype,
            attention=settings.attention,
            trust_remote_code=settings.trusts(name),
        )
        backend = LocalBackend(
            model,
            processor_pattern=settings.processor_pattern,
            threads=settings.threads,
            compile=settings.compile,
        )
        return ModelSetup(backend, self.template(name), settings.media, self.workers)

    @cached_property
    def _operators_template(self) -> Template:
        return as_template(self.settings.template)
