"""From an image file's bytes to the pixels the backbone sees, for learning and classifying."""

import io
import logging
import warnings
from contextlib import ExitStack, closing, suppress

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from coen.data.budget import Budget
from coen.data.colour import colour_profile, opaque_srgb, without_false_alpha
from coen.data.preprocessing import PREPROCESSING, Steps
from coen.data.samples import as_bytes, open_samples
from coen.errors import InvalidInputError, TooLargeError

Pixels = NDArray[np.uint8]
"""sRGB, `[size, size, 3]`."""

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "PPM")
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"

MAX_PIXELS = 220_000_000
"""Enough for a 200 MP phone's photo. All threads' decoding shares this many."""
MAX_SIDE = 1_000_000
"""Resizing takes memory for each pixel of a side, however thin the image is."""
_DECODING = Budget(MAX_PIXELS)

pillow_heif.register_heif_opener()
# Pillow warns from this many pixels on, and refuses twice as many.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", "(Possibly c|C)orrupt EXIF data", module="PIL")
# It logs an error for a TIFF that it leaves to tifffile.
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)
# Photoshop's history outgrows the limit on one chunk. That on all of them together stays.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def decode(data: bytes, size: int, steps: Steps | None = None) -> Pixels:
    """Returns the first frame as a viewer shows it, resized to `size` × `size`, uncropped."""
    if not data:
        raise InvalidInputError("The image is empty or unreadable. Send an image file's bytes.")
    steps = steps or Steps(PREPROCESSING)
    try:
        try:
            return _decode(data, size, steps)
        except OSError as error:
            if not (data.startswith(_JPEG_START) and "truncated" in str(error)):
                raise
            # Some cameras leave out the end marker. Then no pixel depends on what comes before it.
            one, other = (_decode(data + x * 64 + _JPEG_END, size, steps) for x in (b"\0", b"\xaa"))
            if not np.array_equal(one, other):
                raise
            return one
    except UnidentifiedImageError:
        raise InvalidInputError(
            f"Not an image in a format that is read. Send one of: {', '.join(_FORMATS)}."
        ) from None
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"The image has too many pixels; scale it down. {error}") from None
    except MemoryError:
        raise TooLargeError("The image takes too much memory to decode. Scale it down.") from None
    except InvalidInputError:
        raise
    except Exception as error:  # The decoders raise many types for a damaged file.
        raise InvalidInputError(f"The image is damaged ({error}). Export it again.") from None


def starts_as_image(start: bytes) -> bool:
    """Whether a file's first 32 bytes have the signature of a format that is read."""
    Image.init()
    is_binary = b"\0" in start  # BMP's and PPM's signatures also start a text.
    return is_binary and any((accept := Image.OPEN[name][1]) and accept(start) for name in _FORMATS)


def upright(image: Image.Image) -> Image.Image:
    """Turns the image, in place, by its EXIF orientation."""
    image.load()
    # Pillow turns it and then rewrites all tags, which one bad tag of any kind is enough to fail.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _decode(data: bytes, size: int, steps: Steps) -> Pixels:
    opened = _open(data)
    if (
        opened
        and opened.format == "TIFF"
        and opened.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1
    ):
        if not _has_more_frames(opened):
            steps.notes.append("only the preview that the file holds is used")
        elif steps.takes("a first page that is a thumbnail is passed over"):
            opened.seek(1)
    samples = open_samples(data, opened)
    if samples and samples.size > 4 * MAX_PIXELS:
        raise Image.DecompressionBombError(f"Its samples take {samples.size >> 20:,} MiB.")
    cost = max(samples.size // 2 if samples else 0, opened.width * opened.height if opened else 0)
    # Only `close` frees the pixels, and they must be gone before the budget is given back.
    with _DECODING.take(cost), ExitStack() as stack:
        if opened:
            stack.enter_context(closing(opened))
            # A phone's further frames are previews and depth maps.
            if (
                opened.format not in ("MPO", "HEIF")
                and not steps.notes
                and _has_more_frames(opened)
            ):
                steps.notes.append("only the first frame or page is used")
        is_optional = opened is not None and opened.mode not in ("I", "F")
        image = (as_bytes(samples, is_optional, steps) if samples else None) or opened
        assert image is not None
        if max(image.size) > MAX_SIDE:
            raise Image.DecompressionBombError(f"A side is over {MAX_SIDE:,} pixels.")
        # A large JPEG decodes several times faster at reduced scale.
        image.draft(None, (2 * size, 2 * size))
        is_tiff = opened is None or opened.format == "TIFF"
        plain = without_false_alpha(_resizable(upright(image)), is_tiff, steps)
        small = plain.resize((size, size), Image.Resampling.BICUBIC)
        return np.array(opaque_srgb(small, colour_profile(image, data, steps), steps))


def _open(data: bytes) -> Image.Image | None:
    """Reads the header. Returns None for a TIFF whose samples Pillow has no mode for."""
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        if data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
            return None
        raise


def _has_more_frames(image: Image.Image) -> bool:
    with suppress(Exception):  # Damage after the first frame does no harm.
        return bool(getattr(image, "is_animated", False))
    return True


def _resizable(image: Image.Image) -> Image.Image:
    """The image in a mode that resizes properly: L, LA, RGB, RGBA or CMYK."""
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


def as_png(pixels: Pixels) -> bytes:
    """Only what the backbone sees is kept: not the full size, nor metadata such as a place."""
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()
