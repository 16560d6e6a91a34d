"""The figures of a benchmark."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Self

import numpy as np
from pydantic import BaseModel

from coen.benchmark.plan import Plan, PlannedTask
from coen.errors import InvalidInputError
from coen.store.records import BackboneRecord, Manifest
from coen_schema.reading import Skipped
from coen_schema.report import Outcome

CALIBRATION_BINS = 15


class LabelResult(BaseModel):
    """How one label's test images fared."""

    images: int = 0
    right: dict[int, int] = {}
    """By task, counted from 0: how many the version after it got right."""
    verdicts: list[tuple[float, bool]] = []
    """The last version's confidence in each image, and whether it was right."""
    skipped: list[Skipped] = []
    seconds: float = 0


class TaskResult(Outcome):
    classes: list[str]
    images: int
    pool_size: int
    seconds: float
    held_back: str | None
    """Why a server would have held the version back. The benchmark goes on with it."""


class Figures(BaseModel):
    """Accuracies are shares, from 0 to 1."""

    final_accuracy: float
    """The mean over tasks, after the last."""
    average_accuracy: float
    """That mean after each task, averaged."""
    forgetting: float
    """Each task's best accuracy before the last task less its final one, averaged."""
    image_accuracy: float
    """After the last task, over all test images."""
    balanced_accuracy: float
    """After the last task, the mean over classes."""
    calibration_error: float
    pool_size: float
    learning_seconds: float
    testing_seconds: float


class Run(Figures):
    seed: int
    matrix: list[list[float]]
    """Row i holds the accuracy on tasks 0 to i, after task i."""
    tasks: list[TaskResult]
    test_images: int
    skipped: list[Skipped]

    @classmethod
    def of(
        cls,
        seed: int,
        tasks: Sequence[PlannedTask],
        versions: Sequence[Manifest],
        results: Mapping[str, LabelResult],
    ) -> Self:
        def accuracy(labels: Sequence[str], after: int) -> float:
            right = sum(results[label].right.get(after, 0) for label in labels)
            return right / sum(results[label].images for label in labels)

        for number, task in enumerate(tasks, start=1):
            if not any(results[label].images for label in task.classes):
                raise InvalidInputError(f"No test image of task {number} can be read.")
        last = len(tasks) - 1
        matrix = [[accuracy(x.classes, i) for x in tasks[: i + 1]] for i in range(len(tasks))]
        reports = [version.report for version in versions]
        return cls(
            seed=seed,
            matrix=matrix,
            final_accuracy=fmean(matrix[-1]),
            average_accuracy=fmean(map(fmean, matrix)),
            forgetting=forgetting(matrix),
            image_accuracy=accuracy(list(results), last),
            balanced_accuracy=fmean(accuracy([x], last) for x in results if results[x].images),
            calibration_error=calibration_error(
                [x for own in results.values() for x in own.verdicts]
            ),
            pool_size=versions[-1].pool_size,
            learning_seconds=sum(report.seconds for report in reports),
            testing_seconds=sum(evaluate_label.seconds for evaluate_label in results.values()),
            tasks=[
                TaskResult(
                    **dict(version.report), classes=task.classes, pool_size=version.pool_size
                )
                for task, version in zip(tasks, versions, strict=True)
            ],
            test_images=sum(evaluate_label.images for evaluate_label in results.values()),
            skipped=[item for report in reports for item in report.skipped]
            + [item for evaluate_label in results.values() for item in evaluate_label.skipped],
        )


def forgetting(matrix: Sequence[Sequence[float]]) -> float:
    *earlier, final = matrix
    drops = [max(row[task] for row in earlier[task:]) - final[task] for task in range(len(earlier))]
    return fmean(drops) if drops else 0


def calibration_error(verdicts: Sequence[tuple[float, bool]]) -> float:
    """The gap between confidence and accuracy, averaged over bins of equal width."""
    confidences, right = np.array(verdicts).T
    sums, _ = np.histogram(confidences, CALIBRATION_BINS, (0, 1), weights=confidences - right)
    return float(np.abs(sums).sum() / len(verdicts))


class Setup(BaseModel):
    """Everything that a run's figures depend on."""

    plan: Plan
    backbone: BackboneRecord
    engine: str
    device: str
    data_sha256: str
    code_sha256: str


class Result(Figures):
    """The figures are means over the seeds."""

    deviation: Figures | None
    """Their standard deviations, where there are several seeds."""
    setup: Setup
    runs: list[Run]
    skipped: list[Skipped]

    @classmethod
    def of(cls, setup: Setup, runs: list[Run], skipped: list[Skipped]) -> Self:
        columns = {name: [getattr(run, name) for run in runs] for name in Figures.model_fields}
        spread = Figures(**{x: stdev(own) for x, own in columns.items()}) if runs[1:] else None
        means = {name: fmean(column) for name, column in columns.items()}
        return cls(**means, deviation=spread, setup=setup, runs=runs, skipped=skipped)
