"""CoEn beside one pass through a plain ViT, with accuracy beside each rate. It needs `bench`."""

import json
import random
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

import httpx
import typer

from benchmarks.domain_stream import read_stream
from benchmarks.harness import Labelled, coen_server, http_client, read_split, seconds
from benchmarks.in_process import drawn, teach
from benchmarks.peers import one_pass
from benchmarks.speed import CLIENTS
from coen import Backbone, Model
from coen.defaults import DEFAULT_BACKBONE
from coen.heads.predictor import PoolPredictor
from coen.inference import Request, predict

type Classify = Callable[[list[bytes]], list[str]]

SPECIALISED = ("eurosat", "tomato-leaves")
TAUGHT_A_LABEL = 30
CALIBRATION_IMAGES = 32


def predictor_of(model: Model) -> PoolPredictor:
    predictor = model.load()[1]
    assert isinstance(predictor, PoolPredictor)
    return predictor


def in_library(model: Model) -> Classify:
    return lambda photos: [answer.label for answer in model.classify(photos)]


def without_exits(model: Model, backbone: Backbone) -> Classify:
    served = predictor_of(model)
    predictor = PoolPredictor(served.pool, served.familiarity, served.overrides, exits={})
    return lambda photos: [
        answer.label
        for batch in backbone.decode_batches(enumerate(photos), bulk=True)
        for answer in predict(backbone, [Request(x, predictor, top_k=5) for x in batch.pixels])
    ]


def with_router(model: Model, encode: one_pass.Encode) -> Classify:
    """A peer has no head, so it borrows the model's linear head on unprompted features."""
    pool = predictor_of(model).pool

    def classify(photos: list[bytes]) -> list[str]:
        best = pool.sum_by_label(pool.route(encode(photos)).pairs).argmax(1)
        return [pool.labels[index] for index in best]

    return classify


def over_http(http: httpx.Client, model: str) -> Classify:
    def one(photo: bytes) -> str:
        response = http.post(f"/v1/models/{model}/classify", content=photo).raise_for_status()
        return str(response.json()["results"][0]["label"])

    def classify(photos: list[bytes]) -> list[str]:
        with ThreadPoolExecutor(CLIENTS) as clients:
            return list(clients.map(one, photos))

    return classify


def race(title: str, ways: Mapping[str, Classify], images: list[Labelled], rounds: int) -> None:
    """Each round gives every way the same new images. The ratios are of the first way to each."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    right = dict.fromkeys(ways, 0)
    for classify in ways.values():
        classify([image.data for image in images[:4]])
    for some in (images[number::rounds] for number in range(rounds)):
        for name, classify in ways.items():
            labels: list[str] = []
            times[name].append(timed(classify, some, labels))
            right[name] += sum(x.label == label for x, label in zip(some, labels, strict=True))
    print(f"\n{title}, {len(images)} images")
    ours = next(iter(times.values()))
    for name, own in times.items():
        ratios = [theirs / first for theirs, first in zip(own, ours, strict=True)]
        print(
            f"  {name}: {len(images) / sum(own):.2f}/s, {right[name] / len(images):.1%} right. "
            f"Ratio {sum(own) / sum(ours):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def timed(classify: Classify, images: Sequence[Labelled], labels: list[str]) -> float:
    return seconds(lambda: labels.extend(classify([image.data for image in images])))


def learn_stream(model: Model, data: Path) -> None:
    """Times each task beside a whole pass over some of its images, just before and just after."""
    learning = classifying = 0.0
    backbone = model.runtime.backbone
    for task in json.loads((data / "tasks.json").read_text())[len(model.versions()) :]:
        images = read_split(data / f"{task['domain']}.tar.gz", "train")
        images = [image for image in images if image.label in task["classes"]]
        before = timed(without_exits(model, backbone), images[:32], []) if model.active else None
        took = seconds(partial(teach, model, images))
        after = timed(without_exits(model, backbone), images[-32:], [])
        whole = ((before or after) + after) / 64 * len(images)
        learning, classifying = learning + took, classifying + whole
        print(
            f"{task['domain']}: {len(images)} images in {took:.0f} s, {took / whole:.2f}x",
            flush=True,
        )
    if learning:
        print(f"Learning takes {learning / classifying:.2f} times as long as a whole pass.")
    print("Leaving early, by entry:", [x.leaves_early for x in model.report().assessment.pool])


def compare_library(model: Model, data: Path, images: int, rounds: int) -> None:
    backbone, (_, tests) = model.runtime.backbone, read_stream(data)
    taught = [x.data for name in tests for x in read_split(data / f"{name}.tar.gz", "train")]
    calibration, name = random.Random(0).sample(taught, CALIBRATION_IMAGES), backbone.record.name
    ways = {
        "CoEn": in_library(model),
        "CoEn without exits": without_exits(model, backbone),
        "OpenVINO int8": with_router(model, one_pass.on_openvino(name, calibration)),
        "ONNX Runtime int8": with_router(model, one_pass.on_onnx_runtime(name)),
    }
    for title, domains in (("The domain stream", tests), (" and ".join(SPECIALISED), SPECIALISED)):
        own = [image for domain in domains for image in tests[domain]]
        race(f"Library: {title}", ways, random.Random(0).sample(own, images), rounds)


def compare_accuracy(model: Model, data: Path) -> None:
    exact = Backbone(model.runtime.backbone.record.name, precision="float32")
    print("\nAll test images: right as served, and by a whole pass in fp32")
    for domain, images in read_stream(data)[1].items():
        shares = (
            fmean(
                x.label == label
                for x, label in zip(images, way([x.data for x in images]), strict=True)
            )
            for way in (in_library(model), without_exits(model, exact))
        )
        print(f"  {domain}, {len(images)}:", *(f"{share:.2%}" for share in shares), flush=True)


def compare_http(store: Path, backbone: Backbone, archive: Path, rounds: int) -> None:
    if not (model := Model(store, "few", backbone=backbone)).active:
        teach(model, drawn(read_split(archive, "train"), TAUGHT_A_LABEL, seed=0))
    random.Random(0).shuffle(images := read_split(archive, "test"))
    float_type, bare = one_pass.on_torch(name := backbone.record.name)
    with coen_server("--backbone", name, store=store) as server, http_client(server) as http:
        ways = {
            f"HTTP, {CLIENTS} clients": over_http(http, "few"),
            "Library": in_library(model),
            f"A bare ViT in {float_type}": with_router(model, bare),
        }
        race(f"{archive.name}, taught {TAUGHT_A_LABEL} a label", ways, images, rounds)


def main(
    data: Path,
    store: Path | None = None,
    images: int = 256,
    rounds: int = 4,
    backbone: str = DEFAULT_BACKBONE,
    only: str = "library,http,accuracy",
) -> None:
    """DATA is the domain stream's folder. With --store, a second run learns nothing again."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Model(store := store or Path(scratch), backbone=(vit := Backbone(backbone)))
        print(f"{vit.engine} on {vit.device}", flush=True)
        learn_stream(model, data)
        if "library" in only:
            compare_library(model, data, images, rounds)
        if "http" in only:
            compare_http(store, vit, data / "tomato-leaves.tar.gz", rounds)
        if "accuracy" in only:
            compare_accuracy(model, data)


if __name__ == "__main__":
    typer.run(main)
