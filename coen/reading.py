"""Reading each image of a batch under its own prompts, in as few one-token passes as possible."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from coen.prompt import Reader
from coen.tokens import Tokens

Slots = Sequence[Tensor | None]
"""The prompts that are to read one image. None is no prompt: the feature is the query."""


@torch.no_grad()
def read_features(reader: Reader, tokens: Tokens, slots: Sequence[Slots]) -> list[Tensor]:
    """For each image, `[slots, width]` on the CPU.

    A pass costs little more for eight images than for one, so all models' images share it.
    """
    queries = tokens.query.cpu()
    features = [query.expand(len(own), -1) for query, own in zip(queries, slots, strict=True)]
    alike: dict[tuple[int, ...], dict[int, list[Tensor]]] = defaultdict(dict)
    for row, own in enumerate(slots):
        if (stand_in := next((prompt for prompt in own if prompt is not None), None)) is not None:
            alike[len(own), *stand_in.shape][row] = [stand_in if p is None else p for p in own]
    for group in alike.values():
        some = tokens if len(group) == len(tokens) else tokens[torch.tensor(list(group))]
        prompts = _stack(list(group.values()), tokens.query.device)
        for row, read in zip(group, reader.forward(some, prompts).cpu(), strict=True):
            is_prompted = torch.tensor([[prompt is not None] for prompt in slots[row]])
            features[row] = read.where(is_prompted, features[row])
    return features


def _stack(prompts: list[list[Tensor]], device: torch.device) -> Tensor:
    """`[images or 1, slots, *prompt]`. Each distinct prompt goes to the device once."""
    distinct = {id(prompt): prompt for own in prompts for prompt in own}
    place = {key: number for number, key in enumerate(distinct)}
    places = torch.tensor([[place[id(prompt)] for prompt in own] for own in prompts])
    # Where every image has the same prompts, they broadcast and need no copy for each.
    places = places[:1] if bool((places == places[0]).all()) else places
    return torch.stack(list(distinct.values())).to(device)[places]
