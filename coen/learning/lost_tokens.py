"""Which images' tokens a version expects in the learner's RAM, so that their loss can be told."""

import torch

from coen.embeddings.bank import EmbeddingBank
from coen.learning.token_cache import TokenCache
from coen.store.examples import fingerprint
from coen.store.records import Files, Record
from coen.wording import count

FILE = "cached.json"


class _Expected(Record):
    fingerprints: list[str]


def lost_images(parent: Files, bank: EmbeddingBank, cache: TokenCache) -> EmbeddingBank:
    expected = set(_Expected.from_bytes(parent[FILE]).fingerprints) if FILE in parent else set()
    if not expected:
        return bank[torch.zeros(len(bank), dtype=torch.bool)]
    return bank[bank.mask(lambda x: x not in cache and fingerprint(x) in expected)]


def expected_file(
    bank: EmbeddingBank, cache: TokenCache, unreported: EmbeddingBank
) -> dict[str, bytes]:
    """A loss that has not mattered yet stays on record until it does."""
    examples = [*filter(cache.__contains__, bank.examples), *unreported.examples]
    return {FILE: _Expected(fingerprints=sorted(set(map(fingerprint, examples)))).to_bytes()}


def caveat(lost: int) -> str:
    return (
        f"The tokens of {count(lost, 'earlier image')} were no longer in the learner's RAM, as "
        "after a restart, so no prompt could be trained on them together with this task. Their "
        "embeddings still count. To train on all, send them as one task to a new model."
    )
