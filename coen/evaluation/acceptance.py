"""The confidence from which answers are right as often as a model's owner asks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from coen.evaluation.estimates import upper_bound
from coen.evaluation.verdicts import Verdicts
from coen.wording import count, some
from coen_schema.report import Acceptance, Assessment

TOLERANCE = 1.5
"""The share of wrong answers must surely be no more than this times what was asked."""


def find_acceptance(
    precision: float, assessment: Assessment, held_out: Verdicts, tested: Verdicts
) -> Acceptance:
    """A label's evidence is its test images or, if it has none, its held-out taught ones."""
    labels, allowed = assessment.labels, TOLERANCE * (1 - precision)
    is_tested = tested.truth.bincount(minlength=len(labels)) > 0
    is_usable = ~is_tested & torch.tensor([not label.alike for label in labels])
    held_out = held_out.where(is_usable[held_out.truth])
    sizes = held_out.truth.bincount(minlength=len(labels))
    lacking = {x.label for x, has in zip(labels, is_tested | (sizes > 0), strict=True) if not has}
    # The photos of a label without evidence go to its neighbours, at a rate that nothing shows.
    excluded = set(lacking)
    for entry in assessment.pool:
        if len(lacking.intersection(entry.labels)) > allowed * len(entry.labels):
            excluded.update(entry.labels)

    # The test set has the owner's own mix of labels. Taught images may not, so labels count alike.
    weights = [torch.full((len(tested.truth),), 1 / max(len(tested.truth), 1)) * is_tested.sum()]
    weights.append(1 / sizes[held_out.truth])
    evidence, weight = Verdicts.join([tested, held_out]), torch.cat(weights).double()
    counts = torch.tensor([label.label not in excluded for label in labels])[evidence.predicted]
    threshold = _threshold(evidence.where(counts), weight[counts], precision)
    accepted = counts & (evidence.confidence >= (2 if threshold is None else threshold))
    return Acceptance(
        precision=precision,
        threshold=threshold,
        share=round(float(weight[accepted].sum() / weight.sum().clamp(min=1e-9)), 4),
        images=len(weight),
        excluded_labels=sorted(excluded),
        notice=_notice(precision, threshold, int(counts.sum()), sorted(lacking), len(excluded)),
    )


def _threshold(evidence: Verdicts, weights: Tensor, precision: float) -> float | None:
    """Returns the lowest confidence at which the errors so far are few enough, and surely so."""
    confidences, order = evidence.confidence.sort(descending=True)
    weights, wrong = weights[order], (evidence.predicted != evidence.truth)[order]
    total = weights.cumsum(0)
    rate, images = (weights * wrong).cumsum(0) / total, total**2 / weights.square().cumsum(0)
    bound = upper_bound(rate, images)
    ends_a_tie = confidences.diff(append=torch.tensor([-1.0])) < 0
    safe = ends_a_tie & (rate <= 1 - precision + 1e-9) & (bound <= TOLERANCE * (1 - precision))
    return round(float(confidences[safe][-1]), 6) - 1e-6 if safe.any() else None


def _notice(
    precision: float, threshold: float | None, images: int, lacking: Sequence[str], excluded: int
) -> str | None:
    why = (
        f"The photos of {some(lacking)} are too few or too much alike to judge them by. "
        "Add test images of those labels."
    )
    if threshold is not None:
        return (
            f"Answers of {count(excluded, 'label')} are never accepted. {why}" if lacking else None
        )
    start = f"There is too little evidence to promise {precision:.1%}, so nothing is accepted."
    if lacking:
        return f"{start} {why}"
    return (
        f"{start} Among {count(images, 'image')}, too few are both sure and right. "
        "Add test images, teach more, or ask for a lower precision."
    )
