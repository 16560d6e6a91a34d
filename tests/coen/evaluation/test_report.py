"""The report, the guard, `unknown` and corrections, on the real ViT-Tiny."""

import numpy as np
import pytest

from benchmarks.harness import Labelled
from coen import Edit
from coen.errors import ConflictError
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
    assert not twin.activated
    assert "'O' takes" in twin.report.held_back


def test_the_headline_counts_the_labels_that_it_could_not_judge(model, teach):
    assessment = teach(digits("01", 8) + digits("47", 1)).report.assessment
    assert (assessment.accuracy, assessment.unjudged_labels) == (1, 2)
    assert assessment.caveats[0].startswith("2 of 4 labels could not be judged")


def test_the_change_compares_both_versions_on_the_same_images(model, teach):
    hurried(model, pool="no-prompts")
    teach(digits("13589", 4))
    candidates, unseen = digits("13589", 50, start=10), digits("13589", 30, start=100)
    sureness = [p.confidence for p in model.classify(data_of(candidates))]
    before = accuracy(model.classify(data_of(unseen)), unseen)
    result = teach(candidates[n] for n in np.argsort(sureness)[:60])
    true_change = accuracy(model.classify(data_of(unseen)), unseen) - before
    assessment = result.report.assessment
    assert result.activated
    assert min(true_change, assessment.change) > 0
    assert assessment.change == pytest.approx(true_change, abs=assessment.change_margin)
    assert model.edit(Edit(rename={"1": "one"})).report.assessment.change == 0


def test_a_task_that_moves_most_of_a_label_is_held(model, teach):
    teach(digits("01", 8))
    assert teach(Labelled("zero", x.data) for x in digits("0", 2)).activated
    model.rollback(1)
    moved = teach(Labelled("zero", x.data) for x in digits("0", 8))
    assert not moved.activated
    assert "8 of the 8 images of '0' to 'zero'" in moved.report.held_back


def test_a_new_label_may_win_a_few_old_images(model, teach):
    hurried(model, pool="no-prompts")
    strays = [Labelled("1", x.data) for x in digits("4", 3, start=50)]
    teach(digits("01", 20) + strays)
    assert teach(digits("4", 20)).activated
    assert "4" in {p.label for p in model.classify(data_of(strays))}


def test_a_misspelt_label_is_named_and_needs_confirming(model, teach):
    teach(Labelled({"0": "zero", "1": "SKU-101"}[x.label], x.data) for x in digits("01", 5))
    first, second, third = data_of(digits("0", 3, start=20))
    with pytest.raises(ConflictError, match="Did you mean 'zero'"):
        model.correct(first, "zreo")
    with pytest.raises(ConflictError, match="Did you mean 'zero'"):
        model.edit(Edit(relabel={"zero/0": "zeros"}))
    assert len(model.versions()) == 1
    assert "'zer' of 'zero'" in teach([Labelled("zer", first)]).report.held_back
    assert model.correct(second, "SKU-102").activated
    assert model.correct(third, "hero", new_label=True).report.new_labels == ["hero"]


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
    assert not model.edit(Edit(apply_tasks=[3], new_label=True)).activated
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
