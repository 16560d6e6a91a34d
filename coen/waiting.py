"""Tokens of images that have no lasting prompt yet, so that small tasks can add up to one."""

from collections import Counter, OrderedDict

import torch

from coen.memory import Example
from coen.sample import Sample
from coen.tokens import Tokens

CAPACITY = 640
PER_LABEL = 80


class WaitingRoom:
    """Held in RAM and never stored: tokens say far more about an image than its embeddings."""

    def __init__(self) -> None:
        self._tokens: OrderedDict[str, Tokens] = OrderedDict()

    def admit(self, sample: Sample) -> None:
        admitted: Counter[str] = Counter()
        for example, image in zip(sample.examples, sample.images, strict=True):
            admitted[example.label] += 1
            if admitted[example.label] <= PER_LABEL:
                # A copy, since a view would keep its whole batch alive.
                self._tokens[example.sha256] = image[torch.tensor([0])]
            if len(self._tokens) > CAPACITY:
                self._tokens.popitem(last=False)

    def __contains__(self, example: Example) -> bool:
        return example.sha256 in self._tokens

    def recall(self, examples: list[Example]) -> Sample:
        return Sample(examples, [self._tokens[example.sha256] for example in examples])

    def dismiss(self, examples: list[Example]) -> None:
        for example in examples:
            self._tokens.pop(example.sha256, None)
