"""Training a prompt on cached tokens. The backbone never runs here."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coen.head import class_means
from coen.progress import Progress
from coen.prompt import Reader
from coen.tokens import Tokens

BATCH_SIZE = 32
MIN_STEPS = 20
"""The schedule needs two for its warm-up."""
PROMPT_RATE = 0.02
HEAD_RATE = 0.002
HEAD_SCALE = 16


@torch.enable_grad()
def train_prompt(
    reader: Reader,
    tokens: Tokens,
    targets: Tensor,
    rows: Tensor,
    *,
    start: Tensor,
    steps: int,
    generator: torch.Generator,
    progress: Progress,
    stage: str,
) -> Tensor:
    """Fits `start` to the images at `rows`, through a cosine head that is then thrown away."""
    device = tokens.query.device
    targets = targets.to(device)
    centre = tokens.query[rows].mean(0)
    head = F.normalize(class_means(tokens.query[rows], targets[rows]) - centre).requires_grad_()
    prompt = start.to(device, copy=True).requires_grad_()
    optimiser = torch.optim.Adam([{"params": [prompt]}, {"params": [head]}], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [PROMPT_RATE, HEAD_RATE], total_steps=steps, pct_start=0.1
    )

    epochs = steps * BATCH_SIZE // len(rows) + 1
    order = torch.cat([rows[torch.randperm(len(rows), generator=generator)] for _ in range(epochs)])
    for batch in order.split(BATCH_SIZE)[:steps]:
        features = reader.features(tokens[batch], prompt)
        logits = HEAD_SCALE * F.normalize(features - centre) @ F.normalize(head).T
        optimiser.zero_grad()
        torch.autograd.backward(F.cross_entropy(logits, targets[batch]))
        optimiser.step()
        schedule.step()
        progress.advance(stage, 1)
    return prompt.detach().cpu()
