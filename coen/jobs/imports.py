"""Checking a version that comes from elsewhere."""

import numpy as np

from coen.data.labels import check_labels
from coen.errors import InvalidInputError
from coen.evaluation.acceptance import find_acceptance
from coen.evaluation.verdicts import read_verdicts
from coen.inference import Request, predict
from coen.learning.state import StoredState
from coen.runtime import Runtime
from coen.store.records import Files, Manifest


def check_works(runtime: Runtime, manifest: Manifest, files: Files) -> None:
    """Loads the version, and has it answer once."""
    check_labels(manifest.labels)
    backbone, assessment = runtime.backbone, manifest.report.assessment
    blank = np.zeros((backbone.record.size, backbone.record.size, 3), np.uint8)
    try:
        predictor = (recipe := runtime.recipe(manifest.recipe)).load(files)
        (probe,) = predict(backbone, [Request(blank, predictor, top_k=1)])
        if recipe.keeps_embeddings:
            StoredState.from_files(files)
        labels = [item.label for item in assessment.labels]
        find_acceptance(0.5, assessment, read_verdicts(files), tested=read_verdicts({}))
        if not (predictor.labels == manifest.labels == labels and 0 < probe.confidence <= 1):
            raise ValueError("its parts disagree")
    except Exception as error:  # Its checksums are right, but anyone can write checksums.
        raise InvalidInputError(f"The version in this file does not work ({error}).") from None
