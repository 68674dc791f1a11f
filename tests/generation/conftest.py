from functools import partial

import pytest


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """A function from an architecture's name to the folder of its tiny model."""
    from tests.generation.architectures import saved

    return partial(saved, root=tmp_path_factory.mktemp("architectures"))
