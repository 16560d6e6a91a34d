import pytest
import torch
from torch import tensor

from coen.embeddings.bank import FOLDS
from coen.heads.linear import fit_linear_head, lda


def fit(features, targets):
    folds = torch.arange(len(targets)) % FOLDS
    return fit_linear_head(features, targets, folds, torch.ones(len(targets), dtype=torch.bool))


def test_lda_on_paper():
    # The features (0.6, ±0.8) and (−1, 0), which leave 1 degree of freedom.
    head = lda(tensor([[0.6, 0.0], [-1.0, 0.0]]), tensor([2, 1]), tensor([0, 1.28]).diag())
    # With the prior, Σ = diag(0.3, 1.58) / 3, so S = diag(0.62, 1.26) / 3.
    precision, seen = 3 / 0.62, 1.28 * 3 / 1.26
    noise = seen / (1 - seen / 6)
    assert head.weight.flatten().tolist() == pytest.approx([0.6 * precision, 0, -precision, 0])
    assert head.bias.tolist() == pytest.approx(
        [noise / 4 - 0.36 * precision / 2, noise / 2 - precision / 2], abs=1e-5
    )


def test_the_head_without_a_fold_is_the_head_of_the_other_images():
    features = torch.randn(60, 8, generator=torch.Generator().manual_seed(0))
    targets, rest = torch.arange(60) % 3, torch.arange(60) % FOLDS != 2
    subtracted, refitted = (
        fit(features, targets).out_of_fold[2],
        fit(features[rest], targets[rest]).head,
    )
    inverse_temperature = subtracted.weight.norm() / refitted.weight.norm()
    expected = inverse_temperature * refitted.scores(features)
    assert torch.allclose(subtracted.scores(features).double(), expected, 1e-3, 1e-5)


def test_one_image_a_class_is_enough():
    features = torch.eye(3)
    probabilities = fit(features, tensor([0, 1, 2])).head.probabilities(features)
    assert probabilities.argmax(1).tolist() == [0, 1, 2]
    assert probabilities.isfinite().all()


@pytest.mark.parametrize(("few", "many"), [(1, 5), (5, 500)])
def test_a_small_class_is_not_drowned_by_a_large_one(few, many):
    generator = torch.Generator().manual_seed(0)
    prototypes = 0.6 * torch.randn(20, 128, generator=generator)

    def draw(counts):
        targets = torch.arange(20).repeat_interleave(tensor(counts))
        return prototypes[targets] + torch.randn(len(targets), 128, generator=generator), targets

    head = fit(*draw([few, many] * 10)).head
    features, targets = draw([100] * 20)
    guesses = head.scores(features).argmax(1)
    assert (guesses % 2 == 0).float().mean() == pytest.approx(0.5, abs=0.1)
    assert (guesses == targets).float().mean() > 0.7
