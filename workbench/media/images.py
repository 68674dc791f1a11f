"""Images as a person sees them: upright, opaque, and in 8-bit sRGB."""

import base64
import io
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from workbench.core import limits
from workbench.media.policy import refusal

# Not all that Pillow reads: some of its formats run other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
_TURNED_OR_MIRRORED = range(2, 9)  # EXIF orientations. 1 is upright.
_PREVIEW_QUALITY = 80


def check_pixels(width: int, height: int) -> None:
    """Refuse a size that is over the limit."""
    if width * height > limits.IMAGE_PIXELS:
        raise refusal(
            f"{width}×{height} is over the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down"
        )


def as_image(source: object) -> Image.Image:
    """A Pillow image from one, from a file's bytes, or from an array of pixels."""
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, bytes):
        return decode_image(source)
    try:
        pixels = np.asarray(source)
        if pixels.ndim == 4 and len(pixels) == 1:  # A batch of one.
            pixels = pixels[0]
        return Image.fromarray(pixels)
    except (TypeError, ValueError, IndexError) as error:
        message = f"a {type(source).__name__} is no image. Give a URL, a path, or a PIL image"
        raise refusal(message) from error


def decode_image(data: bytes) -> Image.Image:
    """The image in a file's bytes. Its size is checked before its pixels are decoded."""
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=formats)
        check_pixels(*image.size)
        image.load()
    except Image.DecompressionBombError as error:
        message = f"it is over the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down"
        raise refusal(message) from error
    except UnidentifiedImageError as error:
        message = f"it is not an image (it begins {data[:12]!r}). Send {', '.join(_FORMATS)}"
        raise refusal(message) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise refusal(f"the image is damaged: {error}. Send it again") from error
    return image


def as_seen(image: Image.Image) -> tuple[Image.Image, list[str]]:
    """The RGB image, and what had to be done that `convert("RGB")` would not do."""
    check_pixels(*image.size)
    notes = []
    if image.getexif().get(ExifTags.Base.Orientation, 1) in _TURNED_OR_MIRRORED:
        image = ImageOps.exif_transpose(image)
        notes.append("turned upright by its EXIF orientation")
    if image.mode.startswith("I") or image.mode == "F":
        image = _in_8_bits(image)
        notes.append("scaled to 8 bits")
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        if np.asarray(layer.getchannel("A")).min() < 255:
            notes.append("composited on white")
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, layer)
    else:
        image = _in_srgb(image)
    return image.convert("RGB"), notes


def _in_8_bits(image: Image.Image) -> Image.Image:
    """An image of wide integers or floats, scaled from the range that its values suggest."""
    values = np.asarray(image, dtype=np.float32)
    brightest = values.max()
    if image.mode.startswith("I;16") or brightest > 255:
        white = 65535
    elif brightest > 1:
        white = 255
    else:
        white = 1
    scaled = (values * (255 / white)).clip(0, 255).round()
    return Image.fromarray(scaled.astype(np.uint8))


def _in_srgb(image: Image.Image) -> Image.Image:
    """The image with its colour profile applied. A broken profile is ignored, as viewers do."""
    profile = image.info.get("icc_profile")
    if not profile:
        return image
    try:
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
    except (ImageCms.PyCMSError, OSError):
        return image
    return converted or image


def data_url(image: Image.Image, *, longest: int | None = None) -> str:
    """The image as a data URL: a lossless PNG, or a JPEG preview of at most `longest` a side."""
    buffer = io.BytesIO()
    if longest is None:
        kind = "png"
        image.save(buffer, kind)
    else:
        kind = "jpeg"
        if max(image.size) > longest:
            image = image.copy()
            image.thumbnail((longest, longest))
        image.save(buffer, kind, quality=_PREVIEW_QUALITY)
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f"data:image/{kind};base64,{encoded}"
