"""The accuracy of a served version on labelled images."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from coen.data.dataset import open_dataset
from coen.data.files import File
from coen.errors import InvalidInputError
from coen_client import Client, wire
from coen_schema.report import Skipped


class Accuracy(BaseModel):
    images: int
    correct: int
    accuracy: float

    @staticmethod
    def of(hits: list[bool]) -> Accuracy:
        return Accuracy(images=len(hits), correct=sum(hits), accuracy=sum(hits) / len(hits))


class Evaluation(Accuracy):
    version: int
    labels: dict[str, Accuracy]
    untaught_labels: list[str]
    """Their images count as wrong."""
    skipped: list[Skipped]


def classify_files(
    client: Client, files: list[File], top_k: int | None, version: int | None
) -> wire.Classification:
    """Returns a result for every file, with an error in the place of one that cannot be read."""
    unreadable: dict[int, wire.Error] = {}

    def contents() -> Iterator[bytes]:
        for index, file in enumerate(files):
            try:
                yield file.read()
            except InvalidInputError as error:
                unreadable[index] = wire.Error(error=str(error))
                yield b""

    answer = client.classify(contents(), top_k=top_k, version=version)
    results = [unreadable.get(index, result) for index, result in enumerate(answer.results)]
    return answer.model_copy(update={"results": results})


def evaluate(client: Client, source: Path, version: int | None = None) -> Evaluation:
    with open_dataset(source, "test") as dataset:
        dataset.check_has_an_image()
        answer = classify_files(client, [file for file, _ in dataset.labelled], 1, version)
    hits: dict[str, list[bool]] = defaultdict(list)
    skipped = list(dataset.skipped)
    for (file, label), result in zip(dataset.labelled, answer.results, strict=True):
        if isinstance(result, wire.Error):
            skipped.append(Skipped(name=file.name, reason=result.error))
        else:
            hits[label].append(result.label == label)
    taught = next(v.labels for v in client.versions().versions if v.version == answer.version)
    return Evaluation(
        **dict(Accuracy.of([hit for own in hits.values() for hit in own])),
        version=answer.version,
        labels={label: Accuracy.of(own) for label, own in hits.items()},
        untaught_labels=sorted(hits.keys() - set(taught)),
        skipped=skipped,
    )
