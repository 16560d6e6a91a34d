"""What a benchmark is to do, and the stream of tasks that follows from it."""

import random
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from coen.benchmark.corpus import TrainTest
from coen.data.files import File
from coen.data.labelled import Dataset
from coen.data.labels import normalised
from coen.defaults import DEFAULT_RECIPE, DEFAULT_TASKS
from coen.errors import InvalidInputError
from coen.wording import some


class PlannedTask(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    classes: list[str] = Field(min_length=1)
    images: PositiveInt | None = None
    """To train on, for each class."""


class Plan(BaseModel):
    recipe: str = DEFAULT_RECIPE
    settings: dict[str, Any] = {}
    tasks: PositiveInt | None = None
    order: list[str] | list[PlannedTask] | None = None
    """The classes in order, or the tasks themselves. None is the data's own order."""
    shuffle: bool = False
    """Whether each seed puts the classes in another order."""
    images: PositiveInt | None = None
    test_images: PositiveInt | None = None
    seeds: list[int] = [0]

    def tasks_for(self, labels: list[str], seed: int) -> list[PlannedTask]:
        order = self.order or labels
        tasks = [item for item in order if isinstance(item, PlannedTask)]
        names = list(dict.fromkeys(item for item in order if isinstance(item, str)))
        if missing := sorted({*names, *(x for task in tasks for x in task.classes)} - set(labels)):
            raise InvalidInputError(
                f"The order names classes that the data lacks: {some(missing)}."
            )
        if tasks:
            if self.shuffle or self.tasks not in (None, len(tasks)):
                raise InvalidInputError(
                    f"The order already sets {len(tasks)} tasks. Leave out --tasks and --shuffle."
                )
            return tasks
        count = self.tasks or max(1, min(DEFAULT_TASKS, len(names) // 2))
        if count > len(names):
            raise InvalidInputError(f"{len(names)} classes cannot fill {count} tasks. Use fewer.")
        if self.shuffle:
            random.Random(seed).shuffle(names)
        parts = np.array_split(range(len(names)), count)
        return [PlannedTask(classes=[names[n] for n in part]) for part in parts]

    def training_images(self, task: PlannedTask, split: TrainTest) -> Dataset:
        most = task.images or self.images
        return Dataset(
            [(x, label) for label in task.classes for x in split.train[label][:most]], []
        )

    def testing_images(self, tasks: list[PlannedTask], split: TrainTest) -> dict[str, list[File]]:
        for number, task in enumerate(tasks, start=1):
            if not any(split.test[label] for label in task.classes):
                raise InvalidInputError(
                    f"Task {number} has no test image: {some(task.classes)}. A class needs two "
                    "images, or one in a test/ folder."
                )
        return {x: split.test[x][: self.test_images] for task in tasks for x in task.classes}


_Order: TypeAdapter[list[str] | list[list[str] | PlannedTask]] = TypeAdapter(
    list[str] | list[list[str] | PlannedTask], config=ConfigDict(coerce_numbers_to_str=True)
)


def read_order(path: Path) -> list[str] | list[PlannedTask]:
    try:
        items = _Order.validate_json(path.read_text("utf-8-sig"))
        tasks = [
            PlannedTask(classes=x) if isinstance(x, list) else x
            for x in items
            if not isinstance(x, str)
        ]
        if not items:
            raise ValueError
    except ValidationError, ValueError:
        raise InvalidInputError(
            f'{path} is not an order. Write UTF-8 JSON: classes, ["a", "b"]; or tasks, '
            '[["a", "b"], {"classes": ["c", "d"], "images": 5}].'
        ) from None
    for task in tasks:
        task.classes = list(dict.fromkeys(map(normalised, task.classes)))
    return tasks or [normalised(str(x)) for x in items]
