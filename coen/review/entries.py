"""What the queue keeps of an image beside its pixels, and the one file that lists them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from coen.data.images import Pixels
from coen.errors import DamagedStoreError
from coen.heads.predictor import PoolPredictor
from coen.inference import Answer, Request
from coen.store.records import Record
from coen_schema.answer import Score
from coen_schema.review import ReviewItem

SUGGESTIONS = 5


class Entry(NamedTuple):
    item: ReviewItem
    query: Tensor

    def changed(self, **changes: Any) -> Entry:
        return Entry(self.item.model_copy(update=changes), self.query)


class Candidate(NamedTuple):
    """An image that is offered to the queue."""

    entry: Entry
    pixels: Pixels


def candidate_of(version: int, request: Request, answer: Answer) -> Candidate | None:
    """An image that left the ViT early was sure and familiar, and is none."""
    if answer.query is None or request.id is None:
        return None
    figures = _figures(answer.probabilities, request.predictor.labels, answer.prediction.unknown)
    item = ReviewItem(**figures, id=request.id, version=version, added=datetime.now(UTC))
    return Candidate(Entry(item, answer.query.half()), request.pixels)


def estimated(entries: Sequence[Entry], predictor: PoolPredictor) -> list[Entry]:
    """Returns them with what another version makes of their queries, which takes no ViT pass."""
    queries, pool = torch.stack([entry.query for entry in entries]).float(), predictor.pool
    routed = pool.route(queries)
    answers = predictor.finish(queries, routed, pool.sum_by_label(routed.pairs))
    return [
        entry.changed(**_figures(own, pool.labels, bool(familiarity < predictor.unknown_below)))
        for entry, own, familiarity in zip(entries, *answers, strict=True)
    ]


def _figures(probabilities: Tensor, labels: Sequence[str], unknown: bool) -> dict[str, Any]:
    best = probabilities.topk(min(SUGGESTIONS, len(labels)))
    pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    top = [Score(label=labels[index], confidence=round(share, 6)) for index, share in pairs]
    return {**dict(top[0]), "top": top, "unknown": unknown}


class _Listing(Record):
    items: list[ReviewItem]
    dismissed: list[str]


class Index(NamedTuple):
    entries: list[Entry]
    dismissed: list[str]
    """Fingerprints, oldest first."""

    def to_bytes(self) -> bytes:
        listing = _Listing(items=[x.item for x in self.entries], dismissed=self.dismissed)
        queries = torch.stack([x.query for x in self.entries]) if self.entries else torch.empty(0)
        text = torch.frombuffer(bytearray(listing.to_bytes()), dtype=torch.uint8)
        return safetensors.torch.save({"listing": text, "queries": queries})

    @staticmethod
    def from_bytes(data: bytes) -> Index:
        try:
            tensors = safetensors.torch.load(data)
        except SafetensorError as error:
            raise DamagedStoreError(
                "The review queue's list is damaged. Set `review_queue` to 0 to empty it."
            ) from error
        listing = _Listing.from_bytes(tensors["listing"].numpy().tobytes())
        entries = list(map(Entry, listing.items, tensors["queries"], strict=True))
        return Index(entries, listing.dismissed)
