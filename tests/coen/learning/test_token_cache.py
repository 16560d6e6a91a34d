"""What the tokens in the learner's RAM may and may not change."""

import numpy as np
import pytest

from coen import Edit, Model
from coen.learning import trainer
from tests.samples import data_of, digits, hurried

PROBES = data_of(digits("0123", 1, start=100))


def pairs(*arguments, **options):
    return [(image.data, image.label) for image in digits(*arguments, **options)]


def says_tokens_were_lost(report):
    return any("no longer in the learner's RAM" in x for x in report.assessment.caveats)


def test_another_model_changes_nothing_and_a_restart_is_reported(model, tmp_path, backbone):
    hurried(model, min_images=20)
    alone, beside, other, stopped = (
        Model(tmp_path, name, backbone=model.runtime) for name in "abcd"
    )
    alone.learn(pairs("01", 5))
    assert not says_tokens_were_lost(alone.learn(pairs("23", 5)).report)

    beside.learn(pairs("01", 5))
    other.learn(pairs("0123", 5))  # It trains on the same files, and then has no more use for them.
    assert beside.learn(pairs("23", 5)).report.trained_entry == 1
    assert beside.classify(PROBES) == alone.classify(PROBES)

    stopped.learn(pairs("01", 5))
    restarted = Model(tmp_path, "d", backbone=backbone)
    restarted.edit(Edit(rename={"0": "zero"}))
    assert says_tokens_were_lost(restarted.learn(pairs("23", 5)).report)


@pytest.mark.parametrize("earlier", [5, 12], ids=["unprompted", "an open entry"])
def test_replaced_images_are_not_trained_on(model, monkeypatch, earlier):
    hurried(model, min_images=20)
    model.learn(pairs("01", earlier))
    old, seen, real = {x.sha256 for x in model.images()}, set(), trainer.train_prompt

    def noting(encoder, sample, *rest):
        seen.update(example.sha256 for example in sample.examples)
        return real(encoder, sample, *rest)

    monkeypatch.setattr(trainer, "train_prompt", noting)
    model.learn(pairs("01", 16, start=20), replace=True)
    assert (bool(seen), seen & old, len(model.images())) == (True, set(), 32)


@pytest.mark.slow
def test_top_runs_when_the_sample_has_fewer_images_than_the_task_has_labels(model):
    hurried(model, token_cache_bytes=64 * 6 * 196 * 192 * 4)
    model.learn(pairs("0123", 10))
    noise = np.random.default_rng(0).integers(256, size=(110, 3, 4, 4, 3), dtype=np.uint8)
    report = model.learn(
        (image, f"kind {n}") for n, own in enumerate(noise) for image in own
    ).report
    assert report.transfer.passed is not None
