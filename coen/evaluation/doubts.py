"""The images whose labels a version doubts. The next version checks them again, sampled or not."""

from torch import Tensor

from coen.embeddings.bank import EmbeddingBank
from coen.evaluation.cross_validation import OutOfFold
from coen.store.records import Files, Record

DOUBTED_BELOW = 0.1
"""The probability of an image's own label."""
MAX_DOUBTED = 2000
_FILE = "doubted.json"


class _DoubtsRecord(Record):
    hashes: list[str]


def doubts_file(checked: OutOfFold) -> dict[str, bytes]:
    probabilities = checked.truth_probability.where(checked.evaluable, 1)
    count = min(int((probabilities < DOUBTED_BELOW).sum()), MAX_DOUBTED)
    hashes = sorted(
        checked.examples[row].sha256 for row in probabilities.argsort()[:count].tolist()
    )
    return {_FILE: _DoubtsRecord(hashes=hashes).to_bytes()}


def doubted_before(parent: Files, bank: EmbeddingBank) -> Tensor:
    """Returns a mask of the images that `parent` doubted: all, if it kept no list."""
    if _FILE not in parent:
        return bank.mask(lambda _: True)
    hashes = set(_DoubtsRecord.from_bytes(parent[_FILE]).hashes)
    return bank.mask(lambda example: example.sha256 in hashes)
