"""The report, the guard, `unknown` and corrections, on the real ViT-Tiny."""

import numpy as np
import pytest

from benchmarks.harness import Labelled
from coen import Edit
from tests.samples import accuracy, data_of, digits, hurried, patches


def test_the_report_tells_the_truth_and_names_what_is_wrong(model, teach):
    wrong = Labelled("0", digits("1", 1, start=91)[0].data)
    teach(digits("0134", 40))
    assessment = teach([*digits("8", 30), wrong]).report.assessment
    unseen = digits("01348", 30, start=100)
    predictions = model.classify(data_of(unseen))
    assert assessment.accuracy == pytest.approx(accuracy(predictions, unseen), abs=0.06)
    assert all(0 < x.judged < x.images for x in assessment.labels[:4])  # The rest fed the prompt.
    assert [x.change is None for x in assessment.labels] == [False] * 4 + [True]
    assert (assessment.suspects[0].name, assessment.suspects[0].looks_like) == ("0/30", "1")
    assert ("0", "1") in [(x.label, x.taken_for) for x in assessment.confusions]
    assert assessment.takeovers == []

    assert np.mean([p.unknown for p in predictions]) < 0.1
    assert all(p.unknown for p in model.classify(data_of(patches(["petals", "trees"], 5))))

    twin = teach(Labelled("O", x.data) for x in digits("0", 30, start=40))
    assert [(x.new_label, x.old_label) for x in twin.report.assessment.takeovers] == [("O", "0")]
    assert twin.activated  # Among the old labels alone, nothing is damaged.


def test_one_photo_a_label_gives_honest_confidence(teach, model):
    unseen, gaps = digits("0123456789", 10, start=100), []
    for draw in range(5):
        teach(digits("0123456789", 1, start=draw), replace=True)
        predictions = model.classify(data_of(unseen))
        gaps.append(np.mean([p.confidence for p in predictions]) - accuracy(predictions, unseen))
    assert abs(np.mean(gaps)) < 0.2  # ViT-Tiny is 17 points too sure of these look-alike labels.


def test_the_guard_holds_swapped_labels_back_also_when_applied_later(model, teach):
    hurried(model)
    teach(digits("014", 12))
    assert teach(digits("01", 1, start=60) + digits("7", 12)).activated
    swapped = teach(Labelled("10"[int(x.label)], x.data) for x in digits("01", 12, start=20))
    assert (swapped.version, swapped.activated, model.active) == (3, False, 2)
    assert "'0' from" in swapped.report.held_back
    assert not model.edit(Edit(apply_tasks=[3])).activated
    assert model.rollback(3) == 3


def test_a_correction_sticks_against_any_number_of_images_and_moves_no_other(model, teach):
    hurried(model)
    teach(digits("01", 15))
    odd, *others = data_of(digits("0", 6, start=20))
    assert model.correct(odd, "1").activated
    teach(digits("2", 20))
    assert [p.label for p in model.classify([odd, *others])] == ["1"] + ["0"] * 5
    model.correct(odd, "0")
    assert model.classify(odd)[0].label == "0"
