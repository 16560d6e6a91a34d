"""Accuracy when a stream of tasks is learnt in one precision, or a mix, and served in another."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.domain_stream import read_stream
from benchmarks.harness import Labelled, as_tar, first_of_each
from coen import Backbone, Model
from coen.data.loader import prefetched
from coen.defaults import DEFAULT_BACKBONE, Precision
from coen.inference import Predictor, Request, predict

SERVED: tuple[Precision, ...] = ("int8", "bfloat16", "float32")
LEARNT: tuple[tuple[Precision, ...], ...] = (("int8",), ("bfloat16", "int8"), ("float32",))
"""The precisions of a mix take the tasks in turn."""


def learn(store: Path, name: str, backbones: list[Backbone], tasks: list[bytes]) -> Predictor:
    models = [Model(store, name, backbone=backbone) for backbone in backbones]
    for number in range(len(models[0].versions()), len(tasks)):
        (archive := store / "task.tar").write_bytes(tasks[number])
        assert models[number % len(models)].learn(archive).activated
    return models[0].load()[1]


def accuracies(
    backbone: Backbone, predictors: list[Predictor], tests: list[Labelled]
) -> list[float]:
    guesses: list[list[str]] = [[] for _ in predictors]
    for pixels in prefetched(backbone.decode, (x.data for x in tests), backbone.batch_size):
        tokens = backbone.encode(pixels)
        for predictor, own in zip(predictors, guesses, strict=True):
            requests = [Request(image, predictor, top_k=1) for image in pixels]
            own += [x.label for x in predict(backbone, requests, tokens)]
    hits = (sum(x.label == guess for x, guess in zip(tests, own, strict=True)) for own in guesses)
    return [count / len(tests) for count in hits]


def main(
    data: list[Path],
    train: int | None = None,
    test: int | None = None,
    store: Annotated[Path | None, typer.Option(help="Keep the models here, to resume.")] = None,
    backbone: str = DEFAULT_BACKBONE,
) -> None:
    """DATA is the domain stream's folder, or one archive for each task of a class stream."""
    if data[0].is_dir():
        stream, by_domain = read_stream(data[0])
        tasks, tests = [tar for _, tar in stream], [x for own in by_domain.values() for x in own]
    else:
        tasks = [as_tar(first_of_each(source, "train", train)) for source in data]
        tests = [x for source in data for x in first_of_each(source, "test", test)]
    backbones = {precision: Backbone(backbone, precision=precision) for precision in SERVED}
    names = ["-".join(mix) for mix in LEARNT]
    with tempfile.TemporaryDirectory() as scratch:
        predictors = [
            learn(store or Path(scratch), name, [backbones[precision] for precision in mix], tasks)
            for name, mix in zip(names, LEARNT, strict=True)
        ]
    print(f"{len(tests)} test images. Learnt in: {', '.join(names)}")
    for precision, served in backbones.items():
        figures = (f"{share:.2%}" for share in accuracies(served, predictors, tests))
        print(f"Served in {precision}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
