"""The accuracy of a served version on labelled images."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from pydantic import BaseModel

from coen.data.dataset import open_dataset
from coen.data.files import File
from coen.errors import InvalidInputError
from coen_client import Client, ClientError, wire
from coen_schema.report import Skipped


class Accuracy(BaseModel):
    images: int
    correct: int
    accuracy: float | None

    @staticmethod
    def of(hits: list[bool]) -> Accuracy:
        accuracy = sum(hits) / len(hits) if hits else None
        return Accuracy(images=len(hits), correct=sum(hits), accuracy=accuracy)


class Evaluation(Accuracy):
    version: int
    labels: dict[str, Accuracy]
    untaught_labels: list[str]
    """Their images count as wrong."""
    taught: int | None
    """Files that the version was taught, which are left out. None if the key may not list them."""
    skipped: list[Skipped]


def classify_files(
    client: Client,
    files: list[File],
    top_k: int | None,
    version: int | None,
    labels: list[str] | None = None,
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

    answer = client.classify(contents(), top_k=top_k, version=version, labels=labels)
    results = [unreadable.get(index, result) for index, result in enumerate(answer.results)]
    return answer.model_copy(update={"results": results})


def evaluate(client: Client, source: Path, version: int | None = None) -> Evaluation:
    listing = client.versions()
    number = version or listing.active or client.version().version
    hashes = _taught_hashes(client, number)
    with open_dataset(source, "test") as dataset:
        dataset.check_has_an_image()
        fresh = [x for x in dataset.labelled if not (hashes and _hash(x[0]) in hashes)]
        files = [file for file, _ in fresh]
        results = classify_files(client, files, 1, number).results if files else []
    hits: dict[str, list[bool]] = defaultdict(list)
    skipped = list(dataset.skipped)
    for (file, label), result in zip(fresh, results, strict=True):
        if isinstance(result, wire.Error):
            skipped.append(Skipped(name=file.name, reason=result.error))
        else:
            hits[label].append(result.label == label)
    known = next(v.labels for v in listing.versions if v.version == number)
    return Evaluation(
        **dict(Accuracy.of([hit for own in hits.values() for hit in own])),
        version=number,
        labels={label: Accuracy.of(own) for label, own in hits.items()},
        untaught_labels=sorted(hits.keys() - set(known)),
        taught=None if hashes is None else len(dataset.labelled) - len(fresh),
        skipped=skipped,
    )


def _taught_hashes(client: Client, version: int) -> set[str] | None:
    try:
        return {image.sha256 for image in client.images(version=version)}
    except ClientError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            return None
        raise


def _hash(file: File) -> str | None:
    with suppress(InvalidInputError):  # Classifying the file reports that.
        return hashlib.sha256(file.read()).hexdigest()
    return None
