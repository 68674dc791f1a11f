"""What a request's media may touch, and the error for an item that is refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workbench.core import limits
from workbench.core.errors import MediaError
from workbench.core.files import PathLike


@dataclass(frozen=True, kw_only=True)
class MediaPolicy:
    """Which files and URLs a request's media may come from, and how many items it may have.

    >>> import workbench as wb
    >>> policy = wb.MediaPolicy(trusted=False, domains=["example.com"], per_request={"image": 2})
    >>> policy.limit("image"), policy.limit("audio")
    (2, 32)

    The default is for your own requests, and allows any file and any URL. For requests from the
    network, set `trusted=False`. That allows only files under `folder` and URLs on `domains`, and
    so by default only data URLs.
    """

    trusted: bool = True
    folder: PathLike | None = None
    """Where relative paths start."""
    domains: Sequence[str] = ()
    per_request: Mapping[str, int] = field(default_factory=dict)
    """The most items of each modality ('image', 'audio' or 'video') in one request."""
    embeddings: bool = False
    """Whether parts such as `image_embeds` are accepted."""
    video_frames: int = 8
    """How many frames are sampled from a video file."""

    def limit(self, modality: str) -> int:
        """The most items of this modality that one request may have."""
        return self.per_request.get(modality, limits.MEDIA_ITEMS)


def refusal(message: str, path: str | None = None) -> MediaError:
    """The error for an item that is not allowed or can't be decoded: the client's fault.

    Code that does not know the item's path writes the message to follow one ('it is not an
    image. Send PNG'), with no full stop. The `Loader` adds both.
    """
    return MediaError(message, path=path, blame="client")
