import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from coen.heads.fitting import fit_heads
from coen.heads.linear import SMALL_CLASS_GAIN, fit_whitening, whitened_cosine
from coen.heads.moments import PoolMoments
from coen.progress import Progress
from tests.points import answers, bank, fitted, points

LABELS = [f"{n:02}" for n in range(20)]


def judged(files, labels=LABELS):
    """Returns whether each new point is labelled right, and how surely: `[labels, points]`."""
    x = torch.cat([points(label, 100, "unseen") for label in labels])
    confidences, guesses = answers(files, x)[0].view(len(labels), 100, -1).max(2)
    return (guesses == tensor([[LABELS.index(x)] for x in labels])).float(), confidences


def test_the_whitened_cosine_on_paper():
    # The features (0.6, ±0.8) and (−1, 0), which leave 1 degree of freedom.
    counts, sums = tensor([2.0, 1]), tensor([[1.2, 0], [-1, 0]])
    moments = counts, sums, tensor([1.72, 1.28]).diag(), torch.float32
    whitening = fit_whitening(*moments)
    # With the prior, Σ = diag(0.3, 1.58) / 3, shrunk to diag(0.62, 1.26) / 3.
    # The prior adds 0.3 · (2 / 3)² = 0.4 / 3 along the centre, which is the first axis.
    torch.testing.assert_close(whitening.factor**2, tensor([1.02, 1.26]).diag() / 3)
    assert whitening.centre.tolist() == pytest.approx([-0.4 / 3, 0])
    seen = 1.28 * 3 / 1.26
    assert whitening.noise == pytest.approx(seen / (1 - seen / 6))

    # Both means lie on the first axis, and nearer the centre than the noise reaches.
    scores = whitened_cosine(*moments).head.scores(tensor([[1.0, 0]]))[0]
    assert scores[0] > 0
    assert scores[0] / scores[1] == pytest.approx(-((1.5 / 2) ** SMALL_CLASS_GAIN))


def test_the_head_without_a_fold_is_the_head_of_the_other_images():
    images = bank({"a": 20, "b": 20, "c": 7})
    whole, rest = (
        fit_heads(PoolMoments.of(x, Progress()).router) for x in (images, images[images.folds != 2])
    )
    subtracted, refitted = (x.head.scores(images.queries).float() for x in (whole[3], rest[0]))
    torch.testing.assert_close(subtracted, refitted, atol=1e-3, rtol=0)


def test_labels_of_one_image_take_few_images_of_old_labels_and_most_of_their_own():
    old, new = LABELS[:15], LABELS[15:]
    before = fitted(bank(dict.fromkeys(old, 50)))
    after = fitted(bank(dict.fromkeys(new, 1)), before)
    assert judged(before, old)[0].mean() - judged(after, old)[0].mean() < 0.02
    assert judged(after, new)[0].mean() > 0.5


def test_a_small_label_is_not_drowned_by_a_large_one():
    right, _ = judged(fitted(bank(dict(zip(LABELS, [5, 90] * 10, strict=True)))))
    assert right[::2].mean() > right[1::2].mean() - 0.1 > 0.8


@pytest.mark.parametrize("images", [3, 30])
def test_confidence_is_near_accuracy(images):
    right, confidences = judged(fitted(bank(dict.fromkeys(LABELS, images))))
    assert confidences.mean() == pytest.approx(float(right.mean()), abs=0.15)


def test_labels_with_the_very_same_image_share_it():
    images = bank({"a": 1, "b": 1})
    twins = images.of(images.examples, images.entries, *[images.queries[[0, 0]]] * 2)
    probabilities, familiarity = answers(fitted(twins), F.pad(twins.queries, (0, 0, 0, 1)))
    assert probabilities.flatten().tolist() == pytest.approx([0.5] * 6)
    assert familiarity.isfinite().all()
