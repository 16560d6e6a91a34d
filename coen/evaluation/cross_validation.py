"""Cross-validation on kept embeddings: each image is classified by heads that never saw it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.bank import FOLDS, EmbeddingBank, number_labels
from coen.embeddings.vectors import l2_normalize
from coen.heads.pool import Pool

_ROWS_AT_ONCE = 4096
_NO_ENTRY = -1


@dataclass(frozen=True)
class OutOfFold:
    """Out-of-fold predictions. Every tensor is `[images]`. A label is its index in `labels`."""

    labels: list[str]
    truth: Tensor
    evaluable: Tensor
    """Whether other folds hold the image's label. If not, its prediction means nothing."""
    unseen: Tensor
    """Evaluable, and no prompt was trained on the image or a near-duplicate of it."""
    predicted: Tensor
    predicted_probability: Tensor
    truth_probability: Tensor
    old_truth: Tensor
    """The label that the parent gave the image; -1 where it gave none, or none can be judged."""
    old_probability: Tensor
    """Of `old_truth`, among the parent's labels alone."""
    own_cosine: Tensor
    """From the query to the mean of its label."""
    other_cosine: Tensor
    """To the nearest mean of another label."""


def cross_validate(bank: EmbeddingBank, pools: list[Pool], parent: EmbeddingBank) -> OutOfFold:
    """Classifies each fold with its pool in `pools`, which was fitted without that fold."""
    labels, truth = number_labels(bank.examples)
    place = pools[0].label_index
    old_label = {example.sha256: example.label for example in parent.examples}
    old_truth = torch.tensor([place.get(old_label.get(x.sha256, ""), -1) for x in bank.examples])
    is_old = torch.zeros(len(labels), dtype=torch.bool)
    is_old[[place[label] for label in set(old_label.values()) & place.keys()]] = True

    family = truth * (bank.groups.max() + 1) + bank.groups
    trained_on = torch.isin(family, family[bank.trained_on])
    # A prompt may have memorised what it was trained on, so the router alone judges those.
    chosen = bank.entries.where(~trained_on, _NO_ENTRY)[:, None]
    queries, folds = l2_normalize(bank.queries), bank.folds
    cells = truth * FOLDS + folds
    sums = torch.zeros(len(labels) * FOLDS, queries.shape[1]).index_add(0, cells, queries)
    sums = sums.unflatten(0, (-1, FOLDS))
    counts = cells.bincount(minlength=len(labels) * FOLDS).unflatten(0, (-1, FOLDS))
    elsewhere = counts.sum(1, keepdim=True) > counts

    predicted, figures = torch.empty_like(truth), torch.empty(5, len(bank))
    for fold, pool in enumerate(pools):
        prototypes = F.normalize(sums.sum(1) - sums[:, fold]) * elsewhere[:, fold, None]
        for rows in (folds == fold).nonzero()[:, 0].split(_ROWS_AT_ONCE):
            p = pool.mix(pool.route(bank.queries[rows]), chosen[rows], bank.features[rows, None])
            each, cosines = torch.arange(len(rows)), queries[rows] @ prototypes.T
            best, predicted[rows] = p.max(1)
            among_old = p[each, old_truth[rows]] / p[:, is_old].sum(1).clamp(min=1e-300)
            own = cosines[each, truth[rows]]
            cosines[each, truth[rows]] = -1
            found = [best, p[each, truth[rows]], among_old, own, cosines.amax(1)]
            figures[:, rows] = torch.stack([figure.float() for figure in found])

    evaluable = elsewhere[truth, folds]
    return OutOfFold(
        labels=labels,
        truth=truth,
        evaluable=evaluable,
        unseen=evaluable & ~trained_on,
        predicted=predicted,
        predicted_probability=figures[0],
        truth_probability=figures[1],
        old_truth=old_truth.where(elsewhere[old_truth, folds], -1),
        old_probability=figures[2],
        own_cosine=figures[3],
        other_cosine=figures[4],
    )
