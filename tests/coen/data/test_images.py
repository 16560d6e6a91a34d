import numpy as np
import pytest
from PIL import Image, ImageCms

from coen.data.images import decode
from coen.errors import InvalidInputError, TooLargeError
from tests.samples import encode, photo


def difference(data, image):
    expected = image.convert("RGB").resize((64, 64), Image.Resampling.BICUBIC)
    return np.abs(decode(data, 64) - np.asarray(expected, dtype=float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF"])
def test_every_format_gives_the_picture(kind):
    assert difference(encode(photo(), kind), photo()) < 3


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("L", "JPEG"), ("P", "PNG")])
def test_every_mode_gives_the_picture(mode, kind):
    image = photo().convert(mode)
    assert difference(encode(image, kind), image) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # Show it turned a quarter clockwise.
    assert difference(encode(photo().rotate(90, expand=True), kind, exif=exif), photo()) < 3


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparency_goes_on_white(mode):
    assert (decode(encode(Image.new(mode, (9, 9))), 4) == 255).all()


def test_sixteen_bits_are_scaled_and_not_clipped():
    grey = Image.fromarray(np.full((9, 9), 100 * 257, dtype=np.uint16))
    assert (decode(encode(grey), 4) == 100).all()


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    red = Image.new("RGB", (9, 9), "red")
    assert decode(encode(red, icc_profile=swapped), 1).flatten().tolist() == [0, 0, 255]
    assert decode(encode(red, icc_profile=b"broken"), 1).flatten().tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"some notes", "Not an image"),
        (encode(photo(), "PPM"), "Not an image"),
        (encode(photo(), "JPEG")[:9000], "damaged"),
        (encode(photo().convert("F"), "TIFF"), "floating-point"),
    ],
    ids=["empty", "text", "other format", "cut short", "float"],
)
def test_a_bad_image_is_refused_with_its_cause(data, message):
    with pytest.raises(InvalidInputError, match=message):
        decode(data, 64)


def test_too_many_pixels_are_refused():
    with pytest.raises(TooLargeError, match="too many pixels"):
        decode(encode(Image.new("1", (14_000, 14_000))), 64)
