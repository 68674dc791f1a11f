import pytest

from workbench.server.services import Services
from workbench.server.settings import Settings


@pytest.fixture
def services_for(tmp_path, monkeypatch):
    """A function that makes services with these settings, and a history of their own."""
    monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path))
    return lambda **settings: Services(Settings(**settings))
