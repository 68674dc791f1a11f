"""Images as a person sees them: upright, opaque, and in 8-bit sRGB."""

import base64
import io
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from workbench.core import limits
from workbench.core.errors import MediaError

# Not all that Pillow reads: some of its formats run other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")


def check_pixels(width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise MediaError(
            f"{width}×{height} is over the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down"
        )


def decode_image(data: bytes) -> Image.Image:
    Image.init()
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(
                io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN]
            )
        check_pixels(*image.size)
        image.load()
    except Image.DecompressionBombError as error:
        raise MediaError(
            f"it is over the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down"
        ) from error
    except UnidentifiedImageError as error:
        raise MediaError(
            f"it is not an image (it begins {data[:12]!r}). Send {', '.join(_FORMATS)}"
        ) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise MediaError(f"the image is damaged: {error}. Send it again") from error
    return image


def as_seen(image: Image.Image) -> tuple[Image.Image, list[str]]:
    """The RGB image, and what had to be done that `convert("RGB")` would not do."""
    check_pixels(*image.size)
    notes = []
    if image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9):
        image = ImageOps.exif_transpose(image)
        notes.append("turned upright by its EXIF orientation")
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, dtype=np.float32)
        top = (
            65535
            if image.mode.startswith("I;16") or values.max() > 255
            else 255
            if values.max() > 1
            else 1
        )
        image = Image.fromarray((values * (255 / top)).clip(0, 255).round().astype(np.uint8))
        notes.append("scaled to 8 bits")
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        if np.asarray(layer.getchannel("A")).min() < 255:
            notes.append("composited on white")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer)
    elif profile := image.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError, OSError):
            image = (
                ImageCms.profileToProfile(
                    image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
                )
                or image
            )
    return image.convert("RGB"), notes


def data_url(image: Image.Image, *, longest: int | None = None) -> str:
    """Lossless, or a small preview."""
    buffer, kind = io.BytesIO(), "png" if longest is None else "jpeg"
    if longest is not None and max(image.size) > longest:
        image = image.copy()
        image.thumbnail((longest, longest))
    image.save(buffer, kind, **({} if longest is None else {"quality": 80}))
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def as_image(source: Any) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, bytes):
        return decode_image(source)
    try:
        pixels = np.asarray(source)
        return Image.fromarray(pixels[0] if pixels.ndim == 4 and len(pixels) == 1 else pixels)
    except (TypeError, ValueError, IndexError) as error:
        raise MediaError(
            f"a {type(source).__name__} is no image. Give a URL, a path, or a PIL image"
        ) from error
