import pytest

from workbench.server.services import Services
from workbench.server.settings import Settings


@pytest.fixture
def services_for(tmp_path, monkeypatch):
    """Services whose default model, if one is given, is already loaded."""
    monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path))

    def make(pipeline=None, **settings):
        services = Services.of(
            Settings(**({"model": pipeline.name} if pipeline else {}), **settings)
        )
        if pipeline:
            services.pipelines._loaded[pipeline.name] = pipeline
        return services

    return make
