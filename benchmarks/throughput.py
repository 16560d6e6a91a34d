"""Images a second over HTTP, beside the usual stack, in interleaved rounds of one run."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import typer

from benchmarks.harness import coen_server, http_client, launch, read_split
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client


def images_a_second(http: httpx.Client, photos: list[bytes], clients: int) -> float:
    def classify(photo: bytes) -> None:
        http.post("/v1/models/default/classify", content=photo).raise_for_status()

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(classify, photos))
    return len(photos) / (time.perf_counter() - started)


def main(data: Path, clients: int = 16, rounds: int = 3, backbone: str = DEFAULT_BACKBONE) -> None:
    """Teaches DATA's train/ split, then sends its test/ photos, one a request."""
    photos = [image.data for image in read_split(data, "test")]
    random.Random(0).shuffle(photos)
    with (
        coen_server("--backbone", backbone) as ours,
        launch("benchmarks.usual_stack", "--backbone", backbone) as usual,
        http_client(ours) as to_ours,
        http_client(usual) as to_usual,
        Client(ours.url) as client,
    ):
        print(client.health())
        client.learn(data)
        for http in (to_ours, to_usual):
            images_a_second(http, photos[:clients], clients)
        ratios = []
        for _ in range(rounds):
            fast = images_a_second(to_ours, photos, clients)
            slow = images_a_second(to_usual, photos[: 4 * clients], clients)
            ratios.append(fast / slow)
            print(f"{clients} clients: CoEn {fast:.1f}/s, usual {slow:.2f}/s, {ratios[-1]:.1f}x")
        print(f"Median: {statistics.median(ratios):.1f}x")
        fast, slow = (1000 / images_a_second(http, photos[:20], 1) for http in (to_ours, to_usual))
        print(f"A lone request: CoEn {fast:.0f} ms, usual {slow:.0f} ms, {slow / fast:.1f}x")


if __name__ == "__main__":
    typer.run(main)
