"""Images whose samples are not plain bytes: 10 to 64 bits, signed, floating-point, extra bands."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from coen.data.preprocessing import Steps
from coen.errors import InvalidInputError

_FULL_RANGE = (0, 65_535)
_USUAL_TOPS = (255, 1023, 4095, 16_383, 65_535)
_OUTLIERS = 0.001
"""The share of samples at each end, such as hot pixels, that has no say in the range."""
_FAINT = 1 / 8
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Samples:
    """An image's header, and the way to its samples at their full depth."""

    size: int
    """In bytes."""
    read: Callable[[], NDArray[Any]]
    """Returns `[height, width]` or `[height, width, bands]`."""
    orientation: int
    profile: bytes | None
    has_alpha: bool
    bands: int
    bits: int | None = None
    """Set only where the header gives a depth that is not just that of the data type."""
    is_inverted: bool = False
    is_rgb: bool = True
    """False where the header does not say that the bands are red, green and blue, and no more."""
    no_data: float | None = None


def open_samples(data: bytes, image: Image.Image | None) -> Samples | None:
    """Returns None if Pillow's `image` has all that the file has. Without one, it is a TIFF."""
    if image is None:
        return _open_tiff(data, 0)
    bands, is_wide = len(image.getbands()), image.mode.startswith(("I", "F"))
    if image.format == "TIFF":
        tags = image.getexif()
        lacks_bits = image.mode in ("RGB", "RGBA") and np.max(tags[ExifTags.Base.BitsPerSample]) > 8
        lacks_bands = (
            image.mode in ("L", "RGB") and tags.get(ExifTags.Base.SamplesPerPixel, 1) > bands
        )
        return _open_tiff(data, image.tell()) if is_wide or lacks_bits or lacks_bands else None
    is_wide_png = image.format == "PNG" and data[24] == 16  # The header's bit depth.
    if not (is_wide or is_wide_png):
        return None

    def read() -> NDArray[Any]:
        import imagecodecs  # Seldom needed.

        return imagecodecs.png_decode(data) if is_wide_png else np.asarray(image)

    return Samples(
        size=image.width * image.height * bands * 2,
        read=read,
        orientation=image.getexif().get(ExifTags.Base.Orientation, 1),
        profile=image.info.get("icc_profile"),
        has_alpha=image.has_transparency_data,
        bands=bands,
    )


def as_bytes(samples: Samples, is_optional: bool, steps: Steps) -> Image.Image | None:
    """Scales the samples to 8 bits. If `is_optional`, None says to use Pillow's reading."""
    if samples.bands > 4 or (samples.bands == 2 and not samples.has_alpha):
        if is_optional and steps.is_first:
            return None
        raise InvalidInputError(
            f"The image has {samples.bands} bands, and any of them could be the picture. "
            "Export one band, or three as red, green and blue."
        )
    bands = np.atleast_3d(samples.read())
    colours = bands[..., : 3 if bands.shape[2] >= 3 else 1]
    low, high, step = _range(colours, samples)
    changes = [step] if (low, high) != _FULL_RANGE and bands.itemsize > 1 else []
    changes += ["zero is taken for white, as the file says"] * samples.is_inverted
    if samples.bands >= 3 and not samples.has_alpha and not samples.is_rgb:
        changes += ["the first three bands are taken for red, green and blue"]
    if not is_optional:
        steps.notes.extend(changes)
    elif not (changes and steps.takes(", and ".join(changes))):
        return None

    scaled = _scaled(colours, *((high, low) if samples.is_inverted else (low, high)))
    if samples.has_alpha and bands.shape[2] in (2, 4):
        alpha = bands[..., -1:]
        scaled = np.dstack([scaled, _scaled(alpha, 0, float(alpha.max()) or 1)])
    image = Image.fromarray(scaled[..., 0] if scaled.shape[2] == 1 else scaled)
    image.info["icc_profile"] = samples.profile
    image.getexif()[ExifTags.Base.Orientation] = samples.orientation
    return image


def _range(colours: NDArray[Any], samples: Samples) -> tuple[float, float, str]:
    """Returns the values that are to be black and white, and that step in words."""
    stride = 1 + max(colours.shape) // 512
    some = colours[::stride, ::stride]
    some = some[np.isfinite(some) & (some != samples.no_data)]
    is_float = colours.dtype.kind == "f"
    if samples.bits or not some.size:
        top = 2 ** (samples.bits or 8) - 1
    elif colours.dtype == np.uint16 and (samples.profile or not (some % 257).any()):
        top = 65_535  # An editor saved it, and uses the whole range however dark the picture is.
    else:
        low, high = np.quantile(some.astype(float), [_OUTLIERS, 1 - _OUTLIERS]).tolist()
        top = next((x for x in (1,) * is_float + _USUAL_TOPS if high <= x), 0)
        # One band in a narrow part of a wide range is a measurement, such as a temperature.
        is_faint = (
            high - low < _FAINT * top and (is_float or top > 4095)
            if colours.shape[2] == 1
            else high < _FAINT * top and is_float and top > 1
        )
        if not top or low < 0 or (is_faint and low < high):
            return low, high, "each image's least to greatest value is scaled to black to white"
    return 0, top, f"values of 0 to {top:,} are scaled to black to white"


def _scaled(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    scaled = np.empty(values.shape, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):  # No-data values lie far outside.
        for top in range(0, len(values), _ROWS_AT_ONCE):
            rows = values[top : top + _ROWS_AT_ONCE].astype(float)
            levels = (rows - black) * (255 / ((white - black) or 1))
            scaled[top : top + _ROWS_AT_ONCE] = np.nan_to_num(levels).clip(0, 255).round()
    return scaled


def _open_tiff(data: bytes, number: int) -> Samples:
    import tifffile  # Seldom needed.

    page = tifffile.TiffFile(io.BytesIO(data)).pages[number].aspage()
    if page.photometric > tifffile.PHOTOMETRIC.RGB or page.dtype is None or page.dtype.kind == "c":
        raise InvalidInputError("This kind of TIFF is not read. Export it as grey or RGB.")

    def read() -> NDArray[Any]:
        planes, _, height, width, _ = page.shaped
        first = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return (first[0] if planes == 1 else np.moveaxis(first, 0, -1)).reshape(height, width, -1)

    return Samples(
        size=page.nbytes,
        read=read,
        orientation=page.tags.valueof("Orientation", 1),
        profile=page.iccprofile,
        has_alpha=page.samplesperpixel in (2, 4) and any(page.extrasamples[-1:]),
        bands=page.samplesperpixel,
        bits=page.bitspersample if page.bitspersample not in (16, 32, 64) else None,
        is_inverted=page.photometric == tifffile.PHOTOMETRIC.MINISWHITE,
        is_rgb=page.photometric == tifffile.PHOTOMETRIC.RGB and page.samplesperpixel == 3,
        no_data=page.nodata if "GDAL_NODATA" in page.tags else None,
    )
