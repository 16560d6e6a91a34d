"""Cross-validation on kept embeddings: each image is classified by heads that never saw it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.heads.fitting import Fitted, PoolFit
from coen.heads.pool import RouterOutput
from coen.store.examples import Example

_ROWS_AT_ONCE = 2048
_NO_ENTRY = -1


@dataclass(frozen=True)
class OutOfFold:
    """Out-of-fold predictions. Every tensor is `[images]`. A label is its index in `labels`."""

    labels: list[str]
    examples: list[Example]
    entries: Tensor
    truth: Tensor
    evaluable: Tensor
    """Whether other folds hold the image's label. If not, its prediction means nothing."""
    unseen: Tensor
    """Evaluable, and no prompt was trained on the image or a near-duplicate of it."""
    predicted: Tensor
    predicted_probability: Tensor
    truth_probability: Tensor
    familiarity: Tensor
    own_cosine: Tensor
    """From the query to the mean of its label."""
    other_cosine: Tensor
    """To the nearest mean of another label."""

    def __getitem__(self, mask: Tensor) -> OutOfFold:
        columns = {x.name: getattr(self, x.name)[mask] for x in fields(self)[2:]}
        examples = [self.examples[row] for row in mask.nonzero()[:, 0].tolist()]
        return replace(self, examples=examples, **columns)


def cross_validate(fit: PoolFit, bank: EmbeddingBank, mask: Tensor) -> OutOfFold:
    """Classifies the masked images of `bank`, to which `fit` was fitted."""
    images, labels = _judged(bank, mask), fit.whole.pool.labels
    truth = bank.numbered_labels[1][mask]
    predicted, figures = torch.empty_like(truth), torch.empty(5, len(images))
    for rows, fitted, queries, routed, p in _classify(fit, images):
        each, cosines = torch.arange(len(rows)), fitted.familiarity.cosines(queries)
        familiarity = fitted.familiarity.scores(fitted.pool, routed, cosines)
        best, predicted[rows] = p.max(1)
        own = cosines[each, truth[rows]]
        cosines[each, truth[rows]] = -1
        found = [best, p[each, truth[rows]], familiarity, own, cosines.amax(1)]
        figures[:, rows] = torch.stack([figure.float() for figure in found])
    evaluable = _is_evaluable(fit, images, truth)
    unseen = evaluable & ~images.trained_on
    return OutOfFold(
        labels, images.examples, images.entries, truth, evaluable, unseen, predicted, *figures
    )


def confidence_among(
    fit: PoolFit, bank: EmbeddingBank, examples: list[Example], labels: Collection[str]
) -> Tensor:
    """Returns the out-of-fold probability that each of `examples` gets for the label it names.

    Only `labels` compete. It is NaN for an image that is not held or cannot be judged.
    """
    place, found = fit.whole.pool.label_index, torch.full((len(examples),), torch.nan)
    asked = {
        x.sha256: (number, place[x.label]) for number, x in enumerate(examples) if x.label in place
    }
    images = _judged(bank, bank.mask(lambda held: held.sha256 in asked))
    if not len(images):
        return found
    numbers, truth = torch.tensor([asked[x.sha256] for x in images.examples]).T
    competing = torch.tensor([label in labels for label in place])
    for rows, *_, p in _classify(fit, images):
        own = p[torch.arange(len(rows)), truth[rows]]
        found[numbers[rows]] = (own / (p * competing).sum(1).clamp(min=1e-30)).float()
    found[numbers[~_is_evaluable(fit, images, truth)]] = torch.nan
    return found


def _judged(bank: EmbeddingBank, mask: Tensor) -> EmbeddingBank:
    """Returns the masked images. A near-duplicate of one that trained a prompt counts as such."""
    family = bank.numbered_labels[1] * (bank.groups.max() + 1) + bank.groups
    return replace(bank[mask], trained_on=torch.isin(family[mask], family[bank.trained_on]))


def _is_evaluable(fit: PoolFit, images: EmbeddingBank, truth: Tensor) -> Tensor:
    return torch.stack([fitted.counts for fitted in fit.out_of_fold])[images.folds, truth] > 0


def _classify(
    fit: PoolFit, images: EmbeddingBank
) -> Iterator[tuple[Tensor, Fitted, Tensor, RouterOutput, Tensor]]:
    """Yields rows, the fit without their fold, and their queries, routing and probabilities."""
    # A prompt may have memorised what it was trained on, so the router alone judges those.
    chosen, folds = images.entries.where(~images.trained_on, _NO_ENTRY)[:, None], images.folds
    for fold in folds.unique().tolist():
        fitted = fit.out_of_fold[fold]
        for rows in (folds == fold).nonzero()[:, 0].split(_ROWS_AT_ONCE):
            own = images.embeddings[rows]
            queries, features = own.gather("queries"), own.gather("features")
            routed = fitted.pool.route(queries)
            p = fitted.pool.mix(routed, chosen[rows], features[:, None])
            yield rows, fitted, queries, routed, p
