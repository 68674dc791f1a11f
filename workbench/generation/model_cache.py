"""The one cache of models by name, for the library, the commands, the app and the endpoint.

A `Pipeline` stays out of it: its owner may change or train its model.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from workbench.core import limits
from workbench.core.files import PathLike
from workbench.core.hub import ModelFiles
from workbench.generation.assets import ModelAssets
from workbench.generation.local.weights import LocalModel

Value = TypeVar("Value")


class _Latest(Generic[Value]):
    """The values that were used last. Two threads that ask for one key get one value."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        value = self._values.get(key)
        if value is None:
            value = make()  # Outside the lock, so that a download holds up no other model.
        with self._lock:
            value = self._values.setdefault(key, value)
            self._values.move_to_end(key)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value


_ASSETS: _Latest[ModelAssets] = _Latest(limits.CACHED_ASSETS)
_MODELS: _Latest[LocalModel] = _Latest(limits.CACHED_MODELS)


def load_assets(model: object, *, trust_remote_code: bool = False) -> ModelAssets:
    """The assets of a Hub id, a folder or a tokenizer. An edited folder is loaded again."""
    if isinstance(model, ModelAssets):
        return model
    if not isinstance(model, str | os.PathLike):
        return ModelAssets(model, trust_remote_code=trust_remote_code)
    return _ASSETS.get(
        _key(model, trust_remote_code),
        lambda: ModelAssets(model, trust_remote_code=trust_remote_code),
    )


def load_model(
    name: PathLike,
    *,
    device: str = "auto",
    dtype: str = "auto",
    attention: str | None = None,
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> LocalModel:
    """The model of a Hub id or a folder. Its weights load when it first generates."""

    def make() -> LocalModel:
        assets = load_assets(name, trust_remote_code=trust_remote_code)
        return LocalModel(
            assets, device=device, dtype=dtype, attention=attention, device_map=device_map
        )

    settings = (device, dtype, attention, device_map)
    return _MODELS.get((_key(name, trust_remote_code), settings), make)


def _key(name: PathLike, trust_remote_code: bool) -> Hashable:
    files = ModelFiles(name)
    return files.name, files.stamp, trust_remote_code
