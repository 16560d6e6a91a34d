"""The subspace head, on labels that share their mean and differ in how they vary."""

import pytest
import torch

from coen.embeddings.bank import EmbeddingBank
from coen.evaluation.guard import Evidence, reason_to_hold
from coen.heads import subspaces
from coen.jobs.edits import edited
from coen.jobs.spec import Edit
from tests.points import WIDTH, answers, changed, fitted, held, noise, points

LARGE = ["__metadata__", "a", "b"]


@pytest.fixture(autouse=True)
def low_rank(monkeypatch):
    monkeypatch.setattr(subspaces, "RANK", 8)


def varied(label, count, task="t"):
    along = noise(f"{label} {task} along", count, 4) @ noise(f"{label} axes", 4, WIDTH)
    return points("shared", count, f"{label} {task}", spread=1) + 0.7 * along


def images(labels):
    return EmbeddingBank.join([held(label, varied(label, 200)) for label in labels])


def taught(labels):
    return fitted(images(labels))


def edit(files, **changes):
    return changed(files, lambda state: edited(state, Edit(**changes), None, None)).files


def linear(files):
    return {name: data for name, data in files.items() if not name.startswith("subspaces/")}


def test_it_separates_what_a_linear_head_cannot_and_leaves_a_small_label_its_share():
    files = fitted(held("c", points("c", 5)), taught(LARGE))
    x = torch.cat([varied(label, 100, "new") for label in LARGE])
    truth = torch.arange(3).repeat_interleave(100)
    refined, plain = answers(files, x)[0], answers(linear(files), x)[0]
    assert (refined.argmax(1) == truth).float().mean() > 0.9
    assert (plain.argmax(1) == truth).float().mean() < 0.5
    torch.testing.assert_close(refined[:, 3], plain[:, 3])
    torch.testing.assert_close(answers(files, x[7:8])[0], refined[7:8], atol=1e-9, rtol=0)


def test_the_report_and_the_guard_judge_what_is_served():
    first = changed(None, lambda state: state.adding(images(LARGE), {}))
    assert min(label.accuracy for label in first.assessment.labels) > 0.85
    assert first.assessment.suspects == []

    # To the linear head, which cannot tell these labels apart anyway, nothing changes.
    swapped = [held(x, varied(y, 200, "more"), "more") for x, y in ("ab", "ba")]
    second = changed(first.files, lambda state: state.adding(EmbeddingBank.join(swapped), {}))
    reason = reason_to_hold(Evidence(second.comparison, dict.fromkeys(LARGE, 200)))
    assert "'a' from" in reason


def test_it_does_not_favour_the_larger_of_two_labels():
    sizes = {"a": 600, "b": 110}
    files = fitted(EmbeddingBank.join([held(x, points("same", n, x)) for x, n in sizes.items()]))
    share = answers(files, points("same", 1000, "new"))[0].mean(0)
    assert share.tolist() == pytest.approx([0.5, 0.5], abs=0.05)


def test_an_edit_fits_only_the_labels_that_it_changes(monkeypatch):
    # An edit first, since the first after a version is stored sees its embeddings as new.
    files, sizes, fit = edit(taught(LARGE), rename={"b": "z"}), [], subspaces.Subspace.of
    monkeypatch.setattr(subspaces.Subspace, "of", lambda x: sizes.append(len(x)) or fit(x))
    edit(files, drop_labels=["a"])
    assert sizes == []
    after = edit(files, drop_images=["0 a t"])
    assert len(sizes) == 2  # To serve, and to judge.
    changes = [x for x in after if x.startswith("subspaces/0-") and after[x] != files[x]]
    assert len(changes) == 1


def test_a_dropped_label_leaves_no_trace():
    dropped, never = edit(taught(LARGE), drop_labels=["a"]), taught(["__metadata__", "b"])
    heads = [x for x in never if not x.startswith(("memory/", "dropped"))]
    assert {x: dropped[x] for x in heads} == {x: never[x] for x in heads}
    assert dropped.keys() - never.keys() <= {"dropped.safetensors", "dropped.json"}


def test_copies_of_one_image_do_not_break_the_fit():
    x = torch.eye(WIDTH)[:2]
    for spread in (0, 1e-3, 0.1):
        parts = [held(y, x[n] + spread * noise(y, 300, WIDTH)) for n, y in enumerate("ab")]
        assert answers(fitted(EmbeddingBank.join(parts)), x)[0].diagonal().min() > 0.9
