"""A version's answers for its held-out images, which are evidence for `accept`."""

from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from coen.evaluation.cross_validation import OutOfFold
from coen.store.records import Files

_FILE = "verdicts.safetensors"


class Verdicts(NamedTuple):
    """Each is `[images]`. A label is its index among the version's."""

    truth: Tensor
    predicted: Tensor
    confidence: Tensor

    @staticmethod
    def join(parts: list[Verdicts]) -> Verdicts:
        return Verdicts(*map(torch.cat, zip(*parts, strict=True)))

    def where(self, mask: Tensor) -> Verdicts:
        return Verdicts(*(column[mask] for column in self))


def verdicts_file(held_out: OutOfFold) -> dict[str, bytes]:
    own = Verdicts(held_out.truth, held_out.predicted, held_out.predicted_probability)
    return {_FILE: safetensors.torch.save(own.where(held_out.all_heads)._asdict())}


def read_verdicts(files: Files) -> Verdicts:
    """A version of format 1 or of a published recipe has none."""
    if _FILE not in files:
        return Verdicts(*(torch.empty(0, dtype=x) for x in (torch.long, torch.long, torch.float)))
    return Verdicts(**safetensors.torch.load(files[_FILE]))
