"""A bank in the store: shards that a version shares with its parent unless it changes them."""

import threading
from dataclasses import dataclass, replace

import safetensors.torch
from cachetools import LRUCache, cached

from coen.embeddings.bank import COLUMNS, EmbeddingBank
from coen.embeddings.table import EmbeddingTable
from coen.store.blobs import Unchanged, digest_of
from coen.store.examples import read_shard, shard_bytes, shard_names
from coen.store.records import Files

SHARD_IMAGES = 1024
"""Dropping an image rewrites its shard."""
CACHED_BYTES = 2**30
_STORED_NAMES = {name: name for name in COLUMNS} | {"overridden": "pinned"}


@dataclass(frozen=True)
class StoredBank:
    """A version's bank, and the shards that it came from."""

    bank: EmbeddingBank
    shards: dict[str, EmbeddingBank]
    """By the name of the file of their examples, in the bank's order."""

    @staticmethod
    def from_files(files: Files) -> StoredBank:
        shards = {name: _read(files, name) for name in shard_names(files)}
        return StoredBank(EmbeddingBank.join(list(shards.values())), shards)

    def files_of(self, bank: EmbeddingBank) -> dict[str, bytes | Unchanged]:
        """Returns the files of `bank`, which was derived from this one."""
        places = self.bank.rows_in(bank).split([len(shard) for shard in self.shards.values()])
        pairs: list[tuple[bytes | Unchanged, bytes | Unchanged]] = []
        for (name, shard), rows in zip(self.shards.items(), places, strict=False):
            if len(shard) > SHARD_IMAGES or bool((rows < 0).any()):
                pairs += _shards(bank[rows[rows >= 0]])
                continue
            examples = [bank.examples[row] for row in rows.tolist()]
            listing = Unchanged(name) if examples == shard.examples else shard_bytes(examples)
            pairs.append((listing, Unchanged(_tensors(name))))
        pairs += _shards(bank[bank.rows_in(self.bank) < 0])
        return {
            f"memory/{number}.{suffix}": content
            for number, pair in enumerate(pairs)
            for suffix, content in zip(("json", "safetensors"), pair, strict=True)
        }


def bank_digests(files: Files) -> tuple[str, ...]:
    """Identifies a stored bank."""
    return tuple(digest_of(files, x) for name in shard_names(files) for x in (name, _tensors(name)))


def _shards(bank: EmbeddingBank) -> list[tuple[bytes, bytes]]:
    """Each label's images lie together, so that an edit of one label rewrites few shards."""
    if not len(bank):
        return []
    found = []
    for rows in bank.numbered_labels[1].argsort(stable=True).split(SHARD_IMAGES):
        shard = bank[rows]
        tensors = {stored: getattr(shard, name) for name, stored in _STORED_NAMES.items()}
        tensors |= {name: shard.embeddings.gather(name) for name in shard.embeddings.columns}
        found.append((shard_bytes(shard.examples), safetensors.torch.save(tensors)))
    return found


def _tensors(name: str) -> str:
    return name.removesuffix("json") + "safetensors"


def _read(files: Files, name: str) -> EmbeddingBank:
    examples = list(read_shard(files, name))
    hashes = tuple(example.sha256 for example in examples)
    return replace(_read_tensors(files, _tensors(name), hashes), examples=examples)


def _nbytes(shard: EmbeddingBank) -> int:
    return sum(x.nbytes for block in shard.embeddings.blocks.values() for x in block.values())


@cached(
    LRUCache(CACHED_BYTES, _nbytes),
    key=lambda files, name, hashes: (digest_of(files, name), hashes),
    lock=threading.Lock(),
)
def _read_tensors(files: Files, name: str, hashes: tuple[str, ...]) -> EmbeddingBank:
    """Returns a shard without its examples, whose labels change more often than it does.

    Two files can have the same embeddings. `hashes` keeps them from getting the same ids.
    """
    tensors = safetensors.torch.load(files[name])
    columns = {name: tensors.pop(stored) for name, stored in _STORED_NAMES.items()}
    return EmbeddingBank([], EmbeddingTable.of(tensors), **columns)
