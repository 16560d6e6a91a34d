"""From pixels to predictions, for a batch whose images may be meant for different versions.

1. `Backbone` runs the frozen ViT once, for each image's query and tokens. On the way, the version's
   early exits answer the images that they are sure of, and those go no further.
2. The version's `Predictor.route` picks prompts from the query.
3. `prompted_features` computes a feature under each of those prompts, from the tokens.
4. The version's heads turn the features into label probabilities.

`coen.backbone.forward` holds the arithmetic of steps 1 and 3.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from coen.backbone import Backbone
from coen.backbone.prompts import Slots, prompted_features
from coen.backbone.tokens import Tokens
from coen.data.images import Pixels
from coen.data.labels import near_match, normalised
from coen.errors import InvalidInputError
from coen_schema.report import Acceptance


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
    """How like the taught images it is, up to 1. `unknown` is decided on it."""
    accept: bool | None = None
    """Whether it can be taken without a person's look. None until the model has a precision."""


class Features(NamedTuple):
    """What a predictor's heads are given."""

    pixels: Sequence[Pixels]
    queries: Tensor
    """`[images, width]`."""
    prompted: Tensor
    """Under the prompts that routing picked: `[images, slots, width]`."""


class Routing(NamedTuple):
    """What a predictor decides from the queries alone."""

    prompts: list[Slots]
    """For each image. All have the same number of slots."""
    classify: Callable[[Features], tuple[Tensor, Tensor]]
    """Returns these images' probabilities, `[images, labels]`, and familiarities, `[images]`."""


class Predictor(Protocol):
    """One version, loaded for inference. Several threads may use it at once."""

    labels: list[str]
    unknown_below: float
    """The familiarity under which an image is `unknown`."""

    def route(self, queries: Tensor) -> Routing: ...


class EarlyAnswers(NamedTuple):
    leaves: Tensor
    """Which images these answers hold for: `[images]`."""
    probabilities: Tensor
    familiarities: Tensor


type Exits = Mapping[int, Callable[[Tensor], EarlyAnswers]]
"""By the exit's number. Each takes the images' summaries there."""


@runtime_checkable
class HasExits(Protocol):
    """A predictor that can answer before the ViT has ended."""

    @property
    def exits(self) -> Exits: ...


@dataclass(frozen=True)
class Request:
    """One image, and the version that is to classify it."""

    pixels: Pixels
    predictor: Predictor
    top_k: int
    allowed: Tensor | None = None
    """From `allowed_labels`."""
    acceptance: Acceptance | None = None


def allowed_labels(predictor: Predictor, labels: Iterable[str] | None) -> Tensor | None:
    """Returns the indices of the only labels that an answer may have. None allows all."""
    if labels is None:
        return None
    wanted = set(map(normalised, [labels] if isinstance(labels, str) else labels))
    if not wanted:
        raise InvalidInputError("`labels` is empty. Name a label, or leave it out to allow all.")
    if odd := sorted(wanted.difference(predictor.labels)):
        meant = near_match(odd[0], predictor.labels)
        advice = f"Did you mean {meant!r}?" if meant else "Name each label by itself."
        raise InvalidInputError(f"The version has no label {odd[0][:300]!r}. {advice}")
    return torch.tensor([index for index, x in enumerate(predictor.labels) if x in wanted])


def predict(
    backbone: Backbone, requests: Sequence[Request], tokens: Tokens | None = None
) -> list[Prediction]:
    """Returns a prediction for each request. Pass `tokens` if the images are already encoded."""
    predictions: dict[int, Prediction] = {}

    def waiting() -> list[int]:
        return [row for row in range(len(requests)) if row not in predictions]

    def goes_on(exit_number: int, summaries: Tensor) -> Tensor:
        rows = waiting()
        early = _answer_early([requests[row] for row in rows], exit_number, summaries)
        predictions.update((rows[place], answer) for place, answer in early.items())
        return torch.tensor([n for n in range(len(rows)) if n not in early], dtype=torch.long)

    if tokens is None:
        tokens = backbone.encode_remaining([request.pixels for request in requests], goes_on)
    else:
        tokens = tokens.remaining(goes_on)
    if tokens:
        rows = waiting()
        late = _answer_in_full(backbone, [requests[row] for row in rows], tokens)
        predictions.update((rows[place], answer) for place, answer in late.items())
    return [predictions[row] for row in range(len(requests))]


def _answer_early(
    requests: Sequence[Request], exit_number: int, summaries: Tensor
) -> dict[int, Prediction]:
    """Returns the predictions of the images that leave here, by row."""
    predictions: dict[int, Prediction] = {}
    for predictor, rows in _rows_by_predictor(requests).items():
        if not (isinstance(predictor, HasExits) and exit_number in predictor.exits):
            continue
        leaves, probabilities, familiarities = predictor.exits[exit_number](summaries.cpu()[rows])
        places = [
            place
            for place in leaves.nonzero()[:, 0].tolist()
            # An exit is trusted for its best label, and not for the order of the others.
            if (allowed := requests[rows[place]].allowed) is None
            or probabilities[place].argmax() in allowed
        ]
        leaving = [rows[place] for place in places]
        own = [requests[row] for row in leaving]
        ranked = _ranked(own, probabilities[places], familiarities[places])
        predictions.update(zip(leaving, ranked, strict=True))
    return predictions


def _answer_in_full(
    backbone: Backbone, requests: Sequence[Request], tokens: Tokens
) -> dict[int, Prediction]:
    queries, rows_of = tokens.query.cpu(), _rows_by_predictor(requests)
    routings = {predictor: predictor.route(queries[rows]) for predictor, rows in rows_of.items()}
    slots: dict[int, Slots] = {}
    for predictor, rows in rows_of.items():
        slots.update(zip(rows, routings[predictor].prompts, strict=True))

    features = prompted_features(backbone.prompt_encoder, tokens, [slots[n] for n in sorted(slots)])

    predictions: dict[int, Prediction] = {}
    for predictor, rows in rows_of.items():
        own = [requests[row] for row in rows]
        prompted = torch.stack([features[row] for row in rows])
        inputs = Features([request.pixels for request in own], queries[rows], prompted)
        ranked = _ranked(own, *routings[predictor].classify(inputs))
        predictions.update(zip(rows, ranked, strict=True))
    return predictions


def _rows_by_predictor(requests: Sequence[Request]) -> dict[Predictor, list[int]]:
    rows_of = defaultdict(list)
    for row, request in enumerate(requests):
        rows_of[request.predictor].append(row)
    return rows_of


def _ranked(
    requests: Sequence[Request], probabilities: Tensor, familiarities: Tensor
) -> Iterator[Prediction]:
    for request, own, familiarity in zip(
        requests, probabilities, familiarities.tolist(), strict=True
    ):
        predictor, allowed, shares = request.predictor, request.allowed, own
        if allowed is not None:
            shares = (some := own[allowed].double().clamp(min=1e-300)) / some.sum()
        confidences, indices = (
            x[: request.top_k] for x in shares.sort(descending=True, stable=True)
        )
        indices = indices if allowed is None else allowed[indices]
        best = zip(indices.tolist(), confidences.tolist(), strict=True)
        top = [Score(predictor.labels[index], round(confidence, 6)) for index, confidence in best]
        unknown, accept = familiarity < predictor.unknown_below, None
        if rule := request.acceptance:
            # By the probability among all labels: an image of another may have strayed in.
            is_sure = rule.threshold is not None and float(own[indices[0]]) >= rule.threshold
            accept = is_sure and not unknown and top[0].label not in rule.excluded_labels
        yield Prediction(*top[0], top, unknown, round(familiarity, 6), accept)
