"""CoEn beside its peers, in interleaved rounds of one run. It needs the `bench` extra."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import typer

from benchmarks.harness import (
    Labelled,
    as_tar,
    coen_server,
    http_client,
    launch,
    read_split,
    seconds,
)
from benchmarks.peers import dualprompt_steps
from coen import Model
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client

type Classify = Callable[[list[bytes]], object]

CLIENTS = 16
TASK_IMAGES = 1000
LIGHT_LOAD_PAUSE = 0.25


def over_http(
    http: httpx.Client, clients: int, to_litserve: bool = False, model: str = "default"
) -> Classify:
    def one(photo: bytes) -> None:
        if to_litserve:  # It takes no raw body.
            http.post("/predict", files={"files": photo}).raise_for_status()
        else:
            http.post(f"/v1/models/{model}/classify", content=photo).raise_for_status()

    def classify(photos: list[bytes]) -> None:
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(one, photos))

    return classify


def rate[Image](classify: Callable[[list[Image]], object], photos: list[Image]) -> float:
    classify(photos[: len(photos) // 4])
    return len(photos) / seconds(partial(classify, photos))


def report(title: str, peer: str, rounds: list[tuple[float, float]]) -> None:
    ours, theirs = np.array(rounds).T
    ratios, our_rate, their_rate = ours / theirs, np.median(ours), np.median(theirs)
    print(
        f"{title}: CoEn {our_rate:.2f}/s, {peer} {their_rate:.2f}/s: "
        f"{our_rate / their_rate:.2f}x (rounds: {ratios.min():.2f} to {ratios.max():.2f})",
        flush=True,
    )


def serving(store: Path, backbone: str, photos: list[bytes], rounds: int) -> None:
    """One server at a time: an idle one takes up to a fifth of a core."""
    options, usual, plain, lone = ("--backbone", backbone), [], [], []
    for _ in range(rounds):
        with (
            launch("benchmarks.peers.litserve_stack", *options) as server,
            http_client(server) as http,
        ):
            time.sleep(3)  # Until every worker is up.
            one_pass = rate(over_http(http, CLIENTS, to_litserve=True), photos[:160])
        with coen_server(*options, store=store) as server, http_client(server) as http:
            ours = rate(over_http(http, CLIENTS), photos[:256])
            ours_alone = rate(over_http(http, 1), photos[:40])
        with (
            launch("benchmarks.peers.usual_stack", *options) as server,
            http_client(server) as http,
        ):
            usual.append((ours, rate(over_http(http, CLIENTS), photos[:32])))
            lone.append((ours_alone, rate(over_http(http, 1), photos[:8])))
        plain.append((ours, one_pass))
    report(f"{CLIENTS} clients", "the usual stack", usual)
    report(f"{CLIENTS} clients", "LitServe", plain)
    report("Lone requests", "the usual stack", lone)


def learning(client: Client, backbone: str, photos: list[bytes], task: list[Labelled]) -> None:
    """Learns `task` twice from version 1: alone, and then under light load."""
    upload = as_tar(task)
    ours = seconds(lambda: client.learn(upload))
    theirs = len(task) * dualprompt_steps.seconds_an_image(backbone, photos)
    print(
        f"Learning {len(task)} images, {client.version().report.transfer.reason} "
        f"CoEn {ours:.0f} s, DualPrompt (scaled) {theirs:.0f} s: {theirs / ours:.0f}x"
    )

    def latency(turn: int) -> float:
        time.sleep(LIGHT_LOAD_PAUSE)
        return seconds(lambda: client.classify(photos[turn % len(photos)]))

    idle = [latency(turn) for turn in range(100)]
    rollbacks = [seconds(partial(client.rollback, 2 - turn % 2)) for turn in range(20)]
    ratio = (rollback := statistics.median(rollbacks)) / statistics.median(idle)
    print(f"Rollback: {1000 * rollback:.0f} ms, {ratio:.2f}x a lone request")

    busy: list[float] = []
    with ThreadPoolExecutor(1) as pool:
        started, learnt = time.perf_counter(), pool.submit(client.learn, upload)
        while not learnt.done():
            busy.append(latency(len(busy)))
        assert learnt.result().activated
    quiet, loaded = (1000 * np.quantile(times, 0.95) for times in (idle, busy))
    print(
        f"p95 latency: {quiet:.0f} ms idle, {loaded:.0f} ms while learning: {loaded / quiet:.2f}x. "
        f"Learning took {time.perf_counter() - started:.0f} s."
    )


def main(
    data: Path,
    new_domain: Path,
    rounds: int = 3,
    backbone: str = DEFAULT_BACKBONE,
    only: str = "serving,learning",
) -> None:
    """Teaches DATA's train/ split and times its test/ photos. NEW_DOMAIN gives the timed task."""
    photos = [image.data for image in read_split(data, "test")]
    random.Random(0).shuffle(photos)
    task = (read_split(new_domain, "train") + read_split(new_domain, "test"))[:TASK_IMAGES]
    with tempfile.TemporaryDirectory() as scratch:
        model = Model(store := Path(scratch), backbone=backbone)
        print(f"{model.runtime.backbone.engine} on {model.runtime.backbone.device}", flush=True)
        model.learn(data)
        if "serving" in only:
            serving(store, backbone, photos, rounds)
        if "learning" in only:
            with (
                coen_server("--backbone", backbone, store=store) as server,
                Client(server.url) as client,
            ):
                learning(client, backbone, photos, task)


if __name__ == "__main__":
    typer.run(main)
