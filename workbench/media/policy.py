"""What a request's media may touch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workbench.core import limits
from workbench.core.files import PathLike


@dataclass(frozen=True, kw_only=True)
class MediaPolicy:
    """By default, for your own requests: any file and any URL.

    With `trusted=False`, for requests from the network: only files under `folder` and URLs on `domains`, and so by
    default neither. Relative paths start at `folder`. `per_request` limits the items of each modality.
    """

    trusted: bool = True
    folder: PathLike | None = None
    domains: Sequence[str] = ()
    per_request: Mapping[str, int] = field(default_factory=dict)
    embeddings: bool = False
    video_frames: int = 8

    def limit(self, modality: str) -> int:
        return self.per_request.get(modality, limits.MEDIA_ITEMS)
