"""The ToP check of the default recipe: should a task join the pool, or does it need an entry?"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank, number_labels
from coen.embeddings.holdout import TOP_FOLD, group_near_duplicates, held_out
from coen.embeddings.table import EmbeddingTable
from coen.embeddings.vectors import class_means, l2_normalize
from coen.equations import paired_standard_error, top
from coen.heads.fitting import fit_pool
from coen.heads.moments import PoolMoments
from coen.learning.token_set import TokenSet
from coen.progress import Progress
from coen_schema.report import Transfer

TIE_STANDARD_ERRORS = 2
TIE_RISK = 0.02
"""Where both candidates get everything right, a gap can be significant and still mean nothing."""
NEAR = 0.4
"""How far a near task's mean may lie from the key: a squared distance, over the images' spread."""
MAX_OLD_IMAGES = 2000

FreshFeatures = Callable[[Tensor], Tensor]
"""Trains a fresh prompt on the task's images in a mask, and returns all its images' features."""


def check(bank: EmbeddingBank, joined: EmbeddingBank, fresh_features: FreshFeatures) -> Transfer:
    """Runs ToP. `joined` holds the task's embeddings under the pool's prompts."""
    distance = 0.0
    for entry_id in set(joined.entries.tolist()):  # Old labels may be bound for several entries.
        bound = joined.of_entry(entry_id)
        distance += key_distance(bank.of_entry(entry_id), bound) * len(bound) / len(joined)
    result = decide(*held_out_losses(bank, joined, fresh_features), distance)
    return result.model_copy(update={"matched_entry": int(joined.entries.mode()[0])})


def key_distance(entry: EmbeddingBank | TokenSet, task: EmbeddingBank | TokenSet) -> float:
    """Returns the distance from the task's mean query to the entry's key. Up to 1 is near.

    It is measured against the images' own spread, so it needs no threshold for each backbone.
    """
    entry, task = (_sampled(x) if isinstance(x, EmbeddingBank) else x for x in (entry, task))
    old, new = l2_normalize(entry.queries), l2_normalize(task.queries)
    old_labels, old_targets = number_labels(entry.examples)
    within = _spread(old - class_means(old, old_targets)[old_targets])
    between = (_spread(old) - within) * len(old_labels) / max(len(old_labels) - 1, 1)
    # Two samples of a few classes and images lie this far apart though they are of one kind.
    class_counts = len(old_labels), len(number_labels(task.examples)[0])
    chance = sum(between / count for count in class_counts) + within / len(new)
    allowed = chance + NEAR * (_spread(old) + _spread(new)) / 2
    return float((new.mean(0) - old.mean(0)).square().sum()) / max(allowed, 1e-9)


def held_out_losses(
    old: EmbeddingBank, joined: EmbeddingBank, fresh_features: FreshFeatures
) -> tuple[Tensor, Tensor]:
    """Returns each held-out image's loss if the task gets a fresh entry, and if it joins the pool.

    Old images are judged too: a fresh prompt can be better on the new classes and still lose, by
    putting look-alike classes in different entries.
    """
    old = _sampled(old[torch.isin(old.entries, joined.entries) & ~old.among(joined.examples)])
    queries = torch.cat([old.queries, joined.queries])
    groups = group_near_duplicates(old.examples + joined.examples, queries, old.groups)
    joined = replace(joined, groups=groups[len(old) :])
    old_held, held = (held_out(x.examples, x.groups, TOP_FOLD) for x in (old, joined))
    if not (old_held.any() or held.any()):
        return torch.empty(0), torch.empty(0)
    fresh_entries = torch.full_like(joined.entries, int(joined.entries.max()) + 1)
    embeddings = EmbeddingTable.of({"queries": joined.queries, "features": fresh_features(~held)})
    fresh = replace(joined, entries=fresh_entries, embeddings=embeddings)

    def losses(new: EmbeddingBank) -> Tensor:
        fitted = EmbeddingBank.join([old[~old_held], new[~held]])
        pool = fit_pool(PoolMoments.of(fitted, Progress()), fitted, {}).whole.pool
        # A new image has features under both prompts, an old one only under its own.
        views = [EmbeddingBank.join([old[old_held], task[held]]) for task in (joined, new)]
        chosen = torch.stack([view.entries for view in views], 1)
        features = torch.stack([view.features for view in views], 1)
        probabilities = pool.mix(pool.route(views[0].queries), chosen, features)
        truth = torch.tensor([pool.label_index[example.label] for example in views[0].examples])
        # The floor keeps one mislabelled image from deciding the matter.
        return -probabilities[torch.arange(len(truth)), truth].clamp(min=1e-3).log()

    return losses(fresh), losses(joined)


def decide(fresh_losses: Tensor, pool_losses: Tensor, distance: float) -> Transfer:
    """Applies the ToP equation. If the risks differ by no more than noise, `distance` decides."""
    is_near = distance <= 1
    place = f"the task lies {'near' if is_near else 'far from'} the key"
    if len(pool_losses) < 2:
        reason = f"The images are too much alike to hold any out, and {place}."
        return Transfer(passed=is_near, reason=reason, key_distance=distance)
    fresh_risk, pool_risk = float(fresh_losses.mean()), float(pool_losses.mean())
    error = paired_standard_error(fresh_losses, pool_losses)
    if abs(fresh_risk - pool_risk) > max(TIE_STANDARD_ERRORS * error, TIE_RISK):
        passed = top(fresh_losses, pool_losses)
        reason = f"The pool's prompt has a {'lower' if passed else 'higher'} risk than a fresh one."
    else:
        passed, reason = is_near, f"The risks tie, and {place}."
    return Transfer(
        passed=passed,
        reason=reason,
        pool_risk=pool_risk,
        fresh_risk=fresh_risk,
        standard_error=error,
        key_distance=distance,
    )


def _sampled(old: EmbeddingBank) -> EmbeddingBank:
    order = torch.randperm(len(old), generator=torch.Generator().manual_seed(0))
    return old[order[:MAX_OLD_IMAGES]]


def _spread(points: Tensor) -> float:
    """The mean squared distance from the points' mean."""
    return float(points.var(0, correction=0).sum())
