"""The accuracy of a served version on labelled images."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus
from itertools import batched, chain
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from coen.data.dataset import open_dataset, read_options
from coen.data.files import File
from coen.data.screening import check_has_an_image
from coen.errors import InvalidInputError
from coen_client import Client, ClientError, wire
from coen_client.operations import IMAGES_PER_REQUEST
from coen_schema.reading import ReadArguments, Skipped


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
    notes: list[str]
    """How the input was read."""
    skipped: list[Skipped]


def classify_files(
    client: Client, files: Iterable[File], version: int | None, **options: Any
) -> Iterator[tuple[list[str], wire.Classification]]:
    """Yields names and results, some at a time. A file that cannot be read gets an error."""
    chunks, is_traffic = batched(files, IMAGES_PER_REQUEST, strict=False), version is None
    for chunk in chain([next(chunks, ())], chunks):  # The client refuses if there is none.
        unreadable: dict[int, wire.Error] = {}
        contents = _contents(chunk, unreadable)
        answer = client.classify(contents, version=version, continued=is_traffic, **options)
        version = answer.version  # One version answers for all, whatever goes live meanwhile.
        results = [unreadable.get(index, result) for index, result in enumerate(answer.results)]
        yield [file.name for file in chunk], answer.model_copy(update={"results": results})


def evaluate(
    client: Client, source: Path, version: int | None = None, reading: ReadArguments | None = None
) -> Evaluation:
    listing = client.versions()
    number = version or listing.active or client.version().version
    hashes = _taught_hashes(client, number)
    known = next((v.labels for v in listing.versions if v.version == number), [])
    with open_dataset(source, "test", read_options(reading or {}), known) as dataset:
        check_has_an_image(dataset)
        fresh = [x for x in dataset.labelled if not (hashes and _hash(x[0]) in hashes)]
        files = (file for file, _ in fresh)
        answers = classify_files(client, files, number, top_k=1, review=False) if fresh else ()
        results = [result for _, answer in answers for result in answer.results]
    hits: dict[str, list[bool]] = defaultdict(list)
    skipped = list(dataset.skipped)
    for (file, label), result in zip(fresh, results, strict=True):
        if isinstance(result, wire.Error):
            skipped.append(Skipped(name=file.name, reason=result.error))
        else:
            hits[label].append(result.label == label)
    return Evaluation(
        **dict(Accuracy.of([hit for own in hits.values() for hit in own])),
        version=number,
        labels={label: Accuracy.of(own) for label, own in hits.items()},
        untaught_labels=sorted(hits.keys() - set(known)),
        taught=None if hashes is None else len(dataset.labelled) - len(fresh),
        notes=dataset.notes,
        skipped=skipped,
    )


def _contents(files: Iterable[File], unreadable: dict[int, wire.Error]) -> Iterator[bytes]:
    for index, file in enumerate(files):
        try:
            yield file.read()
        except InvalidInputError as error:
            unreadable[index] = wire.Error(error=str(error))
            yield b""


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
