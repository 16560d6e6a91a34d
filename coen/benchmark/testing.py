"""Asking every version of a stream about one label's test images, in one backbone pass."""

import time
from collections.abc import Callable, Mapping, Sequence

from coen.answers import Question, predict
from coen.backbone import Backbone
from coen.benchmark.results import Tally
from coen.errors import InvalidInputError
from coen.files import File
from coen.images import Pixels
from coen.prefetch import prefetched
from coen.recipe import Classifier
from coen.report import Skipped


def tally(
    backbone: Backbone,
    classifiers: Mapping[int, Classifier],
    label: str,
    files: Sequence[File],
    on_done: Callable[[int], None],
) -> Tally:
    """`classifiers` are by task, in order. None of them is told which task the label belongs to."""
    result, started = Tally(right=dict.fromkeys(classifiers, 0)), time.monotonic()

    def decode(item: tuple[File, bytes]) -> Pixels | Skipped:
        try:
            return backbone.decode(item[1])
        except InvalidInputError as error:
            return Skipped(name=item[0].name, reason=str(error))

    for batch in prefetched(decode, ((x, x.read()) for x in files), backbone.batch_size):
        result.skipped += [item for item in batch if isinstance(item, Skipped)]
        if pixels := [item for item in batch if not isinstance(item, Skipped)]:
            tokens = backbone.encode(pixels)
            result.images += len(pixels)
            for task, classifier in classifiers.items():
                questions = [Question(image, classifier, top_k=1) for image in pixels]
                answers = predict(backbone.reader, tokens, questions)
                result.right[task] += sum(answer.label == label for answer in answers)
            result.verdicts += [(answer.confidence, answer.label == label) for answer in answers]
        on_done(len(batch))
    result.seconds = time.monotonic() - started
    return result
