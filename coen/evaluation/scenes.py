"""Finding labels whose photos come from a few scenes, on which cross-validation flatters."""

from statistics import median

import torch
from torch import Tensor

from coen.embeddings.bank import EmbeddingBank, rows_by
from coen.embeddings.vectors import l2_normalize

IMAGES = (4, 24)
"""The fewest of a label that can show clumps, and the most that are looked at."""
MAX_LABELS = 50
CLUMPED_BELOW = 0.89
MIN_VARIETY = 0.5
"""The mean squared distance between an entry's images. Scans and drawings clump by nature."""


def alike_labels(bank: EmbeddingBank) -> set[str]:
    """Decides for each entry as a whole, since one label's few images say too little."""
    found: set[str] = set()
    for entry_id in bank.entries.unique().tolist():
        images = bank.of_entry(entry_id)
        by_label, (fewest, most) = rows_by([x.label for x in images.examples]), IMAGES
        enough = [rows[:most] for _, rows in sorted(by_label.items()) if len(rows) >= fewest]
        if looked_at := enough[:MAX_LABELS]:
            queries = l2_normalize(images[torch.cat(looked_at)].queries)
            spacings = map(_spacing, queries.split([len(rows) for rows in looked_at]))
            if 2 * queries.var(0).sum() >= MIN_VARIETY and median(spacings) < CLUMPED_BELOW:
                found.update(by_label)
    return found


def _spacing(queries: Tensor) -> float:
    """How far an image's nearest neighbour lies, against the others. Unrelated photos give 1."""
    distances, count = (2 - 2 * queries @ queries.T).clamp(min=1e-6), len(queries)
    mean = distances.sum(1) / (count - 1)
    nearest = distances.fill_diagonal_(torch.inf).amin(1)
    # The nearest of more images is nearer. This curve was measured on photos of many scenes.
    return float((nearest / mean).mean() / (1.07 * count**-0.205))
