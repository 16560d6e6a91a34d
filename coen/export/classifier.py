"""A version as one module, from pixels to probabilities, with no branch that depends on them."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from coen.backbone.forward import PromptEncoder, Trunk, encode
from coen.backbone.tokens import Tokens
from coen.export.heads import traceable_pool
from coen.heads.exits import with_exits
from coen.heads.pool import RouterOutput
from coen.heads.predictor import PoolPredictor


class Classifier(nn.Module):
    """Every image takes the whole pass, and gets an exit's answer where a server's would."""

    def __init__(self, vit: VisionTransformer, predictor: PoolPredictor) -> None:
        super().__init__()
        self.vit, self.prompt_encoder, self._trunk = vit, PromptEncoder(vit), Trunk(vit)
        self._predictor, self._pool = predictor, traceable_pool(predictor.pool)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        tokens, predictor = encode(self._trunk.stages, self.prompt_encoder, images), self._predictor
        assert tokens is not None
        slots = self._pool.top_rows(routed := self._pool.route(tokens.query))
        mixed = self._mix(routed, slots, self._features(tokens, slots))
        answers = predictor.finish(tokens.query, routed, mixed)
        probabilities, familiarity = with_exits(predictor.exits, tokens.summaries, *answers)
        return probabilities, familiarity < predictor.unknown_below

    def _mix(self, routed: RouterOutput, slots: Tensor, features: Tensor) -> Tensor:
        """`Pool.mix`, with every entry's heads run on every image."""
        entries, joint = self._pool.entries, []
        by_entry = routed.pairs.split([len(entry.labels) for entry in entries], 1)
        for row, (entry, pairs) in enumerate(zip(entries, by_entry, strict=True)):
            is_chosen = slots == row
            own = (features * is_chosen[..., None]).sum(1)
            within = routed.entries[:, row, None] * entry.probabilities(own)
            joint.append(within.where(is_chosen.any(1, keepdim=True), pairs))
        return self._pool.sum_by_label(torch.cat(joint, 1))

    def _features(self, tokens: Tokens, slots: Tensor) -> Tensor:
        """Returns `[images, slots, width]`, under the prompts of the entries in those rows."""
        prompts = [entry.prompt for entry in self._pool.entries]
        queries = tokens.query[:, None].expand(-1, slots.shape[1], -1)
        if (placeholder := next((x for x in prompts if x is not None), None)) is None:
            return queries
        stacked = torch.stack([placeholder if x is None else x for x in prompts])
        is_prompted = torch.tensor([x is not None for x in prompts])[slots]
        prompted = self.prompt_encoder.forward(tokens, stacked[slots])
        return prompted.where(is_prompted[..., None], queries)
