"""Batching the prompt encoder, where each image has prompts of its own."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from coen.backbone.forward import PromptEncoder
from coen.backbone.tokens import Tokens

type Slots = Sequence[Tensor | None]
"""The prompts of one image. None is no prompt: the feature is the query."""


@torch.no_grad()
def prompted_features(
    prompt_encoder: PromptEncoder, tokens: Tokens, slots: Sequence[Slots]
) -> list[Tensor]:
    """Returns, for each image, `[slots, width]` on the CPU.

    A pass costs little more for eight images than for one, so all models' images share it.
    """
    queries = tokens.query.cpu()
    features = [query.expand(len(own), -1) for query, own in zip(queries, slots, strict=True)]
    by_shape: dict[tuple[int, ...], dict[int, list[Tensor]]] = defaultdict(dict)
    for row, own in enumerate(slots):
        if (
            placeholder := next((prompt for prompt in own if prompt is not None), None)
        ) is not None:
            by_shape[len(own), *placeholder.shape][row] = [
                placeholder if p is None else p for p in own
            ]
    for group in by_shape.values():
        some = tokens if len(group) == len(tokens) else tokens[torch.tensor(list(group))]
        prompts = _stack(list(group.values()), tokens.query.device)
        for row, encoded in zip(group, prompt_encoder.forward(some, prompts).cpu(), strict=True):
            is_prompted = torch.tensor([[prompt is not None] for prompt in slots[row]])
            features[row] = encoded.where(is_prompted, features[row])
    return features


def _stack(prompts: list[list[Tensor]], device: torch.device) -> Tensor:
    """`[images or 1, slots, *prompt]`. Each distinct prompt goes to the device once."""
    distinct = {id(prompt): prompt for own in prompts for prompt in own}
    place = {key: number for number, key in enumerate(distinct)}
    places = torch.tensor([[place[id(prompt)] for prompt in own] for own in prompts])
    # Where every image has the same prompts, they broadcast and need no copy for each.
    places = places[:1] if bool((places == places[0]).all()) else places
    return torch.stack(list(distinct.values())).to(device)[places]
