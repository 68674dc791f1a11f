"""Precomputed embeddings: base64 of `torch.save` or `numpy.save`, read without running pickle code."""

import base64
import io
import zipfile
from typing import Any

from workbench.core import limits
from workbench.core.errors import MediaError
from workbench.media.fetch import from_base64


def decode_tensors(value: Any, name: str) -> dict[str, Any]:
    """One tensor, or a dict of them, as a dict in which `name` holds the embeddings."""
    tensors = {
        key: _tensor(each)
        for key, each in (value if isinstance(value, dict) else {name: value}).items()
    }
    if name not in tensors:
        raise MediaError(f"its dict has no {name!r}. Put the embeddings under that key")
    if (
        tensors[name].ndim < 2
        or not tensors[name].is_floating_point()
        or not tensors[name].isfinite().all()
    ):
        raise MediaError("embeddings should be finite floats of shape (tokens, hidden size)")
    return tensors


def _tensor(value: Any) -> Any:
    import numpy as np
    import torch

    if isinstance(value, str):
        data = from_base64(value)
        try:
            value = (
                np.load(io.BytesIO(data)) if data.startswith(b"\x93NUMPY") else _load_torch(data)
            )
        except MediaError:
            raise
        except Exception as error:
            raise MediaError(
                "it is not a plain tensor from torch.save or numpy.save. Pickled objects are refused"
            ) from error
    tensor = (
        torch.from_numpy(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiu"
        else value
    )
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise MediaError(f"it holds a {type(value).__name__}, not a dense tensor. Send one tensor")
    if tensor.nbytes > limits.MEDIA_BYTES:  # Strides can make a huge tensor of a few bytes.
        raise MediaError(
            f"the tensor is over the limit of {limits.MEDIA_BYTES // limits.MB} MB. Send a smaller one"
        )
    return tensor.detach()


def _load_torch(data: bytes) -> Any:
    import torch

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limits.MEDIA_BYTES:
            raise MediaError(
                f"it unpacks past the limit of {limits.MEDIA_BYTES // limits.MB} MB. Send a smaller one"
            )
    return torch.load(io.BytesIO(data), weights_only=True, map_location="cpu")


def encode_tensor(tensor: Any) -> str:
    import torch

    buffer = io.BytesIO()
    torch.save(torch.as_tensor(tensor).detach().cpu().clone(), buffer)
    return base64.b64encode(buffer.getvalue()).decode()
