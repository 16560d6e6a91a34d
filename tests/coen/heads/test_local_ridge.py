import pytest
import torch

from coen.embeddings.bank import EmbeddingBank
from coen.heads.local_ridge import LocalRidge
from coen.heads.predictor import PoolPredictor
from tests.points import WIDTH, bank, fitted, held, noise, points

LABELS = ["a", "b", "small"]


def clusters(label, count, task="t"):
    """Each label has clusters of its own, and all have the same mean."""
    centres = noise(f"{label} clusters", 5, WIDTH)
    return points("shared", count, f"{label} {task}", 0.7) + torch.cat([centres, -centres]).repeat(
        count // 10, 1
    )


def refined(images, x, probabilities=(0.4, 0.4, 0.2)):
    before = torch.tensor(probabilities, dtype=torch.float64).repeat(len(x), 1)
    return LocalRidge(images, "ab").refined(before, LABELS, x)


def test_it_settles_a_tie_and_leaves_other_labels_and_sure_answers_alone():
    images = EmbeddingBank.join([held(label, clusters(label, 200)) for label in "ab"])
    x = torch.cat([clusters(label, 20, "new") for label in "ab"])
    probabilities = refined(images, x)
    assert probabilities.argmax(1).tolist() == [0] * 20 + [1] * 20
    assert probabilities[:, 2].tolist() == [0.2] * 40
    assert probabilities.sum(1).tolist() == pytest.approx([1] * 40)
    assert torch.equal(refined(images, x[7:8]), probabilities[7:8])
    assert refined(images, x[:1], (0.005, 0.9, 0.095)).tolist() == [[0.005, 0.9, 0.095]]


def test_it_does_not_favour_the_larger_label():
    sizes = {"a": 500, "b": 100}
    images = EmbeddingBank.join([held(x, points("same", n, x)) for x, n in sizes.items()])
    shares = refined(images, points("same", 200, "new")).mean(0)
    assert shares.tolist() == pytest.approx([0.4, 0.4, 0.2], abs=0.04)


def test_only_a_version_with_large_labels_gets_it():
    small, large = (
        PoolPredictor.from_files(fitted(bank({"a": n, "b": n}))).pool.entries[0] for n in (50, 120)
    )
    assert (small.local_ridge is None, large.local_ridge is None) == (True, False)
