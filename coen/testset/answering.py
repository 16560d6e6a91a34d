"""Asking versions about the test images, with a backbone pass only for a feature not yet kept."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched

import torch
from torch import Tensor

from coen.backbone import Backbone
from coen.backbone.prompts import prompted_features
from coen.heads.exits import with_exits
from coen.heads.predictor import PoolPredictor
from coen.inference import Features, HasExits, Predictor
from coen.progress import Progress
from coen.testset.store import Answers, Computed, KeptImage, KeptImages

_QUERY, _SUMMARIES = "query", "summaries"
_STAGE = "scoring the test set"
_IMAGES_AT_ONCE = 256

type Load = Callable[[], Predictor]


class Answering:
    """What it computes collects in `computed`, for the caller to save."""

    def __init__(
        self,
        kept: KeptImages,
        backbone: Backbone,
        progress: Progress,
        unsaved: Mapping[KeptImage, bytes] | None = None,
    ) -> None:
        self.computed = Computed()
        self._kept, self._backbone, self._progress = kept, backbone, progress
        self._unsaved = unsaved or {}
        self._features: dict[str, dict[str, Tensor]] = {}

    def answers(self, versions: Mapping[str, Load], images: Sequence[KeptImage]) -> list[Answers]:
        """Returns the answers of each version, which is named by the task that made it."""
        found = {task: self._kept.answers(task) for task in versions}
        missing = {task: [x for x in images if x.id not in found[task].by_image] for task in found}
        needs = {task: _keyed(_prompts(versions[task]())) for task in found if missing[task]}
        # Every prompt of a pool, since an edit can send any image to any entry.
        prompts = {key: prompt for own in needs.values() for key, prompt in own.items()}
        self._embed(list({x: None for own in missing.values() for x in own}), prompts)
        for task, keys in needs.items():
            predictor, by_image = versions[task](), dict(found[task].by_image)
            for some in batched(missing[task], _IMAGES_AT_ONCE, strict=False):
                by_image |= self._classify(predictor, some)
            found[task] = self.computed.answers[task] = Answers(by_image=by_image, prompts=[*keys])
        return list(found.values())

    def _classify(
        self, predictor: Predictor, images: Sequence[KeptImage]
    ) -> dict[str, tuple[str, float]]:
        self._progress.advance(_STAGE)
        queries = torch.stack([self._features[_QUERY][image.id] for image in images])
        routing = predictor.route(queries)
        routed = _keyed({id(x): x for own in routing.prompts for x in own}.values())
        self._embed(images, routed)  # A recipe of one's own shows its prompts only here.
        keys = {id(prompt): key for key, prompt in routed.items()}
        rows = [
            self._features[keys[id(prompt)]][image.id]
            for image, own in zip(images, routing.prompts, strict=True)
            for prompt in own
        ]
        prompted = torch.stack(rows).view(len(images), -1, len(rows[0])) if rows else queries[:, :0]
        # The other recipes run the ViT again, under prompts of their own.
        reads_pixels = not isinstance(predictor, PoolPredictor)
        pixels = [self._backbone.decode(self._png(x)) for x in images] if reads_pixels else []
        in_full = routing.classify(Features(pixels, queries, prompted))
        summaries = torch.stack([self._features[_SUMMARIES][image.id] for image in images])
        exits = predictor.exits if isinstance(predictor, HasExits) else {}
        confidences, best = with_exits(exits, summaries, *in_full)[0].max(1)
        answers = zip(images, best.tolist(), confidences.tolist(), strict=True)
        return {x.id: (predictor.labels[n], round(confidence, 6)) for x, n, confidence in answers}

    def _embed(self, images: Sequence[KeptImage], prompts: Mapping[str, Tensor | None]) -> None:
        for key in prompts.keys() - self._features.keys():
            self._features[key] = self._kept.features(key)
        keys = [key for key in prompts if any(x.id not in self._features[key] for x in images)]
        missing = [x for x in images if any(x.id not in self._features[key] for key in keys)]
        self._progress.expect(len(missing))
        for batch in self._backbone.decode_batches((x, self._png(x)) for x in missing):
            slots = [[prompts[key] for key in keys]] * len(batch.items)
            tokens = self._backbone.encode(batch.pixels)
            rows = prompted_features(self._backbone.prompt_encoder, tokens, slots)
            for number, key in enumerate(keys):
                own = tokens.summaries.cpu() if key == _SUMMARIES else [row[number] for row in rows]
                new = {x.id: row for x, row in zip(batch.items, own, strict=True)}
                self._features[key] |= new
                self.computed.features.setdefault(key, {}).update(new)
            self._progress.advance(_STAGE, batch.attempted)

    def _png(self, image: KeptImage) -> bytes:
        return self._unsaved.get(image) or self._kept.png(image)


def _prompts(predictor: Predictor) -> Iterable[Tensor | None]:
    return predictor.pool.prompts.values() if isinstance(predictor, PoolPredictor) else ()


def _keyed(prompts: Iterable[Tensor | None]) -> dict[str, Tensor | None]:
    """Names each prompt by its weights. The query and the summaries need none, and always go."""
    own = (prompt for prompt in prompts if prompt is not None)
    keyed = {hashlib.sha256(x.numpy().tobytes()).hexdigest()[:32]: x for x in own}
    return {_SUMMARIES: None, _QUERY: None, **keyed}
