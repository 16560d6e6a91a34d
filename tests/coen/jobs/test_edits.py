"""Changing and removing what was learnt, without the images."""

import zipfile

import pytest

from benchmarks.harness import Labelled
from coen import Edit, Model
from coen.embeddings.shards import StoredBank
from coen.errors import ConflictError, InvalidInputError, NotFoundError
from tests.samples import data_of, digits, hurried, patches

PROBES = data_of(digits("012", 2, start=50))


def labels(model):
    return model.store.version(None).labels


def stored(tmp_path):
    return b"".join(p.read_bytes() for p in (tmp_path / "store").rglob("*") if p.is_file())


@pytest.fixture
def model(model, tmp_path):
    for number, images in enumerate([digits("01", 5), digits("2", 5)]):
        with zipfile.ZipFile(archive := tmp_path / f"{number}.zip", "w") as task:
            for row, (label, data) in enumerate(images):
                task.writestr(f"{label}/photo-{label}{row % 5}.png", data)
        model.learn(archive)
    return model


@pytest.mark.parametrize("edit", [Edit(drop_labels=["2"]), Edit(drop_tasks=[2])])
def test_dropping_gives_the_answers_of_never_having_learnt(model, edit):
    dropped = model.edit(edit).report.dropped
    assert (dropped.images, dropped.versions) == (5, [2])
    assert model.classify(PROBES) == model.classify(PROBES, version=1)


def test_renaming_changes_only_the_name(model):
    before = model.classify(PROBES)
    model.edit(Edit(rename={"0": "1", "1": "0", "2": "two"}))
    after = model.classify(PROBES)
    assert [p.label for p in after] == [{"0": "1", "1": "0", "2": "two"}[p.label] for p in before]
    assert [p.confidence for p in after] == pytest.approx([p.confidence for p in before], abs=1e-5)


def test_merging_relabelling_and_dropping_by_name(model):
    model.edit(
        Edit(drop_images=["photo-00.png"], relabel={"1/photo-10.png": "0"}, merge={"2": "1"})
    )
    assert (labels(model), len(model.images(label="0")), len(model.images())) == (["0", "1"], 5, 14)
    assert model.classify(digits("1", 1)[0].data)[0].label == "0"
    change = model.diff(2, 3)
    assert (change.removed_labels, change.removed_images, change.relabelled_images) == (["2"], 1, 6)


def test_dropping_a_task_gives_moved_images_their_label_back(model, teach):
    teach([Labelled("0", digits("2", 1)[0].data)])
    model.edit(Edit(drop_tasks=[3]))
    assert model.images() == model.images(version=2)


def test_replacing_a_label_s_images(model, teach):
    result = teach([Labelled("2", x.data) for x in patches(["sky"], 5)], replace=True)
    assert (result.activated, result.report.dropped.images) == (True, 5)
    assert {image.task for image in model.images(label="2")} == {model.versions()[-1].task}
    assert model.classify(data_of(patches(["sky"], 1, start=9)))[0].label == "2"


def test_a_rolled_back_task_is_applied_later_with_its_prompt(model, teach):
    hurried(model)
    assert teach(patches(["sky", "petals"], 20)).report.trained_entry == 1
    model.rollback()
    assert teach(digits("34", 20)).report.trained_entry == 1
    assert model.edit(Edit(apply_tasks=[3])).activated
    assert [entry.labels for entry in model.report().assessment.pool][-1] == ["petals", "sky"]
    unseen = patches(["sky", "petals"], 1, start=30) + digits("4", 1, start=50)
    assert [p.label for p in model.classify(data_of(unseen))] == ["sky", "petals", "4"]
    assert model.edit(Edit(drop_labels=["sky"])).report.dropped.prompts == [2]


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (Edit(), InvalidInputError),
        (Edit(drop_images=["absent.png"]), NotFoundError),
        (Edit(drop_labels=["0", "1", "2"]), ConflictError),
        (Edit(rename={"0": "1"}), ConflictError),
        (Edit(rename={"0": "1 "}), InvalidInputError),
        (Edit(merge={"0": "absent"}), NotFoundError),
        (Edit(apply_tasks=[2]), ConflictError),
    ],
)
def test_a_bad_edit_changes_nothing(model, edit, error):
    with pytest.raises(error):
        model.edit(edit)
    assert len(model.versions()) == 2


def test_a_purge_leaves_no_trace_and_frees_nothing_in_use(model, teach, tmp_path, backbone):
    (secret,) = [image for image in model.images() if "photo-23" in image.name]
    bank = StoredBank.from_files(model.store.files(model.store.version(None))).bank
    embedding = bank.queries[bank.examples.index(secret)].numpy().tobytes()
    traces = [secret.sha256.encode(), b"photo-23", embedding]
    model.edit(Edit(drop_images=[secret.sha256]))
    teach(digits("3", 2))
    assert model.purge(dry_run=True) == [2]
    assert [trace in stored(tmp_path) for trace in traces] == [True] * 3

    answers = model.classify(PROBES)
    assert model.purge() == [2]
    assert [trace in stored(tmp_path) for trace in traces] == [False] * 3
    reopened = Model(tmp_path / "store", backbone=backbone)
    assert reopened.classify(PROBES) == answers
    assert [reopened.rollback(version) for version in (1, 3)] == [1, 3]
    with pytest.raises(NotFoundError, match="purged"):
        reopened.rollback(2)


def test_pruning_spares_the_active_version_and_reuses_no_number(model, teach):
    teach(digits("3", 1))
    model.rollback(1)
    assert model.prune(keep=1) == [2]
    assert model.prune([3]) == [3]
    with pytest.raises(ConflictError, match="is active"):
        model.prune([1])
    assert teach(digits("4", 1)).version == 4
    assert [event.action for event in model.history()][-5:] == [
        *("rollback", "remove", "remove", "learn", "activate")
    ]


def test_a_deleted_model_s_name_starts_afresh(model, teach, tmp_path):
    model.classify(PROBES, version=1)
    model.delete()
    assert b"photo-" not in stored(tmp_path)
    assert teach(digits("7", 1)).version == 1
    assert model.classify(PROBES[0])[0].label == "7"


def test_an_export_answers_alike_elsewhere_and_goes_on_learning(model, storage, tmp_path, backbone):
    model.export_version(bundle := tmp_path / "v.coen")
    other = Model(storage, "other", backbone=backbone)
    assert other.import_version(bundle).version == 1
    assert other.classify(PROBES) == model.classify(PROBES)
    assert other.correct(PROBES[0], "new").activated
    assert len(other.images()) == 16

    data = bundle.read_bytes()
    bundle.write_bytes(data[:9000] + bytes([data[9000] ^ 1]) + data[9001:])
    with pytest.raises(InvalidInputError, match="not a whole version"):
        other.import_version(bundle)


def test_an_edit_shows_its_progress_and_can_be_cancelled(model):
    stages = []

    def cancel_at_the_check(stage, share):
        stages.append(stage)
        if stage == "checking the version":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.edit(Edit(drop_labels=["2"]), on_progress=cancel_at_the_check)
    assert (stages[0], len(model.versions())) == ("fitting heads", 2)
