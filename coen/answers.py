"""Answering a batch of images, which may be meant for different models and versions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from coen.backbone import Backbone
from coen.images import Pixels
from coen.recipe import Classifier


class Score(NamedTuple):
    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    top: list[Score]
    unknown: bool
    """The image is like nothing that was taught. `label` is still the best known one."""
    familiarity: float
    """The cosine from the image's query to the nearest class, on which `unknown` is decided."""


@dataclass(frozen=True)
class Question:
    pixels: Pixels
    classifier: Classifier
    top_k: int


def answer(backbone: Backbone, questions: Sequence[Question]) -> list[Prediction]:
    """One backbone pass for all the questions, then each one's own pool."""
    tokens = backbone.encode([question.pixels for question in questions])
    predictions = {}
    for classifier in {question.classifier for question in questions}:
        rows = [row for row, question in enumerate(questions) if question.classifier is classifier]
        own = tokens if len(rows) == len(tokens) else tokens[torch.tensor(rows)]
        probabilities, familiarities = classifier.classify(backbone.reader, own)
        ranked = probabilities.sort(descending=True, stable=True)
        for row, confidences, places, familiarity in zip(
            rows, ranked.values, ranked.indices, familiarities.tolist(), strict=True
        ):
            top_k = min(questions[row].top_k, len(places))
            top = [
                Score(classifier.labels[place], round(confidence, 6))
                for place, confidence in zip(
                    places[:top_k].tolist(), confidences[:top_k].tolist(), strict=True
                )
            ]
            unknown = familiarity < classifier.unknown_below
            predictions[row] = Prediction(*top[0], top, unknown, round(familiarity, 6))
    return [predictions[row] for row in range(len(questions))]
