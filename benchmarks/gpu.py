"""Checks CoEn on a GPU against the CPU, and times it. It needs no data and no network."""

import io
import tempfile
from collections.abc import Callable
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import typer
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.harness import Labelled, as_tar, coen_server, http_client, seconds
from benchmarks.peers.two_passes import CompiledPasses
from benchmarks.speed import CLIENTS, over_http, rate, report
from coen import Backbone, Model
from coen.data.images import Pixels
from coen.defaults import DEFAULT_BACKBONE
from coen.inference import Request, predict
from coen_client import Client

MIN_COSINE = 0.99
MIN_AGREEMENT = 0.98
PHOTO_SIDE = 348
TIMED_IMAGES = 4096


def jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.resize((PHOTO_SIDE, PHOTO_SIDE)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def crops(photo: int, count: int, seed: int) -> list[Labelled]:
    """Random crops of a photograph that ships in scikit-learn, labelled by their sixth of it."""
    random, image = np.random.default_rng(seed), Image.fromarray(load_sample_images().images[photo])
    found = []
    for number in range(count):
        row, column = divmod(number % 6, 3)
        left, top = (213 * place + int(random.integers(90)) for place in (column, row))
        crop = image.crop((left, top, left + 120, top + 120))
        found.append(Labelled(f"photo {photo}, part {number % 6}", jpeg(crop)))
    return found


def check(passed: bool, finding: str) -> None:
    print(f"{'ok' if passed else 'FAILED'}: {finding}", flush=True)
    if not passed:
        raise typer.Exit(1)


def check_features(gpu: Backbone, cpu: Backbone, photos: list[bytes]) -> None:
    """Blank images are the hardest case for a narrow float type."""
    blanks = [jpeg(Image.new("RGB", (1, 1), (level,) * 3)) for level in (0, 8, 128, 255)]
    for kind, files in (("photos", photos[:16]), ("blank images", blanks)):
        pixels = list(map(cpu.decode, files))
        exact, least = cpu.encode(pixels).query, 1.0
        for size in (1, 3, 16, gpu.batch_size + 1):
            rows = [(size + n) % len(pixels) for n in range(size)]
            queries = gpu.encode([pixels[row] for row in rows]).query.cpu()
            least = min(least, float(F.cosine_similarity(queries, exact[rows]).min()))
        check(least > MIN_COSINE, f"the least cosine to fp32 on the CPU is {least:.4f} for {kind}")


def check_serving(client: Client, on_cpu: Model, photos: list[bytes]) -> None:
    def labels() -> tuple[int, list[str | None]]:
        answer = client.classify(photos)
        return answer.version, [getattr(result, "label", None) for result in answer.results]

    check((device := client.health().device).startswith("cuda"), f"the server runs on {device}")
    client.learn(as_tar(crops(0, 300, seed=0)))
    first = labels()
    learning = seconds(lambda: client.learn(as_tar(crops(1, 1000, seed=0))))
    version, second = labels()
    check(version == 2 and second != first[1], f"1,000 images went live in {learning:.1f} s")
    same = np.mean([x.label == y for x, y in zip(on_cpu.classify(photos), second, strict=True)])
    check(bool(same >= MIN_AGREEMENT), f"the CPU gives {same:.1%} of {len(photos)} the same label")
    client.rollback()
    check(labels() == first, "a rollback brings back the first version's answers")

    black = jpeg(Image.new("RGB", (1, 1)))
    on_cpu.correct(black, "covered lens")
    (found,) = client.classify(black).results
    check(getattr(found, "familiarity", 0) == 1, "the GPU finds a black image corrected on the CPU")
    client.rollback(2)


def time_serving(
    client: Client, classify: Callable[[list[bytes]], object], photos: list[bytes]
) -> None:
    print(f"HTTP, {CLIENTS} clients, one image a request: {rate(classify, photos[:2048]):.0f}/s")
    print(f"HTTP, the client's batches: {rate(client.classify, photos):.0f}/s", flush=True)


def time_library(model: Model, peer: CompiledPasses, photos: list[bytes], rounds: int) -> None:
    backbone, (_, predictor) = model.runtime.backbone, model.load()

    def from_pixels(pixels: list[Pixels]) -> None:
        for batch in batched(pixels, backbone.batch_size, strict=False):
            predict(backbone, [Request(x, predictor, top_k=5) for x in batch])

    pixels = list(map(backbone.decode, photos))
    name = "two compiled bf16 passes"
    rates = [(rate(model.classify, photos), rate(peer.classify, photos)) for _ in range(rounds)]
    report("From JPEGs", name, rates)
    rates = [(rate(from_pixels, pixels), rate(peer.from_pixels, pixels)) for _ in range(rounds)]
    report("From pixels", name, rates)


def main(backbone: str = DEFAULT_BACKBONE, rounds: int = 5) -> None:
    """The backbone's weights must be in the Hugging Face cache. It fails if a check does."""
    gpu = Backbone(backbone, device="cuda")
    cpu = Backbone(backbone, device="cpu", precision="float32")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {gpu.engine}", flush=True)
    photos = [x.data for pair in zip(crops(0, 128, 1), crops(1, 128, 1), strict=True) for x in pair]
    timed = photos * (TIMED_IMAGES // len(photos))
    check_features(gpu, cpu, photos)
    with tempfile.TemporaryDirectory() as store:
        with (
            coen_server("--backbone", backbone, store=Path(store)) as server,
            Client(server.url) as client,
            http_client(server) as http,
        ):
            check_serving(client, Model(store, backbone=cpu), photos[:100])
            time_serving(client, over_http(http, CLIENTS), timed)
        time_library(Model(store, backbone=gpu), CompiledPasses(backbone), timed, rounds)


if __name__ == "__main__":
    typer.run(main)
