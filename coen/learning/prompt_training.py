"""Training a prompt on cached tokens. The backbone never runs here."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from coen.backbone.forward import PromptEncoder
from coen.backbone.tokens import Tokens
from coen.embeddings.bank import number_labels
from coen.embeddings.vectors import class_means
from coen.learning.token_set import TokenSet

BATCH_SIZE = 32
MIN_STEPS = 20
"""The schedule needs two for its warm-up."""
PROMPT_LR = 0.02
HEAD_LR = 0.002
HEAD_SCALE = 16
PATCH_SHARE = 0.4


@torch.enable_grad()
def train_prompt(
    prompt_encoder: PromptEncoder,
    sample: TokenSet,
    start: Tensor,
    steps: int,
    generator: torch.Generator,
    on_step: Callable[[], None],
) -> Tensor:
    """Fits `start` to the sample, through a cosine head that is then thrown away."""
    device = sample.images[0].query.device
    queries, targets = sample.queries.to(device), number_labels(sample.examples)[1].to(device)
    centre = queries.mean(0)
    head = F.normalize(class_means(queries, targets) - centre).requires_grad_()
    prompt = start.to(device, copy=True).requires_grad_()
    optimiser = torch.optim.Adam([{"params": [prompt]}, {"params": [head]}], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [PROMPT_LR, HEAD_LR], total_steps=steps, pct_start=0.1
    )

    epochs = steps * BATCH_SIZE // len(targets) + 1
    order = torch.cat([torch.randperm(len(targets), generator=generator) for _ in range(epochs)])
    for batch in order.split(BATCH_SIZE)[:steps]:
        features = prompt_encoder.features(
            _patch_dropout(sample.batch(batch.tolist()).tokens, generator), prompt
        )
        logits = HEAD_SCALE * F.normalize(features - centre) @ F.normalize(head).T
        optimiser.zero_grad()
        torch.autograd.backward(F.cross_entropy(logits, targets[batch]))
        optimiser.step()
        schedule.step()
        on_step()
    return prompt.detach().cpu()


def _patch_dropout(tokens: Tokens, generator: torch.Generator) -> Tokens:
    """Keeps a random share of each block's patches: an augmentation with no backbone pass."""
    count = tokens.patches[0].shape[1]
    kept = torch.rand(len(tokens.patches), count, generator=generator).argsort()
    kept = kept[:, : math.ceil(PATCH_SHARE * count)].to(tokens.query.device)
    patches = tuple(x.index_select(1, own) for x, own in zip(tokens.patches, kept, strict=True))
    return Tokens(tokens.query, tokens.state, patches)
