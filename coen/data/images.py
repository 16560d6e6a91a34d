"""From an image file's bytes to the pixels the backbone sees, for learning and classifying."""

import io
import warnings
from contextlib import closing
from functools import lru_cache

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from coen.data.budget import Budget
from coen.errors import InvalidInputError, TooLargeError

Pixels = NDArray[np.uint8]
"""sRGB, `[size, size, 3]`."""

# Recorded in every version: change the name whenever `decode` changes what it returns.
PREPROCESSING = "srgb-on-white-bicubic-uncropped"

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")

MAX_PIXELS = 178_956_970
"""Where Pillow refuses an image. All threads' decoding shares this many."""
_DECODING = Budget(MAX_PIXELS)

pillow_heif.register_heif_opener()
# Pillow warns from half its limit on, which is an ordinary 100 MP photo.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(data: bytes, size: int) -> Pixels:
    """Returns the first frame as a viewer shows it, resized to `size` × `size`, uncropped."""
    if not data:
        raise InvalidInputError("The image is empty or unreadable. Send an image file's bytes.")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        # Only `close` frees the pixels, and they must be gone before the budget is given back.
        with _DECODING.take(image.width * image.height), closing(image):
            # A large JPEG decodes several times faster at reduced scale.
            image.draft(None, (2 * size, 2 * size))
            ImageOps.exif_transpose(image, in_place=True)
            small = _eight_bit(image).resize((size, size), Image.Resampling.BICUBIC)
            return np.array(_srgb_on_white(small, image.info.get("icc_profile")))
    except UnidentifiedImageError:
        raise InvalidInputError(f"Not an image. Send one of: {', '.join(_FORMATS)}.") from None
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"The image has too many pixels; scale it down. {error}") from None
    except InvalidInputError, MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise InvalidInputError(f"The image is damaged ({error}). Export it again.") from None


def _eight_bit(image: Image.Image) -> Image.Image:
    """The image in a mode that resizes properly: L, LA, RGB, RGBA or CMYK."""
    if image.mode in ("I", "F"):
        raise InvalidInputError(
            "The image has signed, 32-bit or floating-point samples, whose range is unknown. "
            "Export it with 8 or 16 unsigned bits."
        )
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255.
        samples = np.asarray(image)
        grey = (samples >> 8).astype(np.uint8)
        if "transparency" in image.info:
            grey[samples == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    colours = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    mode = f"{colours}A" if image.has_transparency_data else colours
    return image if image.mode == mode else image.convert(mode)


def _srgb_on_white(image: Image.Image, profile: bytes | None) -> Image.Image:
    colours = image.convert(image.mode.removesuffix("A"))
    transform = _to_srgb(profile, colours.mode) if profile else None
    srgb = transform.apply(colours) if transform else colours.convert("RGB")
    if image.mode == colours.mode:
        return srgb
    return Image.composite(srgb, Image.new("RGB", image.size, "white"), image.getchannel("A"))


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.getOpenProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Lets threads share the transform.
        )
    except ImageCms.PyCMSError:
        return None  # Viewers, too, ignore a profile that is broken or of another colour space.
