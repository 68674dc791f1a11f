"""A local model together with its owner's settings, as a pipeline or a server holds it."""

from dataclasses import dataclass, replace

from workbench.core.isolation import IN_PROCESS, Runner
from workbench.generation.assets import ModelAssets
from workbench.generation.local.backend import LocalBackend
from workbench.media.policy import MediaPolicy
from workbench.templates.template import TemplateLike

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"


@dataclass(frozen=True)
class ModelSetup:
    """The arguments of `prepare` and `complete` that are the same for every request."""

    backend: LocalBackend
    template: TemplateLike | None = None
    media: MediaPolicy | None = None
    runner: Runner = IN_PROCESS

    @property
    def assets(self) -> ModelAssets:
        return self.backend.model.assets

    def overridden(self, template: TemplateLike | None, media: MediaPolicy | None) -> "ModelSetup":
        """This setup, with one call's own template and media policy where it has them."""
        if template is None:
            template = self.template
        return replace(self, template=template, media=media or self.media)
