"""The training loop of the published methods. A recipe fills in its prompts."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from coen.backbone import Backbone
from coen.data.images import Pixels
from coen.embeddings.bank import number_labels
from coen.embeddings.vectors import class_means, l2_normalize
from coen.errors import InvalidInputError
from coen.inference import Features, Routing
from coen.published import discriminant, head
from coen.published.state import Parameters, State
from coen.published.views import training_views
from coen.recipe import NO_NEW_IMAGES, FitResult, RecipeSettings
from coen.store.records import Files
from coen.task import TaskLoader
from coen_schema.report import Outcome, Transfer

NO_TOP = Transfer(passed=None, reason="This recipe has no ToP check.")
STEP_COST = 4
"""Of one image in one epoch, in backbone passes."""
PAPER_STEPS = 1000
"""About what a task of CIFAR-100 gets, for which the rates were published."""
HEAD = ("weight", "bias")


class LoopSettings(RecipeSettings):
    epochs: NonNegativeInt = 5
    batch_size: PositiveInt = 24
    min_batch_size: PositiveInt = 8
    """A task with fewer steps than the papers' gets smaller batches, down to this."""
    rate: PositiveFloat = 0.0028
    max_boost: float = Field(default=10, ge=1)
    """If its steps are still too few, its prompts train up to this much faster."""
    refit_head: bool = False
    """Whether the trained head gives way to linear discriminant analysis of all tasks so far."""
    key_pull: NonNegativeFloat = 1
    """λ in: loss = cross-entropy - λ Σ cos(query, chosen keys), for a recipe that trains keys."""

    def schedule(self, images: int) -> tuple[int, float]:
        """Returns a task's batch size, and how many times `rate` its prompts train at."""
        size = min(max(self.epochs * images // PAPER_STEPS, self.min_batch_size), self.batch_size)
        steps = self.epochs * math.ceil(images / size)
        return size, min(max(PAPER_STEPS / steps, 1), self.max_boost)


@dataclass(frozen=True)
class EncodedTask:
    """A task whose images have been through the backbone once."""

    task: TaskLoader
    queries: Tensor
    """Of `task.learnt`."""
    labels: list[str]
    targets: Tensor
    """Each image's place in `labels`."""
    generator: torch.Generator

    def uniform(self, *shape: int) -> Tensor:
        """Samples U(−1, 1), as prompts and trained keys start."""
        return 2 * torch.rand(shape, generator=self.generator) - 1

    @torch.no_grad()
    def read_again(
        self,
        features: Callable[[Sequence[Pixels], Tensor], Tensor],
        stage: str,
        most: int | None = None,
    ) -> Tensor:
        """Returns `features` of the first images' pixels and queries, without augmentation."""
        task, parts = self.task, []
        files = ((row, task.read(example)) for row, example in enumerate(task.learnt[:most]))
        for batch in task.backbone.decode_batches(files):
            queries = self.queries[batch.items].to(task.backbone.device)
            parts.append(features(batch.pixels, queries).cpu())
            task.progress.advance(stage, batch.attempted)
        return torch.cat(parts)


class Method(ABC):
    """A `Recipe` that trains a linear head, and any prompts, by gradient descent."""

    settings: Any = LoopSettings()
    keeps_embeddings = False
    trains_on_queries = True
    """If not, `features` is given empty ones for augmented views, which saves a pass."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.width = backbone.prompt_encoder.width

    @abstractmethod
    def features(
        self, parameters: Parameters, pixels: Sequence[Pixels], queries: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Returns the head's input, `[images, width]`, and each image's Σ cos(query, its keys)."""

    def begin(self, parameters: Parameters, encoded: EncodedTask) -> Outcome:
        """Adds to `parameters` the prompts and keys that a task starts from."""
        return Outcome(transfer=NO_TOP)

    def step(self, parameters: Parameters, optimiser: torch.optim.Optimizer) -> None:
        optimiser.step()

    def finish(self, state: State, encoded: EncodedTask) -> Parameters:
        """Returns tensors to keep after training, in place of or beside the trained parameters."""
        return {}

    def pool(self, state: State) -> list[list[str]]:
        """Returns the labels that each entry was trained on."""
        return []

    def load(self, files: Files) -> MethodPredictor:
        return MethodPredictor(self, State.from_files(files))

    def learn(self, parent: Files | None, task: TaskLoader) -> tuple[FitResult, Outcome]:
        state = State.from_files(parent) if parent else State.empty(self.width)
        if epochs := self.settings.epochs:
            task.progress.expect((STEP_COST * epochs + 2) * len(task))
        queries = [batch.queries for batch in task.batches()]
        outcome = Outcome(transfer=NO_NEW_IMAGES)
        if queries:
            seed = self.settings.seed + len(state.examples)
            taught, targets = number_labels(task.learnt)
            generator = torch.Generator().manual_seed(seed)
            encoded = EncodedTask(task, torch.cat(queries), taught, targets, generator)
            if len(taught) < 2 and epochs:
                raise InvalidInputError(
                    "This recipe learns by telling a task's labels apart, so a task needs new "
                    f"images of at least two. This one has only {taught[0]!r}."
                )
            parameters, labels = dict(state.parameters), state.labels_after(taught)
            outcome = self.begin(parameters, encoded)
            head.grow(parameters, len(labels), self.width)
            if epochs:
                rows = torch.tensor(list(map(labels.index, taught)))
                parameters = self._fit(parameters, encoded, rows, len(state.summary.labels), seed)
            state = state.adding(task.learnt, encoded.queries, parameters)
            state.parameters.update(self.finish(state, encoded))
        return FitResult(state.to_files(), state.assessment(self.pool(state))), outcome

    def _fit(
        self, parameters: Parameters, encoded: EncodedTask, rows: Tensor, known: int, seed: int
    ) -> Parameters:
        """`rows` are the head's rows for the task's labels. Those from `known` on are new."""
        targets, features = encoded.targets, self._plain_features(parameters, encoded)
        if not known:
            parameters["scale"] = head.scale_for(features)
        # A refit needs the sums of every earlier task, and leaves no trained rows to go on from.
        refits = self.settings.refit_head and (not known or "sums" in parameters)
        starting = (rows >= known) | refits
        head.start(parameters, rows[starting], class_means(features, targets)[starting])
        trained = self._train(parameters, encoded, rows, random.Random(seed))
        features = self._plain_features(trained, encoded)
        if refits:
            return trained | discriminant.refit(trained, rows, features, targets)
        head.recentre(trained, rows, class_means(features, targets))
        return trained

    def _plain_features(self, parameters: Parameters, encoded: EncodedTask) -> Tensor:
        """Returns the head's input for the task's images."""
        own = {name: x.to(self.backbone.device) for name, x in parameters.items()}
        return encoded.read_again(
            lambda pixels, queries: self.features(own, pixels, queries, training=True)[0],
            "training",
        )

    @torch.enable_grad()
    def _train(
        self, start: Parameters, encoded: EncodedTask, rows: Tensor, rng: random.Random
    ) -> Parameters:
        settings, task, device = self.settings, encoded.task, self.backbone.device
        parameters = {name: x.to(device, copy=True).requires_grad_() for name, x in start.items()}
        batch_size, boost = settings.schedule(len(task.learnt))
        groups = [
            {"params": [x], "lr": settings.rate * (1 if name in HEAD else boost)}
            for name, x in parameters.items()
        ]
        # A new Adam leaves whatever gets no gradient, such as an earlier entry, as it is.
        optimiser, unmasked = torch.optim.Adam(groups, fused=True), rows.to(device)
        place = {label: number for number, label in enumerate(encoded.labels)}
        for views in training_views(task, settings.epochs, batch_size, rng):
            pixels = [view.pixels for view in views]
            targets = torch.tensor([place[view.label] for view in views], device=device)
            queries = torch.empty(len(pixels), 0, device=device)
            if self.trains_on_queries:
                queries = self.backbone.encode(pixels).query
            features, pull = self.features(parameters, pixels, queries, training=True)
            logits = F.linear(features, parameters["weight"], parameters["bias"])[:, unmasked]
            loss = F.cross_entropy(logits, targets) - settings.key_pull * pull.mean()
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(parameters.values(), 1)
            self.step(parameters, optimiser)
            task.progress.advance("training", STEP_COST * len(views))
        return {name: x.detach().cpu() for name, x in parameters.items()}


class MethodPredictor:
    def __init__(self, method: Method, state: State) -> None:
        self._method, self._device = method, method.backbone.device
        self._parameters = {name: x.to(self._device) for name, x in state.parameters.items()}
        self.labels = sorted(state.summary.labels)
        self.unknown_below = state.summary.unknown_below
        rows = sorted(range(len(self.labels)), key=state.summary.labels.__getitem__)
        self._weight, self._bias = (state.parameters[x][rows].double() for x in HEAD)
        self._prototypes = l2_normalize(state.query_sums, torch.float64)

    def route(self, queries: Tensor) -> Routing:
        """Picks no read-only prompts. The method picks its own, for its second pass."""
        return Routing([[]] * len(queries), self._classify)

    @torch.no_grad()
    def _classify(self, inputs: Features) -> tuple[Tensor, Tensor]:
        # A CPU's kernels round differently for each batch size, and gain little from batches.
        size = 1 if self._device.type == "cpu" else len(inputs.pixels)
        features = [
            self._method.features(
                self._parameters, inputs.pixels[n * size :][:size], queries, training=False
            )[0]
            for n, queries in enumerate(inputs.queries.to(self._device).split(size))
        ]
        logits = F.linear(torch.cat(features).cpu().double(), self._weight, self._bias)
        return logits.softmax(-1), (
            l2_normalize(inputs.queries, torch.float64) @ self._prototypes.T
        ).amax(1)
