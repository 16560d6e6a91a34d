"""How good a served version's answers are, and how honest its confidence and its report."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import Labelled
from coen.benchmark.results import calibration_error
from coen_client import Client, wire


@dataclass(frozen=True)
class Answered:
    truth: str
    prediction: wire.Prediction

    @property
    def is_right(self) -> bool:
        return self.prediction.label == self.truth


def ask(client: Client, images: Sequence[Labelled], version: int | None = None) -> list[Answered]:
    results = client.classify((x.data for x in images), top_k=1, version=version).results
    predictions = [result for result in results if isinstance(result, wire.Prediction)]
    return [Answered(x.label, p) for x, p in zip(images, predictions, strict=True)]


def summary(answers: Sequence[Answered], version: wire.VersionDetail) -> str:
    error = calibration_error([(x.prediction.confidence, x.is_right) for x in answers])
    truths = {x.truth for x in answers}
    rated = [x.accuracy for x in version.report.assessment.labels if x.label in truths]
    return (
        f"{np.mean([x.is_right for x in answers]):.2%} of {len(answers)}, "
        f"reported {np.mean([x for x in rated if x is not None]):.1%}, "
        f"calibration error {error:.3f}, "
        f"unknown {np.mean([x.prediction.unknown for x in answers]):.1%}"
    )
