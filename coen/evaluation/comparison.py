"""A version and its parent, judged on the same images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.evaluation.cross_validation import NO_LABEL, OutOfFold, cross_validate, to_judge
from coen.heads.fitting import PoolFit


@dataclass(frozen=True)
class Comparison:
    """Both have the same rows."""

    before: OutOfFold
    after: OutOfFold
    successors: Tensor
    """Each of the parent's labels in the new numbering, or `NO_LABEL` if it is gone."""
    was_held: Tensor
    """Whether the parent held the image under the label that it has now."""

    @property
    def is_old_label(self) -> Tensor:
        return torch.isin(self.after.truth, self.successors)

    @property
    def right_before(self) -> Tensor:
        return self.successors[self.before.predicted] == self.after.truth

    @property
    def right_after(self) -> Tensor:
        return self.after.predicted == self.after.truth


def compare(
    old_fit: PoolFit,
    old: EmbeddingBank,
    after: OutOfFold,
    images: EmbeddingBank,
    renamed: Mapping[str, str],
) -> Comparison:
    """Asks the parent about `images`, of which `after` holds the new version's predictions."""
    row_of = {example.sha256: row for row, example in enumerate(old.examples)}
    rows = torch.tensor([row_of.get(x.sha256, -1) for x in images.examples]).long()
    # An image that the parent held keeps its fold there, and its feature under the parent's prompt.
    is_held, new = rows >= 0, images[rows < 0]
    parts = [
        to_judge(old, rows[is_held]),
        replace(new, trained_on=torch.zeros_like(new.trained_on)),
    ]
    order = (~is_held).long().argsort(stable=True).argsort()
    before = cross_validate(old_fit, EmbeddingBank.join(parts)[order])

    place = {label: index for index, label in enumerate(after.labels)}
    successors = torch.tensor([place.get(renamed.get(x, x), NO_LABEL) for x in before.labels])
    return Comparison(
        before, after, successors, is_held & (successors[before.truth] == after.truth)
    )
