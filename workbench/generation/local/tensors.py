"""Precomputed embeddings as text: base64 of `torch.save` or `numpy.save`. No pickle code runs."""

import base64
import io
import zipfile

import numpy as np
import torch

from workbench.core import limits
from workbench.core.errors import MediaError
from workbench.media.fetch import from_base64

_TOO_LARGE = f"the limit of {limits.MEDIA_BYTES // limits.MB} MB. Send a smaller one"


def decode_tensors(value: object, name: str) -> dict[str, torch.Tensor]:
    """One tensor, or a dict of them, as a dict in which `name` holds the embeddings."""
    given = value if isinstance(value, dict) else {name: value}
    tensors = {key: _as_tensor(item) for key, item in given.items()}
    if name not in tensors:
        raise MediaError(f"its dict has no {name!r}. Put the embeddings under that key")
    embeddings = tensors[name]
    if embeddings.ndim < 2 or not embeddings.is_floating_point() or not embeddings.isfinite().all():
        raise MediaError("embeddings should be finite floats of shape (tokens, hidden size)")
    return tensors


def encode_tensor(tensor: object) -> str:
    """A tensor or an array as the text that `decode_tensors` reads."""
    buffer = io.BytesIO()
    torch.save(torch.as_tensor(tensor).detach().cpu().clone(), buffer)
    return base64.b64encode(buffer.getvalue()).decode()


def _as_tensor(value: object) -> torch.Tensor:
    if isinstance(value, str):
        value = _load(from_base64(value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        value = torch.from_numpy(value)
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        raise MediaError(f"it holds a {type(value).__name__}, not a dense tensor. Send one tensor")
    if value.nbytes > limits.MEDIA_BYTES:  # Strides can make a huge tensor of a few bytes.
        raise MediaError(f"the tensor is over {_TOO_LARGE}")
    return value.detach()


def _load(data: bytes) -> object:
    try:
        if data.startswith(b"\x93NUMPY"):
            return np.load(io.BytesIO(data))
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked_bytes = sum(entry.file_size for entry in archive.infolist())
        if unpacked_bytes <= limits.MEDIA_BYTES:
            return torch.load(io.BytesIO(data), weights_only=True, map_location="cpu")
    except Exception as error:
        raise MediaError(
            "it is not a plain tensor from torch.save or numpy.save. Pickled objects are refused"
        ) from error
    raise MediaError(f"it unpacks past {_TOO_LARGE}")
