import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms.v2 import functional as F

from coen.data.images import decode
from coen.data.in_memory import named_contents, open_pairs
from coen.errors import InvalidInputError
from tests.samples import as_files, digits, encode, patches, photo, write_folder

ARRAY = np.asarray(photo())
TENSOR = F.pil_to_tensor(photo())


def pixels(images):
    return [decode(data, 64) for _, data in named_contents(images)]


def turned():
    (exif := Image.Exif())[0x0112] = 6
    return Image.open(io.BytesIO(encode(photo().rotate(90, expand=True), exif=exif)))


FORMS = {
    "PIL": photo,
    "PIL with an orientation": turned,
    "PIL with alpha": lambda: photo().convert("RGBA"),
    "file": lambda: io.BytesIO(encode(photo())),
    "array": lambda: ARRAY,
    "array, channels first": lambda: np.moveaxis(ARRAY, 2, 0),
    "array of int64": lambda: ARRAY.astype(int),
    "array of floats to 255": lambda: ARRAY.astype(np.float32),
    "array of 16 bits": lambda: ARRAY.astype(np.uint16) * 257,
    "tensor": lambda: TENSOR,
    "tensor of floats": lambda: (TENSOR / 255).requires_grad_(),
    "batch": lambda: TENSOR[None],
    "generator": lambda: (x for x in [ARRAY]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_pixels_that_the_file_does(form):
    assert np.array_equal(pixels(FORMS[form]()), [decode(encode(photo()), 64)])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "CMYK", "I;16", "F"])
def test_a_pil_image_of_any_mode_gives_the_picture_and_is_left_alone(mode):
    image = photo().convert("L").convert(mode)
    before = image.tobytes()
    assert np.abs(pixels(image)[0].astype(int) - pixels(photo().convert("L"))[0]).mean() < 8
    assert image.tobytes() == before


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ((TENSOR / 255 - 0.45) / 0.22, "before any normalisation"),
        (torch.full((3, 8, 8), 2.2), "before any normalisation"),
        (np.full((8, 8), np.nan), "not of 0 to 1"),
        (np.zeros((10, 28, 28), np.uint8), r"shape \(10, 28, 28\)"),
        (np.zeros((0, 8, 3), np.uint8), "shape"),
        ([None], "Image 0: A NoneType is no image"),
        (io.StringIO("text"), "is no image"),
        ("nowhere.jpg", "nowhere.jpg: The file cannot be read"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_is_no_image_is_refused_with_its_cause(image, message):
    with pytest.raises(InvalidInputError, match=message):
        pixels(image)


def labels_of(pairs):
    with open_pairs(pairs, lambda data: decode(data, 64)) as dataset:
        return [label for _, label in dataset.labelled]


def test_a_dataset_s_numbers_stand_for_its_classes(tmp_path):
    folder = ImageFolder(write_folder(tmp_path, as_files(patches(["sky", "trees"], 1))))
    assert labels_of(folder) == ["sky", "trees"]
    assert labels_of(Subset(ConcatDataset([folder, folder]), [3, 0])) == ["trees", "sky"]
    numbered = TensorDataset(torch.rand(2, 1, 8, 8), torch.tensor([7, 3]))
    assert labels_of(numbered) == ["7", "3"]
    with pytest.raises(InvalidInputError, match="different classes"):
        labels_of(ConcatDataset([folder, numbered]))
    with pytest.raises(InvalidInputError, match="for a DataLoader its `dataset`"):
        labels_of(DataLoader(numbered))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([], "no images"),
        ([{"image": ARRAY, "label": "x"}], "Item 0: It is not a pair"),
        ([(ARRAY, "x"), (ARRAY, 0.5)], r"Item 1: Its label, 0\.5, is not text"),
        ([(ARRAY, None)], "is not text"),
    ],
)
def test_what_is_no_pair_is_refused_with_its_cause(pairs, message):
    with pytest.raises(InvalidInputError, match=message):
        labels_of(pairs)


def test_a_model_learns_classifies_and_corrects_without_files(model):
    pairs = [(Image.open(io.BytesIO(data)), label) for label, data in digits("01", 4)]
    assert model.dry_run(iter(pairs)).labels == {"0": 4, "1": 4}
    assert model.versions() == []
    assert model.learn(iter([*pairs, (ARRAY, "view")])).report.images == 9
    assert model.learn([(TENSOR, "view")]).report.already_held == 1
    assert [x.label for x in model.classify([np.asarray(pairs[0][0]), TENSOR])] == ["0", "view"]
    assert model.correct(photo(), "pagoda").report.relabelled == 1
    assert model.classify(encode(photo()))[0].label == "pagoda"
