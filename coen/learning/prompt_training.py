"""Training a prompt on cached tokens. The backbone never runs here."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from coen.backbone.forward import PromptEncoder
from coen.backbone.frozen import for_training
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
    encoder, dropout = for_training(prompt_encoder, BATCH_SIZE), _PatchDropout(sample, generator)
    for batch in order.split(BATCH_SIZE)[:steps]:
        features = encoder.features(dropout(batch.tolist()), prompt)
        logits = HEAD_SCALE * F.normalize(features - centre) @ F.normalize(head).T
        optimiser.zero_grad()
        torch.autograd.backward(F.cross_entropy(logits, targets[batch]))
        optimiser.step()
        schedule.step()
        on_step()
    return prompt.detach().cpu()


class _PatchDropout:
    """Keeps a random share of each block's patches: an augmentation with no backbone pass."""

    def __init__(self, sample: TokenSet, generator: torch.Generator) -> None:
        self._images, self._generator = sample.images, generator
        blocks = sample.images[0].patches
        _, self._count, width = blocks[0].shape
        # Reused, since the system takes longer to hand out this much memory than we to fill it.
        kept = math.ceil(PATCH_SHARE * self._count)
        self._buffer = blocks[0].new_empty(len(blocks), BATCH_SIZE, kept, width)

    def __call__(self, rows: list[int]) -> Tokens:
        """Returns those images' tokens, which the next call overwrites."""
        images, buffer = [self._images[row] for row in rows], self._buffer[:, : len(rows)]
        order = torch.rand(len(buffer), self._count, generator=self._generator).argsort()
        for block, kept in enumerate(order[:, : buffer.shape[2]].to(buffer.device)):
            for image, target in zip(images, buffer[block], strict=True):
                torch.index_select(image.patches[block][0], 0, kept, out=target)
        return replace(Tokens.join([replace(x, patches=()) for x in images]), patches=tuple(buffer))
