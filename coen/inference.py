"""From pixels to predictions, for a batch whose images may be meant for different versions.

1. `Backbone` runs the frozen ViT once, for each image's query and tokens. On the way, the version's
   early exits answer the images that they are sure of, and those go no further.
2. The version's `Predictor.route` picks prompts from the query.
3. `prompted_features` computes a feature under each of those prompts, from the tokens.
4. The version's heads turn the features into label probabilities.

`coen.backbone.forward` holds the arithmetic of steps 1 and 3.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from coen.backbone import Backbone
from coen.backbone.prompts import Slots, prompted_features
from coen.backbone.tokens import Tokens
from coen.data.images import Pixels
from coen.data.labels import near_match, normalised
from coen.errors import InvalidInputError
from coen_schema.answer import Neighbour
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
    id: str | None = field(default=None, compare=False)
    """The SHA-256 of the image's file, by which the review queue knows it."""
    neighbours: list[Neighbour] | None = None


class Answer(NamedTuple):
    prediction: Prediction
    probabilities: Tensor
    """Of all the version's labels."""
    query: Tensor | None = None
    """None if the image left the ViT early."""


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
    """One image, and the version that is to classify it.

    Requests that hold the very same `pixels` share a backbone pass.
    """

    pixels: Pixels
    predictor: Predictor
    top_k: int
    allowed: Tensor | None = None
    """From `allowed_labels`."""
    acceptance: Acceptance | None = None
    id: str | None = None
    needs_query: bool = False
    """The image then takes the whole pass, even if an exit has answered for it."""


def image_id(file: bytes) -> str:
    return hashlib.sha256(file).hexdigest()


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
    return [answer.prediction for answer in answer_all(backbone, requests, tokens)]


def answer_all(
    backbone: Backbone, requests: Sequence[Request], tokens: Tokens | None = None
) -> list[Answer]:
    sharing: dict[int, list[int]] = defaultdict(list)
    for row, request in enumerate(requests):
        sharing[id(request.pixels) if tokens is None else row].append(row)
    images = list(sharing.values())  # The requests of each image that is still in the pass.
    answers: dict[int, Answer] = {}

    def waiting() -> tuple[list[int], list[int]]:
        """Returns the rows of the unanswered requests, and the places of their images."""
        found = {row: n for n, rows in enumerate(images) for row in rows if row not in answers}
        return list(found), list(found.values())

    def goes_on(exit_number: int, summaries: Tensor) -> Tensor:
        rows, places = waiting()
        early = _answer_early([requests[row] for row in rows], exit_number, summaries[places])
        answers.update((rows[place], answer) for place, answer in early.items())
        staying = [
            place
            for place, own in enumerate(images)
            if any(row not in answers or requests[row].needs_query for row in own)
        ]
        images[:] = [images[place] for place in staying]
        return torch.tensor(staying, dtype=torch.long)

    if tokens is None:
        tokens = backbone.encode_remaining([requests[rows[0]].pixels for rows in images], goes_on)
    else:
        tokens = tokens.remaining(goes_on)
    if tokens:
        rows, places = waiting()
        if rows:
            own = tokens if places == list(range(len(tokens))) else tokens[torch.tensor(places)]
            late = _answer_in_full(backbone, [requests[row] for row in rows], own)
            answers.update((rows[place], answer) for place, answer in late.items())
        for rows, query in zip(images, tokens.query.cpu(), strict=True):
            answers.update((row, answers[row]._replace(query=query)) for row in rows)
    return [answers[row] for row in range(len(requests))]


def _answer_early(
    requests: Sequence[Request], exit_number: int, summaries: Tensor
) -> dict[int, Answer]:
    """Returns the answers of the images that leave here, by row."""
    answers: dict[int, Answer] = {}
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
        answers.update(zip(leaving, ranked, strict=True))
    return answers


def _answer_in_full(
    backbone: Backbone, requests: Sequence[Request], tokens: Tokens
) -> dict[int, Answer]:
    queries, rows_of = tokens.query.cpu(), _rows_by_predictor(requests)
    routings = {predictor: predictor.route(queries[rows]) for predictor, rows in rows_of.items()}
    slots: dict[int, Slots] = {}
    for predictor, rows in rows_of.items():
        slots.update(zip(rows, routings[predictor].prompts, strict=True))

    features = prompted_features(backbone.prompt_encoder, tokens, [slots[n] for n in sorted(slots)])

    answers: dict[int, Answer] = {}
    for predictor, rows in rows_of.items():
        own = [requests[row] for row in rows]
        prompted = torch.stack([features[row] for row in rows])
        inputs = Features([request.pixels for request in own], queries[rows], prompted)
        ranked = _ranked(own, *routings[predictor].classify(inputs))
        answers.update(zip(rows, ranked, strict=True))
    return answers


def _rows_by_predictor(requests: Sequence[Request]) -> dict[Predictor, list[int]]:
    rows_of = defaultdict(list)
    for row, request in enumerate(requests):
        rows_of[request.predictor].append(row)
    return rows_of


def _ranked(
    requests: Sequence[Request], probabilities: Tensor, familiarities: Tensor
) -> Iterator[Answer]:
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
        yield Answer(
            Prediction(*top[0], top, unknown, round(familiarity, 6), accept, request.id), own
        )
