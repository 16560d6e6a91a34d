"""Cross-validation on kept embeddings: each image is classified by heads that never saw it."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.embeddings.holdout import VALIDATION_FOLD
from coen.heads.fitting import PoolFit
from coen.heads.subspaces import SubspaceHead
from coen.store.examples import Example

NO_LABEL = -1
_ROWS_AT_ONCE = 2048
_NO_ENTRY = -1


@dataclass(frozen=True)
class OutOfFold:
    """Out-of-fold predictions, a row for each image. A label is its index in `labels`."""

    labels: list[str]
    examples: list[Example]
    entries: Tensor
    groups: Tensor
    truth: Tensor
    """`NO_LABEL` where the version lacks the image's label."""
    evaluable: Tensor
    """Whether other folds hold the image's label. If not, its prediction means nothing."""
    all_heads: Tensor
    """Evaluable, and by every head that serves its label. A large label's is in one fold only."""
    unseen: Tensor
    """That, and no prompt was trained on the image or a near-duplicate of it."""
    probabilities: Tensor
    """`[images, labels]`."""
    predicted: Tensor
    predicted_probability: Tensor
    familiarity: Tensor
    left_early: Tensor
    """Whether an early exit gave the prediction. `familiarity` is still that of the whole pass."""

    @property
    def truth_probability(self) -> Tensor:
        own = self.probabilities.gather(1, self.truth.clamp(min=0)[:, None])[:, 0]
        return own.where(self.truth != NO_LABEL, 0)

    def __getitem__(self, mask: Tensor) -> OutOfFold:
        if mask.all():
            return self
        columns = {x.name: getattr(self, x.name)[mask] for x in fields(self)[2:]}
        examples = [self.examples[row] for row in mask.nonzero()[:, 0].tolist()]
        return replace(self, examples=examples, **columns)


def to_judge(bank: EmbeddingBank, rows: Tensor) -> EmbeddingBank:
    """Returns those images. A near-duplicate of one that trained a prompt counts as such."""
    family = bank.numbered_labels[1] * (bank.groups.max() + 1) + bank.groups
    return replace(bank[rows], trained_on=torch.isin(family[rows], family[bank.trained_on]))


def cross_validate(fit: PoolFit, images: EmbeddingBank) -> OutOfFold:
    """Classifies each image with the heads that were fitted without its fold."""
    pool, folds = fit.whole.pool, images.folds
    truth = torch.tensor([pool.label_index.get(x.label, NO_LABEL) for x in images.examples]).long()
    probabilities = torch.empty(len(images), len(pool.labels))
    familiarity = torch.empty(len(images))
    # A prompt may have memorised what it was trained on, so the router alone judges those.
    chosen = images.entries.where(~images.trained_on, _NO_ENTRY)[:, None]
    for fold in folds.unique().tolist():
        fitted = fit.out_of_fold[fold]
        for rows in (folds == fold).nonzero()[:, 0].split(_ROWS_AT_ONCE):
            own = images.embeddings[rows]
            routed = fitted.pool.route(queries := own.gather("queries"))
            mixed = fitted.pool.mix(routed, chosen[rows], own.gather("features")[:, None])
            scores = fitted.familiarity.scores(
                fitted.pool, routed, fitted.familiarity.cosines(queries)
            )
            probabilities[rows], familiarity[rows] = mixed.float(), scores.float()

    counts = torch.stack([fitted.counts for fitted in fit.out_of_fold])
    evaluable = (truth != NO_LABEL) & (counts[folds, truth] > 0)
    heads = (x.second_head for x in pool.entries if isinstance(x.second_head, SubspaceHead))
    large = torch.tensor([pool.label_index[x] for head in heads for x in head.subspaces])
    all_heads = evaluable & ((folds == VALIDATION_FOLD) | ~torch.isin(truth, large))
    best, predicted = probabilities.max(1)
    return OutOfFold(
        pool.labels,
        images.examples,
        images.entries,
        images.groups,
        truth,
        evaluable,
        all_heads,
        all_heads & ~images.trained_on,
        probabilities,
        predicted,
        best,
        familiarity,
        torch.zeros_like(evaluable),
    )
