"""Large inputs and crowded servers, through each interface, and the memory that they take."""

import io
import itertools
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
import typer
from PIL import Image

from benchmarks.harness import (
    Server,
    as_tar,
    coen_server,
    first_of_each,
    http_client,
    read_split,
    seconds,
)
from benchmarks.inflate import inflate
from coen import Model
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client

MODELS = 50
TASKS = 100


@contextmanager
def peak_memory(server: Server, doing: str) -> Iterator[None]:
    """Of all the server's processes, with pages that they share counted once."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(1):
            with suppress(psutil.Error):
                processes = [psutil.Process(server.process.pid), *server.processes()]
                peak = max(peak, sum(process.memory_full_info().pss for process in processes))

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    print(f"Peak memory while {doing}: {peak / 2**30:.1f} GiB", flush=True)


def command(*arguments: object) -> None:
    line = [sys.executable, "-m", "coen_serving", *map(str, arguments)]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)


def median_seconds(action: Callable[[], object]) -> float:
    return statistics.median(seconds(action) for _ in range(5))


def interfaces(server: Server, model: Model, photos: list[bytes], folder: Path) -> None:
    print(f"coen --help: {median_seconds(partial(command, '--help')):.2f} s")
    print(
        f"coen versions: {median_seconds(partial(command, 'versions', '--url', server.url)):.2f} s"
    )
    large = io.BytesIO()
    # Tiled, since an enlarged photo would be smooth, and quick to decode.
    mosaic, corners = Image.new("RGB", (4000, 3000)), (range(0, 4000, 340), range(0, 3000, 340))
    for photo, corner in zip(photos, itertools.product(*corners), strict=False):
        mosaic.paste(Image.open(io.BytesIO(photo)), corner)
    mosaic.save(large, "JPEG", quality=92)
    cases = {
        "1 small photo": photos[:1],
        "1,000 small photos": list(itertools.islice(itertools.cycle(photos), 1000)),
        "1 of 12 MP": [large.getvalue()],
        "64 of 12 MP": [large.getvalue()] * 64,
    }
    with Client(server.url) as client:
        for name, contents in cases.items():
            (case := folder / name).mkdir()
            files = [case / f"{number}.jpg" for number in range(len(contents))]
            for file, data in zip(files, contents, strict=True):
                file.write_bytes(data)
            timer = median_seconds if len(files) == 1 else seconds
            print(
                f"{name}: library {timer(partial(model.classify, files)):.2f} s, "
                f"client {timer(partial(client.classify, files)):.2f} s, command "
                f"{timer(partial(command, 'classify', case, '--url', server.url)):.2f} s",
                flush=True,
            )


def crowds(http: httpx.Client, copy: Callable[[str], Model], photos: list[bytes]) -> None:
    inflate(copy("crowded"), images=5000, labels=1000, entries=100)
    cases = {
        "One model of 20 labels": ["default"],
        "1,000 labels and 100 entries": ["crowded"],
        f"{MODELS} models": [copy(f"m{number}").store.model for number in range(MODELS)],
    }

    def ask(model: str, photo: bytes) -> None:
        http.post(f"/v1/models/{model}/classify", content=photo).raise_for_status()

    def rate(models: list[str], count: int = 160) -> float:
        with ThreadPoolExecutor(16) as pool:
            return count / seconds(
                lambda: [*pool.map(ask, itertools.cycle(models), photos[:count])]
            )

    for models in cases.values():
        rate(models, len(models))
    rounds = [[rate(models) for models in cases.values()] for _ in range(3)]
    for place, name in enumerate(cases):
        share = statistics.median(rates[place] / rates[0] for rates in rounds)
        print(f"{name}: {statistics.median(r[place] for r in rounds):.1f}/s, {share:.0%}")


def late_task(server: Server, copy: Callable[[str], Model], task: bytes) -> None:
    copy("young")
    old = copy("old")
    for _ in range(TASKS - 2):
        inflate(old, images=50, labels=2)
    for name, number in (("young", 2), ("old", TASKS)):
        with Client(server.url, name) as client:
            print(f"As task {number}: {seconds(partial(client.learn, task)):.1f} s", flush=True)


def main(data: Path, large: Path, backbone: str = DEFAULT_BACKBONE) -> None:
    """Teaches DATA and times its test/ photos. LARGE has ten classes of 200 images or more."""
    photos = [image.data for image in read_split(data, "test")]
    with tempfile.TemporaryDirectory() as scratch:
        store, exported = Path(scratch, "store"), Path(scratch, "version.zip")
        model = Model(store, backbone=backbone)
        model.learn(data)
        model.export_version(exported)

        def copy(name: str) -> Model:
            (other := Model(store, name, backbone=model.runtime)).import_version(exported)
            return other

        started = time.perf_counter()
        with (
            coen_server("--backbone", backbone, store=store) as server,
            http_client(server) as http,
        ):
            print(f"A warm start: {time.perf_counter() - started:.1f} s")
            interfaces(server, model, photos, Path(scratch))
            with peak_memory(server, "serving"):
                crowds(http, copy, photos)
            late_task(server, copy, as_tar(first_of_each(large, "train", 20)))
            with peak_memory(server, "learning 2,000 images"), Client(server.url) as client:
                client.learn(as_tar(first_of_each(large, "train", 200)))


if __name__ == "__main__":
    typer.run(main)
