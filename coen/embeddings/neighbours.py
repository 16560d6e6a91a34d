"""The taught images that an image is most like."""

import threading
from typing import NamedTuple

from cachetools import LRUCache, cached
from torch import Tensor

from coen.embeddings.shards import StoredBank
from coen.embeddings.vectors import l2_normalize
from coen.store.examples import Example
from coen.store.records import Tag
from coen.store.versions import Versions
from coen_schema.answer import Neighbour

CACHED_BYTES = 2**30


class TaughtImages(NamedTuple):
    examples: list[Example]
    queries: Tensor
    """At unit length: `[images, width]`."""

    def nearest(self, query: Tensor, count: int) -> list[Neighbour]:
        cosines, rows = (self.queries @ l2_normalize(query)).topk(min(count, len(self.examples)))
        return [
            Neighbour(**self.examples[row]._asdict(), similarity=round(min(cosine, 1), 4))
            for cosine, row in zip(cosines.tolist(), rows.tolist(), strict=True)
        ]


@cached(
    LRUCache(CACHED_BYTES, lambda taught: taught.queries.nbytes),
    key=lambda versions, tag: tag.manifest_sha256,
    condition=threading.Condition(),
)
def taught_images(versions: Versions, tag: Tag) -> TaughtImages:
    """The version's recipe must keep embeddings."""
    bank = StoredBank.from_files(versions.files(versions.manifest(tag))).bank
    return TaughtImages(bank.examples, l2_normalize(bank.queries))
