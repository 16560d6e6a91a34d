"""CoEn's equations, one function each."""

import torch.nn.functional as F
from torch import Tensor

# Cosines can be zero or negative, and the merge divides by their sum.
_SMALLEST_WEIGHT = 1e-6


def top(fresh_losses: Tensor, pool_losses: Tensor) -> bool:
    """ToP = 1 if E[L(f(x, p_t), y)] > E[L(f(x, p̂_t), y)]: the pool beats a fresh prompt."""
    return bool(fresh_losses.mean() > pool_losses.mean())


def paired_standard_error(fresh_losses: Tensor, pool_losses: Tensor) -> float:
    """The standard error of the mean difference between the two losses."""
    return float((fresh_losses - pool_losses).std() / len(fresh_losses) ** 0.5)


def similarity(rows: Tensor, columns: Tensor) -> Tensor:
    """sim, the cosine of each row's vector to each column's: `[rows, columns]`."""
    return F.normalize(rows, dim=-1) @ F.normalize(columns, dim=-1).T


def relevance(keys: Tensor, class_queries: Tensor) -> Tensor:
    """w_i = (1/C) Σ_c cos(k_i, s_c), from `[entries, width]` and `[classes, width]`."""
    return similarity(keys, class_queries).mean(-1)


def least_relevant(w: Tensor, h: int) -> tuple[Tensor, Tensor]:
    """ρ(1..h), and the shares w_ρ(i) / Σ w_ρ(i) with which those entries are merged."""
    rho = w.argsort(stable=True)[:h]
    weights = w[rho].clamp(min=_SMALLEST_WEIGHT)
    return rho, weights / weights.sum()


def enhance(values: Tensor, rho: Tensor, shares: Tensor) -> Tensor:
    """k_enh from the keys, or p_enh from the prompts. `values` is `[entries, ...]`."""
    return values[rho].movedim(0, -1) @ shares
