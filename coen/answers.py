"""Answering a batch of images, which may be meant for different models and versions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from coen.backbone import Backbone
from coen.images import Pixels
from coen.prompt import Reader
from coen.reading import Slots, read_features
from coen.recipe import Classifier, Seen
from coen.tokens import Tokens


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
    return predict(backbone.reader, backbone.encode([x.pixels for x in questions]), questions)


def predict(reader: Reader, tokens: Tokens, questions: Sequence[Question]) -> list[Prediction]:
    """Each question's own classifier chooses its prompts, and judges what they read."""
    queries, rows_of = tokens.query.cpu(), defaultdict(list)
    for row, question in enumerate(questions):
        rows_of[question.classifier].append(row)
    slots: dict[int, Slots] = {}
    for classifier, rows in rows_of.items():
        slots.update(zip(rows, classifier.choose(queries[rows]), strict=True))
    features = read_features(reader, tokens, [slots[row] for row in range(len(questions))])

    predictions = {}
    for classifier, rows in rows_of.items():
        own = torch.stack([features[row] for row in rows])
        pixels = [questions[row].pixels for row in rows]
        probabilities, familiarities = classifier.classify(Seen(pixels, queries[rows], own))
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
