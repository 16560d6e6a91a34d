"""What labelling the review queue gains, and what the queue and a shadow cost a server."""

import random
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import typer
from numpy.typing import NDArray

from benchmarks.harness import Labelled, coen_server, http_client, read_split, seconds
from benchmarks.in_process import (
    CachingBackbone,
    accuracy,
    ask,
    drawn,
    find_domains,
    new_model,
    teach,
)
from benchmarks.speed import CLIENTS, over_http
from coen import Backbone, Model
from coen.defaults import DEFAULT_BACKBONE
from coen.inference import image_id

TAUGHT_A_LABEL = 10
KINDS = ("elapsed", "CPU")

app = typer.Typer()


def one_round(
    backbone: Backbone, train: list[Labelled], test: list[Labelled], size: int, seed: int
) -> tuple[float, float, float]:
    """Returns the accuracy at first, after `size` random labels, and after the queue's."""
    first = drawn(train, TAUGHT_A_LABEL, seed)
    random.Random(seed).shuffle(traffic := sorted(set(train) - set(first)))
    truth = {image_id(image.data): image.label for image in traffic}
    with new_model(backbone) as model:
        teach(model, first)
        model.update_settings(review_queue=size)
        model.classify([image.data for image in traffic], review=True)
        reviewed = model.review({x.id: truth[x.id] for x in model.review_queue().items})
        assert reviewed is not None
        if not reviewed.activated:
            print(f"The guard held a review: {reviewed.report.held_back}")
        model.rollback(1)
        versions = (1, teach(model, traffic[:size]).version, reviewed.version)
        before, at_random, by_queue = (accuracy(ask(model, test, n), test) for n in versions)
    return before, at_random, by_queue


@app.command()
def gain(data: Path, size: int = 60, seeds: int = 3, backbone: str = DEFAULT_BACKBONE) -> None:
    """DATA holds an archive for each domain. Its own labels stand in for a person's."""
    vit = CachingBackbone(backbone)
    for name, archive in find_domains(data).items():
        vit.tokens, train, test = {}, read_split(archive, "train"), read_split(archive, "test")
        rounds = [one_round(vit, train, test, size, seed) for seed in range(seeds)]
        means = (f"{100 * fmean(column):.1f}" for column in zip(*rounds, strict=True))
        leads = (f"{100 * (queue - at_random):+.1f}" for _, at_random, queue in rounds)
        print(f"| {name} | {' | '.join(means)} | {', '.join(leads)} |", flush=True)


def cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


@app.command()
def cost(data: Path, images: int = 400, backbone: str = DEFAULT_BACKBONE) -> None:
    """Times three models alike but for a queue, and a shadow. Every image is new to the queue."""
    train = read_split(data, "train")
    photos = [image.data for image in read_split(data, "test")]
    random.Random(0).shuffle(photos)
    with tempfile.TemporaryDirectory() as store:
        plain = Model(store, "plain", backbone=backbone)
        teach(plain, drawn(train, TAUGHT_A_LABEL, 0))
        plain.export_version(exported := Path(store, "version.coen"))
        queue, shadow = (Model(store, x, backbone=plain.runtime) for x in ("queue", "shadow"))
        for copy in (queue, shadow, shadow):
            copy.import_version(exported)
        queue.update_settings(review_queue=500)
        shadow.set_traffic(1, shadow=True)
        with (
            coen_server("--backbone", backbone, store=Path(store)) as server,
            http_client(server) as http,
        ):

            def spent(action: Callable[[], object]) -> NDArray[np.float64]:
                """Returns the elapsed seconds, and those of the server's CPU."""
                processes = server.processes("ray::Serve")
                before, elapsed = cpu_seconds(processes), seconds(action)
                return np.array([elapsed, cpu_seconds(processes) - before])

            def turn(model: str, some: Sequence[bytes]) -> NDArray[np.float64]:
                """Returns what answering them spent, and what saving did."""

                def list_queue() -> None:
                    http.get(f"/v1/models/{model}/review").raise_for_status()

                answering = spent(partial(over_http(http, CLIENTS, model=model), list(some)))
                # The first listing saves what waits, which would else fall in another's turn.
                return np.stack([answering, spent(list_queue) - spent(list_queue)])

            times: dict[str, list[NDArray[np.float64]]] = {"plain": [], "queue": [], "shadow": []}
            for model in times:
                turn(model, photos[-8:])
            # Short turns, since the machine's own speed drifts by more than the costs.
            for number, some in enumerate(batched(photos[:-8][:images], CLIENTS, strict=False)):
                for model in random.Random(number).sample(list(times), len(times)):
                    times[model].append(turn(model, some))
    for model in ("queue", "shadow"):
        own, plain_times = np.array(times[model]), np.array(times["plain"])
        ratios, (answering, saving) = own.sum(1) / plain_times.sum(1), own.sum(0)
        for kind, logs, share in zip(KINDS, np.log(ratios).T, saving / answering, strict=True):
            error = logs.std(ddof=1) / len(logs) ** 0.5
            print(
                f"{model}: {np.exp(logs.mean()):.3f} ± {error:.3f} times a plain model's {kind} "
                f"time. Saving adds {share:.1%} to its own answering."
            )


if __name__ == "__main__":
    app()
