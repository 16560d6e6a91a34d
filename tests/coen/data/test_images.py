import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from coen.data.images import decode
from coen.data.preprocessing import FIRST_PREPROCESSING, PREPROCESSING, Steps
from coen.errors import InvalidInputError, TooLargeError
from tests.samples import encode, photo


def difference(data, image):
    expected = image.convert("RGB").resize((64, 64), Image.Resampling.BICUBIC)
    return np.abs(decode(data, 64) - np.asarray(expected, dtype=float)).mean()


@pytest.mark.parametrize(
    "kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "PPM"]
)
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


def tiff(array, photometric="minisblack", **options):
    tifffile.imwrite(buffer := io.BytesIO(), array, photometric=photometric, **options)
    return buffer.getvalue()


def with_value(array, value):
    array = array.copy()
    array[:3, :3] = value
    return array


RGB, GREY = np.asarray(photo(), np.uint16), np.asarray(photo().convert("L"), np.uint16)
WITH_INFRARED = np.dstack([RGB, GREY // 2 + 20])
PLANES = np.moveaxis(RGB, 2, 0)
COLOUR_FILES = {
    "12 bits in a PNG": imagecodecs.png_encode(RGB * 16),
    "10 bits in a compressed TIFF": tiff(RGB * 4, "rgb", compression="lzw"),
    "14 bits with hot pixels": tiff(with_value(RGB * 64, 65_535), "rgb"),
    "16 bits": tiff(RGB * 256 + 7, "rgb"),
    "planes that are not called RGB": tiff(PLANES * 16, planarconfig="separate"),
    "bytes in planes": tiff(PLANES.astype(np.uint8), planarconfig="separate"),
    "floats up to 1": tiff(RGB.astype(np.float32) / 255, "rgb"),
    "floats up to 255, with gaps": tiff(with_value(RGB.astype(float), np.nan), "rgb"),
    "floats around 0": tiff(RGB.astype(np.float32) / 127.5 - 1, "rgb"),
    "infrared as alpha": tiff(WITH_INFRARED.astype(np.uint8), "rgb", extrasamples=[2]),
    "12-bit infrared as alpha": tiff(WITH_INFRARED * 16, "rgb", extrasamples=[2]),
    "infrared as a band": tiff(WITH_INFRARED * 16, planarconfig="contig"),
    "turned": tiff(np.rot90(RGB * 16), "rgb", extratags=[(274, "H", 1, 6)]),
    "alpha that hides all": encode(Image.fromarray(np.dstack([RGB, 0 * GREY]).astype(np.uint8))),
    "no end marker": encode(photo(), "JPEG", quality=95)[:-2],
    "progressive, no end marker": encode(photo(), "JPEG", quality=95, progressive=True)[:-2],
}
GREY_FILES = {
    "8 bits in 16": imagecodecs.png_encode(GREY),
    "12 bits in a PGM": encode(Image.fromarray(GREY * 16), "PPM"),
    "packed 12 bits": tiff(GREY * 16, bitspersample=12),
    "hundredths of a kelvin": tiff(GREY + 29_315),
    "degrees": tiff(GREY.astype(np.float32) / 100 + 20),
    "signed": tiff(GREY.astype(np.int16) * 8 - 1000),
    "no data": tiff(
        np.vstack([GREY[:1] * 0 - 9999.0, GREY[1:]]), extratags=[(42113, "s", 0, "-9999")]
    ),
    "white is zero": tiff(65_535 - GREY * 257, "miniswhite"),
}


@pytest.mark.parametrize("name", COLOUR_FILES | GREY_FILES)
def test_samples_of_any_range_give_the_picture(name):
    expected = photo() if name in COLOUR_FILES else photo().convert("L")
    assert difference((COLOUR_FILES | GREY_FILES)[name], expected) < 3


def test_a_tiff_s_thumbnail_is_passed_over():
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(np.zeros((6, 8, 3), np.uint8), subfiletype=1)
        file.write(RGB * 16)
    assert difference(buffer.getvalue(), photo()) < 3


def test_16_bits_with_a_colour_profile_have_their_whole_range():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    dark = photo().point(lambda x: x // 8)
    assert difference(tiff(RGB * 32, "rgb", iccprofile=srgb), dark) < 1


def test_a_dark_picture_that_was_saved_in_16_bits_stays_dark():
    assert difference(imagecodecs.png_encode(RGB // 8 * 257), photo().point(lambda x: x // 8)) < 1


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_cut_out_goes_on_white_unless_it_is_white(kind):
    for colour, behind in (("red", 255), ("white", 128)):
        image = Image.new("RGBA", (64, 64))
        image.paste(colour, (16, 16, 48, 48))
        pixels = decode(encode(image, kind), 64)
        assert (pixels[0, 0].tolist(), pixels[32, 32, 0]) == ([behind] * 3, 255)


@pytest.mark.parametrize("kind", ["AVIF", "HEIF"])
def test_a_gamut_that_an_nclx_box_gives_is_applied(kind):
    data = encode(Image.new("RGB", (64, 64), (200, 100, 50)), kind, save_nclx_profile=True)
    start = data.index(b"colrnclx") + 8
    display_p3 = data[:start] + struct.pack(">H", 12) + data[start + 2 :]
    # That colour of Display P3, in sRGB.
    assert np.abs(decode(display_p3, 1).flatten().astype(int) - [215, 93, 31]).max() < 5


def test_one_bad_exif_tag_does_not_cost_the_orientation():
    # XResolution is text, where it should be a fraction.
    tags = struct.pack("<HHLL", 0x0112, 3, 1, 6) + struct.pack("<HHL4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<LH", 8, 2) + tags + bytes(4)
    assert difference(encode(photo().rotate(90, expand=True), "JPEG", exif=exif), photo()) < 3


def test_a_png_may_carry_a_long_history():
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 2**21, zip=True)
    assert difference(encode(photo(), pnginfo=text), photo()) < 1


def test_the_first_preprocessing_reads_as_it_did_and_says_so():
    new, first = Steps(PREPROCESSING), Steps(FIRST_PREPROCESSING)
    data = imagecodecs.png_encode(np.full((9, 9, 3), 4000, np.uint16))
    assert (decode(data, 1, new)[0, 0, 0], decode(data, 1, first)[0, 0, 0]) == (249, 15)
    assert new.notes == ["values of 0 to 4,095 are scaled to black to white"]
    assert "keeps the preprocessing that it was taught with" in first.notes[0]
    # It refused floats, so reading them moves no answer.
    floats = COLOUR_FILES["floats up to 1"]
    assert (decode(floats, 9, first) == decode(floats, 9)).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"some notes", "Not an image"),
        (encode(photo(), "TGA"), "Not an image"),
        (encode(photo(), "JPEG")[:9000], "damaged"),
        (encode(photo(), "JPEG", progressive=True)[:4000], "damaged"),
        (tiff(np.zeros((9, 9, 13), np.uint16), planarconfig="contig"), "13 bands"),
        (tiff(np.zeros((5, 9, 9), np.uint8), planarconfig="separate"), "5 bands"),
    ],
    ids=["empty", "text", "other format", "cut short", "progressive", "13 bands", "5 planes"],
)
def test_a_bad_image_is_refused_with_its_cause(data, message):
    with pytest.raises(InvalidInputError, match=message):
        decode(data, 64)


def test_too_many_pixels_are_refused():
    with pytest.raises(TooLargeError, match="too many pixels"):
        decode(encode(Image.new("1", (15_000, 15_000))), 64)
