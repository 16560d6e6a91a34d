"""From an image's own colour space and transparency to opaque sRGB."""

import io
from functools import lru_cache

import numpy as np
import pillow_heif
from PIL import Image, ImageCms

from coen.data.preprocessing import Steps

# Code points of ITU-T H.273. Those of standard-definition video are as good as sRGB's.
_SRGB_PRIMARIES, _LINEAR, _PQ = (0, 1, 2, 5, 6, 7), 8, 16
_HDR_WHITE_NITS = 203
_NEARLY_WHITE = 240


def colour_profile(image: Image.Image, data: bytes, steps: Steps) -> bytes | None:
    """Returns the image's ICC profile, or one that says what its nclx box says."""
    if profile := image.info.get("icc_profile"):
        return bytes(profile)
    # Pillow does not report an AVIF's box, but libheif reads the container.
    is_avif = image.format == "AVIF" and pillow_heif.is_supported(data)
    nclx = (pillow_heif.open_heif(data).info if is_avif else image.info).get("nclx_profile")
    if not nclx:
        return None
    primaries, transfer = nclx["color_primaries"], nclx["transfer_characteristics"]
    if primaries in _SRGB_PRIMARIES and transfer not in (_LINEAR, _PQ):
        return None
    if not steps.takes("the colours that an nclx box describes are converted to sRGB"):
        return None
    names = (f"color_primary_{x}_{y}" for x in ("red", "green", "blue", "white") for y in "xy")
    return _icc_profile(tuple(nclx[name] for name in names), transfer)


def without_false_alpha(image: Image.Image, is_tiff: bool, steps: Steps) -> Image.Image:
    """Drops an alpha channel that is no transparency."""
    if image.mode not in ("LA", "RGBA"):
        return image
    counts = np.array(image.getchannel("A").histogram())
    # A cut-out is opaque in much of what shows. GDAL marks any fourth band as alpha.
    if is_tiff and np.count_nonzero(counts[1:]) > 1 and counts[1:-1].sum() > 3 * counts[-1]:
        step = "a last band that is marked as alpha, but is hardly ever opaque, is left out"
    elif not counts[1:].any() and image.convert("L").getcolors(1) is None:
        step = "an alpha channel that hides the whole picture is left out"
    else:
        return image
    return image.convert(image.mode.removesuffix("A")) if steps.takes(step) else image


def opaque_srgb(image: Image.Image, profile: bytes | None, steps: Steps) -> Image.Image:
    colours = image.convert(image.mode.removesuffix("A"))
    transform = _to_srgb(profile, colours.mode) if profile else None
    srgb = transform.apply(colours) if transform else colours.convert("RGB")
    if image.mode == colours.mode:
        return srgb
    alpha = image.getchannel("A")
    is_grey = _is_white_cut_out(srgb, alpha) and steps.takes("a white cut-out is put on grey")
    return Image.composite(
        srgb, Image.new("RGB", image.size, "grey" if is_grey else "white"), alpha
    )


def _is_white_cut_out(srgb: Image.Image, alpha: Image.Image) -> bool:
    opacity = np.asarray(alpha) / 255
    if opacity.mean() > 0.95:
        return False
    is_white = np.asarray(srgb).min(-1) >= _NEARLY_WHITE
    return bool(opacity[is_white].sum() > 0.9 * opacity.sum())


@lru_cache(maxsize=16)
def _icc_profile(chromaticities: tuple[float, ...], transfer: int) -> bytes:
    import imagecodecs  # Seldom needed.

    light = np.linspace(0, 1, 1024, dtype=np.float32)
    if transfer == _PQ:  # SMPTE ST 2084, with all that is brighter than white cut off.
        root = light ** (32 / 2523)
        nits = 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (
            8192 / 1305
        )
        light = (nits / _HDR_WHITE_NITS).clip(max=1)
    return imagecodecs.cms_profile(
        "rgb",
        primaries=chromaticities[:6],
        whitepoint=chromaticities[6:],
        transferfunction=light if transfer in (_LINEAR, _PQ) else "srgb",
    )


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
