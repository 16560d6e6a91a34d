"""All that a version of a published recipe keeps. Of each image, that is its name and hash."""

from collections import Counter
from dataclasses import dataclass

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.vectors import l2_normalize
from coen.heads.familiarity import MIN_IMAGES
from coen.store.examples import Example, example_files, read_examples
from coen.store.records import Files, Record
from coen_schema.report import Assessment, LabelReport, PoolEntry

FALSE_ALARMS = 0.05
FAMILIAR_SLACK = 0.9
"""New images stray further than held-out training images, which come from the same source."""

Parameters = dict[str, Tensor]
"""The head's `weight` and `bias`, and whatever else the recipe trains or keeps."""


class Summary(Record):
    labels: list[str]
    """In the order of the head's rows."""
    task_labels: list[list[str]]
    unknown_below: float = -1
    familiar_images: int = 0
    """How many images `unknown_below` rests on."""


@dataclass(frozen=True)
class State:
    summary: Summary
    examples: list[Example]
    query_sums: Tensor
    """Of each label's unit queries, for `unknown`: `[labels, width]`."""
    parameters: Parameters

    @staticmethod
    def empty(width: int) -> State:
        return State(Summary(labels=[], task_labels=[]), [], torch.empty(0, width), {})

    def adding(self, examples: list[Example], queries: Tensor, parameters: Parameters) -> State:
        old, taught = self.summary, sorted({example.label for example in examples})
        labels = self.labels_after(taught)
        place = {label: row for row, label in enumerate(labels)}
        targets, queries = torch.tensor([place[x.label] for x in examples]), l2_normalize(queries)
        sums = F.pad(self.query_sums, (0, 0, 0, len(labels) - len(old.labels)))
        sums = sums.index_add(0, targets, queries)

        others = sums[targets] - queries  # Each image is compared with its label's other images.
        familiarity = F.cosine_similarity(queries, others)[others.norm(dim=1) > 0.5]
        threshold, judged = old.unknown_below, old.familiar_images
        if len(familiarity) >= MIN_IMAGES:
            own = FAMILIAR_SLACK * float(familiarity.quantile(FALSE_ALARMS))
            judged += len(familiarity)
            threshold += (own - threshold) * len(familiarity) / judged
        summary = Summary(
            labels=labels,
            task_labels=[*old.task_labels, taught],
            unknown_below=threshold,
            familiar_images=judged,
        )
        held = {example.sha256: example for example in self.examples + examples}
        return State(summary, list(held.values()), sums, parameters)

    def labels_after(self, taught: list[str]) -> list[str]:
        return list(dict.fromkeys(self.summary.labels + taught))

    def assessment(self, pool: list[list[str]]) -> Assessment:
        """Returns an assessment without accuracies. `pool` gives each entry's labels."""
        counts = Counter(example.label for example in self.examples)
        return Assessment(
            accuracy=None,
            margin=None,
            labels=[
                LabelReport(label=x, images=counts[x], judged=0, accuracy=None, confidence=None)
                for x in sorted(self.summary.labels)
            ],
            confusions=[],
            suspects=[],
            takeovers=[],
            caveats=[
                "This recipe keeps no embeddings, so it has no held-out accuracy and no guard. "
                "Use `coen evaluate`."
            ],
            pool=[
                PoolEntry(id=n, has_prompt=True, images=sum(counts[x] for x in own), labels=own)
                for n, own in enumerate(pool, start=1)
            ],
        )

    def to_files(self) -> dict[str, bytes]:
        tensors = {name: value.cpu().contiguous() for name, value in self.parameters.items()}
        return example_files(self.examples) | {
            "summary.json": self.summary.to_bytes(),
            "state.safetensors": safetensors.torch.save(tensors | {"query_sums": self.query_sums}),
        }

    @staticmethod
    def from_files(files: Files) -> State:
        tensors = safetensors.torch.load(files["state.safetensors"])
        summary, sums = Summary.from_bytes(files["summary.json"]), tensors.pop("query_sums")
        return State(summary, read_examples(files), sums, tensors)
