import pytest

from coen import Model
from coen.errors import DamagedStoreError, InvalidInputError
from coen.store.folder import FolderStorage
from coen.store.records import Pointer
from coen.store.versions import Versions
from tests.samples import data_of, digits


def test_versions_share_files_and_hold_no_image(model, teach, tmp_path):
    images = digits("01", 3)
    teach(images)
    teach(digits("2", 3))
    first, second = model.versions()
    shard = "memory/0.safetensors"
    assert first.files[shard] == second.files[shard]
    stored = b"".join(p.read_bytes() for p in (tmp_path / "store").rglob("*") if p.is_file())
    assert not any(image.data in stored for image in images)


def test_a_damaged_file_is_never_served_or_rolled_back_to(model, teach, tmp_path, backbone):
    teach(digits("01", 3))
    teach(digits("2", 3))
    path = tmp_path / "store/models/default/files" / model.versions()[0].files["router.safetensors"]
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    reopened = Model(tmp_path / "store", backbone=backbone)
    with pytest.raises(DamagedStoreError, match=path.name):
        reopened.classify(data_of(digits("0", 1)), version=1)
    with pytest.raises(DamagedStoreError, match=path.name):
        reopened.rollback()
    assert reopened.active == 2


def test_a_later_format_is_refused():
    with pytest.raises(DamagedStoreError, match="Upgrade"):
        Pointer.from_bytes(b'{"format": 2}')


@pytest.mark.parametrize("name", ["", "..", "a/b", "a\\b", ".hidden", "a\n", "x" * 65])
def test_a_model_name_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(InvalidInputError, match="cannot name a model"):
        Versions(FolderStorage(tmp_path), name)
