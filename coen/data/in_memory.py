"""Images as a program holds them. Each becomes a file's bytes, and is then read like any file."""

import hashlib
import io
import operator
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils import data as torch_data

from coen.data.files import File, local_file
from coen.data.images import Pixels, upright
from coen.data.labelled import Dataset
from coen.data.labels import normalised
from coen.data.limits import MAX_TASK_BYTES, Allowance, check_file_count
from coen.data.spool import Spool
from coen.errors import InvalidInputError

type ImageSource = str | PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any] | Tensor
type Pairs = Iterable[tuple[ImageSource, str | int]] | torch_data.Dataset[Any]

_CHANNELS = (1, 3, 4)
_MAX_UNREDUCED_BYTES = 2**18


def named_contents(images: ImageSource | Iterable[ImageSource]) -> Iterator[tuple[str, bytes]]:
    """Yields each image's name, for error messages, and its bytes."""
    for number, image in enumerate([images] if _is_one(images) else _items(images)):
        name = str(image) if isinstance(image, str | PathLike) else f"Image {number}"
        with _naming(name):
            data = file_bytes(image)
        yield name, data


@contextmanager
def open_pairs(pairs: Pairs, decode: Callable[[bytes], Pixels]) -> Iterator[Dataset]:
    """Reads the pairs once. Their images wait in a temporary file, and not in memory."""
    classes, labelled, has_numbers = _classes(pairs), [], False
    with tempfile.TemporaryFile() as scratch:
        spool = Spool(scratch, Allowance(MAX_TASK_BYTES))
        for number, pair in enumerate(_items(pairs)):
            check_file_count(number + 1)
            with _naming(f"Item {number}"):
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise InvalidInputError("It is not a pair of (image, label).")
                image, label = pair
                has_numbers |= not isinstance(label, str)
                if isinstance(image, str | PathLike):
                    file = local_file(Path(image))
                else:
                    file = File((f"item {number}",), spool.add(reduced_bytes(image, decode)))
                labelled.append((file, _label(label, classes)))
        if not labelled:
            raise InvalidInputError("There are no images to learn.")
        meaning = "stand for the dataset's `classes`" if classes else "are written as text"
        notes = [
            f"The labels are those given with the images.{f' Numbers {meaning}.' * has_numbers}"
        ]
        yield Dataset(labelled, [], notes)


def single_image(data: bytes, label: str, name: str | None) -> Dataset:
    """Returns a dataset of one image, named by `name` or else by its hash."""
    name = normalised(name or hashlib.sha256(data).hexdigest()[:12])
    return Dataset([(File((name,), partial(io.BytesIO, data)), normalised(label))])


def file_bytes(image: object) -> bytes:
    match image:
        case bytes() | bytearray() | memoryview():
            return bytes(image)
        case str() | PathLike():
            return local_file(Path(image)).read()
        case Image.Image():
            return _encoded(image)
        case Tensor():
            tensor = image.detach().cpu()
            array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
            return _encoded_array(_channels_last(array, usually_first=True))
        case np.ndarray():
            return _encoded_array(_channels_last(image, usually_first=False))
        case io.Reader() if not isinstance(image, io.TextIOBase):
            return bytes(image.read())
    raise InvalidInputError(
        f"A {type(image).__name__} is no image. Give a path, bytes, a binary file, a PIL image, "
        "an array or a tensor."
    )


def reduced_bytes(image: object, decode: Callable[[bytes], Pixels]) -> bytes:
    """Like `file_bytes`, but large raw pixels give way to the few that the backbone sees."""
    data = file_bytes(image)
    if isinstance(image, Image.Image | Tensor | np.ndarray) and len(data) > _MAX_UNREDUCED_BYTES:
        return _encoded_array(decode(data))
    return data


def _is_one(images: object) -> bool:
    if isinstance(images, Tensor | np.ndarray):
        return images.ndim in (0, 2, 3)  # One axis can only be of paths or other images.
    kinds = (str, PathLike, bytes, bytearray, memoryview, io.Reader)
    return isinstance(images, kinds) or not isinstance(images, Iterable | torch_data.Dataset)


def _items(items: Any) -> Iterable[Any]:
    if isinstance(items, Mapping):
        raise InvalidInputError("A mapping has no one order of images and labels. Give pairs.")
    # A map-style dataset need not raise IndexError at its end, so it cannot be looped over.
    return items if isinstance(items, Iterable) else (items[n] for n in range(len(items)))


def _classes(pairs: Any) -> Sequence[str]:
    """Returns the names that torchvision's datasets keep for their numbered labels."""
    if isinstance(pairs, torch_data.Subset):
        return _classes(pairs.dataset)
    if isinstance(pairs, torch_data.ConcatDataset):
        first, *rest = map(_classes, pairs.datasets)
        if any(other != first for other in rest):
            raise InvalidInputError("The joined datasets number different classes. Learn each.")
        return first
    # A transformed label is no place in `classes`.
    return [] if getattr(pairs, "target_transform", None) else list(getattr(pairs, "classes", []))


def _label(label: Any, classes: Sequence[str]) -> str:
    if isinstance(label, str):
        return normalised(str(label))
    try:
        number = operator.index(label)
    except TypeError:
        raise InvalidInputError(
            f"Its label, {label!r:.60}, is not text or a whole number."
        ) from None
    if classes and not 0 <= number < len(classes):
        raise InvalidInputError(f"Its label, {number}, is not one of the dataset's classes.")
    return normalised(str(classes[number] if classes else number))


def _channels_last(array: NDArray[Any], usually_first: bool) -> NDArray[Any]:
    if array.ndim == 2 and array.size:
        return array
    if array.ndim == 3 and array.size:
        is_first, is_last = array.shape[0] in _CHANNELS, array.shape[2] in _CHANNELS
        if is_first or is_last:
            last = (
                np.moveaxis(array, 0, -1) if is_first and (usually_first or not is_last) else array
            )
            return last[..., 0] if last.shape[2] == 1 else last
    raise InvalidInputError(
        f"The shape {array.shape} is not that of one image, with 1, 3 or 4 channels. For a stack "
        "of grey images give a list, and for a DataLoader its `dataset`."
    )


def _encoded_array(array: NDArray[Any]) -> bytes:
    if array.dtype == np.uint16:  # Its range is found as a file's is.
        import imagecodecs

        return bytes(imagecodecs.png_encode(np.ascontiguousarray(array), level=0))
    if array.dtype != np.uint8:
        low, high = (
            (float(array.min()), float(array.max())) if array.dtype.kind in "biuf" else (-1, -1)
        )
        is_float = array.dtype.kind in "bf"
        # What a Normalize gives is below 0, or else only a little above 1.
        if not (low >= -0.01 and high < 255.5) or (is_float and 1.01 < high < 16):
            raise InvalidInputError(
                f"Its {array.dtype} values are not of 0 to 1, or of 0 to 255. Give the image as it "
                "is before any normalisation."
            )
        array = (
            (array * (255 if is_float and high <= 1.01 else 1))
            .round()
            .clip(0, 255)
            .astype(np.uint8)
        )
    return _encoded(Image.fromarray(array))


def _encoded(image: Image.Image) -> bytes:
    """Without loss, and without the cost of compressing."""
    buffer, profile = io.BytesIO(), image.info.get("icc_profile")
    image = upright(image.copy()) if image.getexif() else image
    if image.has_transparency_data:  # In a TIFF, alpha could be taken for a band.
        image = image if image.mode in ("LA", "RGBA") else image.convert("RGBA")
        image.save(buffer, "PNG", compress_level=0, icc_profile=profile)
    else:
        # A new image has none of a file's tags, so the same pixels always give the same bytes.
        image = image.convert("RGB") if image.mode in ("P", "YCbCr", "HSV") else image.copy()
        image.info = {}
        image.save(buffer, "TIFF", icc_profile=profile)
    return buffer.getvalue()


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (InvalidInputError, OSError, ValueError) as error:
        raise InvalidInputError(f"{name}: {error}") from None
