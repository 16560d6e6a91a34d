"""Tokens of images that have no prompt yet, so that many tiny tasks can add up to one."""

from collections import Counter, OrderedDict

import torch
from torch import Tensor

from coen.memory import Example
from coen.task import Batch
from coen.tokens import Tokens

CAPACITY = 256
PER_LABEL = 32


class WaitingRoom:
    """Held in RAM and never stored: tokens say far more about an image than its embeddings."""

    def __init__(self) -> None:
        self._tokens: OrderedDict[str, Tokens] = OrderedDict()

    def admit(self, batch: Batch, mask: Tensor) -> None:
        admitted: Counter[str] = Counter()
        for row in mask.nonzero()[:, 0].tolist():
            example = batch.examples[row]
            admitted[example.label] += 1
            if admitted[example.label] <= PER_LABEL:
                self._tokens[example.sha256] = batch.tokens[torch.tensor([row])]
            if len(self._tokens) > CAPACITY:
                self._tokens.popitem(last=False)

    def __contains__(self, example: Example) -> bool:
        return example.sha256 in self._tokens

    def recall(self, examples: list[Example]) -> list[Batch]:
        return [Batch([example], self._tokens[example.sha256]) for example in examples]

    def dismiss(self, examples: list[Example]) -> None:
        for example in examples:
            self._tokens.pop(example.sha256, None)
