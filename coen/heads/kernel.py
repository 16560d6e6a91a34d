"""The kernel head, with which large entries of format 1 answer. New versions get none."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from coen.embeddings.vectors import l2_normalize
from coen.store.records import Files, Record

_SCORE_NOISE = 0.05


class _KernelHeadRecord(Record):
    labels: list[str]


@dataclass(frozen=True)
class KernelHead:
    """Ridge regression under k(x, y) = exp(cos(x, y) − 1), between whitened features."""

    labels: list[str]
    tensors: dict[str, Tensor]

    def refined(self, probabilities: Tensor, labels: list[str], features: Tensor) -> Tensor:
        """Redistributes the probability that this head's labels have. `labels` name the columns."""
        t = self.tensors
        whitened = l2_normalize((l2_normalize(features) - t["mean"]) @ t["whitening"])
        # The sum over landmarks cancels so much that in fp32 it would vary with the batch.
        kernel = ((whitened @ t["landmarks"].T).to(t["weight"].dtype) - 1).exp()
        scores = F.softplus(F.linear(kernel, t["weight"], t["bias"]) / _SCORE_NOISE)
        logits = t["sharpness"] * scores.clamp(min=1e-30).log() - t["counts"].log()

        columns = torch.tensor([bisect_left(labels, label) for label in self.labels])
        mass = probabilities[:, columns].sum(1, keepdim=True)
        return probabilities.index_copy(1, columns, mass * logits.softmax(-1))

    @staticmethod
    def from_files(files: Files, entry_id: int, dtype: torch.dtype) -> KernelHead | None:
        if f"experts/{entry_id}.json" not in files:
            return None
        labels = _KernelHeadRecord.from_bytes(files[f"experts/{entry_id}.json"]).labels
        return KernelHead(labels, _tensors(files[f"experts/{entry_id}.safetensors"], dtype))


@lru_cache(maxsize=4)  # The versions that share a head then share its memory.
def _tensors(data: bytes, dtype: torch.dtype) -> dict[str, Tensor]:
    tensors = {name: x.float() for name, x in safetensors.torch.load(data).items()}
    return tensors | {name: tensors[name].to(dtype) for name in ("weight", "bias")}
