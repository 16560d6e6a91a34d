"""Asking every version of a stream about one label's test images, in one backbone pass."""

import time
from collections.abc import Callable, Mapping, Sequence

from coen.backbone import Backbone
from coen.benchmark.results import LabelResult
from coen.data.files import File
from coen.inference import Predictor, Request, predict
from coen_schema.reading import Skipped


def evaluate_label(
    backbone: Backbone,
    predictors: Mapping[int, Predictor],
    label: str,
    files: Sequence[File],
    on_done: Callable[[int], None],
) -> LabelResult:
    """Classifies `files` with each task's predictor. None is told the label's task."""
    result, started = LabelResult(right=dict.fromkeys(predictors, 0)), time.monotonic()

    for batch in backbone.decode_batches((file, file.read()) for file in files):
        result.skipped += [Skipped(name=x.name, reason=reason) for x, reason in batch.failures]
        if batch.pixels:
            tokens = backbone.encode(batch.pixels)
            result.images += len(batch.pixels)
            for task, predictor in predictors.items():
                requests = [Request(image, predictor, top_k=1) for image in batch.pixels]
                answers = predict(backbone, requests, tokens)
                result.right[task] += sum(answer.label == label for answer in answers)
            result.verdicts += [(answer.confidence, answer.label == label) for answer in answers]
        on_done(batch.attempted)
    result.seconds = time.monotonic() - started
    return result
