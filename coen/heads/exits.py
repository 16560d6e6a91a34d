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


@dataclass(frozen=True)
class ExitHeads:
    """As in the whole pass, a router picks the entry, and the entry's own head the label."""

    pool: Pool
    """The version's entries, under a router that reads summaries."""
    within: LinearHead
    """The entries' heads on summaries, with their classes in the router's order."""
    familiarity: Familiarity

    def read(self, summaries: Tensor) -> tuple[Tensor, Signals]:
        """Returns the label probabilities, and the signals."""
        routed, cosines = self.pool.route(summaries), self.familiarity.cosines(summaries)
        mass, entry = routed.entries.max(1, keepdim=True)
        inside = self.pool.pair_entries == entry
        shares = self.within.scores(summaries).masked_fill(~inside, -torch.inf).softmax(1)
        probabilities = self.pool.sum_by_label((mass * shares).where(inside, routed.pairs))
        familiarity = self.familiarity.scores(self.pool, routed, cosines)
        return probabilities, Signals(probabilities.amax(1), familiarity, cosines.amax(1))


@dataclass(frozen=True)
class Exit:
    number: int
    heads: ExitHeads
    thresholds: Signals
    """What an image must reach to leave, by its best label. Infinite for a label with no exit."""
    unknown_at: Tensor
    """The familiarity that is calibrated to the threshold of `unknown`: `[labels]`."""
    corrected: Tensor
    """The unit summaries of the overrides, whose answers only the whole pass gives."""

    def __call__(self, summaries: Tensor) -> EarlyAnswers:
        probabilities, signals = self.heads.read(summaries)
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
        leaves = confident & familiar & near
        return EarlyAnswers(leaves, probabilities, odds / (odds + unknown_odds))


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
        router, within, familiarity = own.heads.pool.router, own.heads.within, own.heads.familiarity
        assert familiarity.scales is not None
        tensors = {
            "weights": torch.stack([router.weight, within.weight]),
            "biases": torch.stack([router.bias, within.bias]),
            "prototypes": familiarity.prototypes,
            "scales": familiarity.scales,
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
        router, within = map(LinearHead, t["weights"], t["biases"], strict=True)
        heads = ExitHeads(
            Pool(pool.entries, router), within, Familiarity(t["prototypes"], t["scales"])
        )
        exits[number] = Exit(
            number, heads, Signals(*t["thresholds"]), t["unknown_at"], t["corrected"]
        )
    return exits
