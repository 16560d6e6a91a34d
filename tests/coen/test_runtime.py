from concurrent.futures import ThreadPoolExecutor

from coen import Model, runtime
from tests.samples import digits


def test_a_version_is_loaded_once_until_it_is_the_least_recently_used(
    teach, tmp_path, backbone, monkeypatch
):
    for label in "012":
        teach(digits(label, 1))
    monkeypatch.setattr(runtime, "LOADED_VERSIONS", 2)
    model = Model(tmp_path / "store", backbone=backbone)
    recipe, loads = model.runtime.recipe("coen"), []
    load = recipe.load
    monkeypatch.setattr(recipe, "load", lambda files: loads.append(1) or load(files))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(model.load, [1] * 8))
    assert len(loads) == 1
    for version, total in [(2, 2), (1, 2), (3, 3), (1, 3), (2, 4)]:
        model.load(version)
        assert len(loads) == total
