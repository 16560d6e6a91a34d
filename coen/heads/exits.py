"""An early exit: a head on an image's summary, which answers where it has been shown to be safe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from coen.embeddings.vectors import l2_normalize
from coen.heads.familiarity import Familiarity
from coen.heads.linear import LinearHead
from coen.heads.pool import Pool
from coen.inference import EarlyAnswers, Exits
from coen.store.records import Files

MAX_DRIFT = (0.002, 0.006, 0.02)
"""By exit. One minus the cosine between an image's summaries in two precisions is less."""
_FOLDER = "exits/"


class Signals(NamedTuple):
    """What an exit goes by. Each is `[images]`, or as thresholds `[labels]`."""

    confidence: Tensor
    familiarity: Tensor
    """Not calibrated."""
    cosine: Tensor
    """To the nearest label's mean. It tells other domains, and a change of camera."""


def read(pool: Pool, familiarity: Familiarity, summaries: Tensor) -> tuple[Tensor, Signals]:
    """Returns the label probabilities, by a pool whose router was fitted to summaries."""
    routed, cosines = pool.route(summaries), familiarity.cosines(summaries)
    probabilities, scores = (
        pool.sum_by_label(routed.pairs),
        familiarity.scores(pool, routed, cosines),
    )
    return probabilities, Signals(probabilities.amax(1), scores, cosines.amax(1))


@dataclass(frozen=True)
class Exit:
    number: int
    pool: Pool
    """The version's entries, under a router that reads summaries."""
    familiarity: Familiarity
    thresholds: Signals
    """What an image must reach to leave, by its best label. Infinite for a label with no exit."""
    unknown_at: Tensor
    """The familiarity that is calibrated to the threshold of `unknown`: `[labels]`."""
    corrected: Tensor
    """The unit summaries of the overrides, whose answers only the whole pass gives."""

    def __call__(self, summaries: Tensor) -> EarlyAnswers:
        probabilities, signals = read(self.pool, self.familiarity, summaries)
        leaves, probabilities, familiarity = self.decide(probabilities, signals)
        if len(self.corrected):
            nearest = (l2_normalize(summaries, self.corrected.dtype) @ self.corrected.T).amax(1)
            reach = ((1 - signals.cosine) / 2).clamp(min=MAX_DRIFT[self.number])
            leaves = leaves & (1 - nearest > reach)
        return EarlyAnswers(leaves, probabilities, familiarity)

    def decide(self, probabilities: Tensor, signals: Signals) -> EarlyAnswers:
        best = probabilities.argmax(1)
        confident, familiar, near = (
            own >= least[best] for own, least in zip(signals, self.thresholds, strict=True)
        )
        odds, unknown_odds = (x / (1 - x) for x in (signals.familiarity, self.unknown_at[best]))
        return EarlyAnswers(
            confident & familiar & near, probabilities, odds / (odds + unknown_odds)
        )


def with_exits(
    exits: Exits, summaries: Tensor, probabilities: Tensor, familiarities: Tensor
) -> tuple[Tensor, Tensor]:
    """Takes the whole pass's answers, and gives each image that of the first exit to take it."""
    for number in sorted(exits, reverse=True):
        early = exits[number](summaries[:, number])
        probabilities = early.probabilities.where(early.leaves[:, None], probabilities)
        familiarities = early.familiarities.where(early.leaves, familiarities)
    return probabilities, familiarities


def exits_files(exits: Mapping[int, Exit]) -> dict[str, bytes]:
    files = {}
    for number, own in exits.items():
        assert own.familiarity.scales is not None
        tensors = {
            "weight": own.pool.router.weight,
            "bias": own.pool.router.bias,
            "prototypes": own.familiarity.prototypes,
            "scales": own.familiarity.scales,
            "thresholds": torch.stack(own.thresholds),
            "unknown_at": own.unknown_at,
            "corrected": own.corrected,
        }
        tensors = {name: x.float().contiguous() for name, x in tensors.items()}
        files[f"{_FOLDER}{number}.safetensors"] = safetensors.torch.save(tensors)
    return files


def read_exits(files: Files, pool: Pool, dtype: torch.dtype) -> dict[int, Exit]:
    exits = {}
    for name in sorted(name for name in files if name.startswith(_FOLDER)):
        t = {key: x.to(dtype) for key, x in safetensors.torch.load(files[name]).items()}
        number = int(name.removeprefix(_FOLDER).removesuffix(".safetensors"))
        exits[number] = Exit(
            number,
            Pool(pool.entries, LinearHead(t["weight"], t["bias"])),
            Familiarity(t["prototypes"], t["scales"]),
            Signals(*t["thresholds"]),
            t["unknown_at"],
            t["corrected"],
        )
    return exits
