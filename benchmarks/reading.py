"""How a dry run's time and memory grow with the files, and what 12-bit images cost in accuracy."""

import io
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import typer
from PIL import Image

from benchmarks.harness import Labelled, first_of_each, free_port
from coen import Backbone, Model
from coen.data.images import decode
from coen.data.in_memory import ImageSource
from coen.data.preprocessing import FIRST_PREPROCESSING, Steps
from coen.defaults import DEFAULT_BACKBONE

LABELS = 100
app = typer.Typer()


def tiny_images(count: int) -> Iterator[bytes]:
    for pixels in np.random.default_rng(0).integers(256, size=(count, 8, 8, 3), dtype=np.uint8):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        yield buffer.getvalue()


def write_inputs(root: Path, count: int) -> list[Path]:
    """Label folders whose file names repeat, numbered files with a CSV, and a zip of those."""
    rows = [",id,width,label"]
    with zipfile.ZipFile(root / "zip", "w") as archive:
        for n, data in enumerate(tiny_images(count)):
            for name in (f"folders/label {n % LABELS}/{n // LABELS}.png", f"csv/{n:06}.png"):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(data)
            archive.writestr(f"{n:06}.png", data)
            rows.append(f"{count - n},{n},8,label {n % LABELS}")
        archive.writestr("labels.csv", "\n".join(rows))
    (root / "csv/labels.csv").write_text("\n".join(rows))
    return [root / name for name in ("folders", "csv", "zip")]


@app.command()
def growth() -> None:
    """Times `coen learn --dry-run`, start-up included, and gives its peak memory."""
    for count in (100, 10_000, 100_000):
        with tempfile.TemporaryDirectory() as root:
            for source in write_inputs(Path(root), count):
                options = ["--dry-run", "--json", "--url", f"127.0.0.1:{free_port()}"]
                command = [sys.executable, "-m", "coen_serving", "learn", str(source), *options]
                started = time.perf_counter()
                with subprocess.Popen(["time", "-f", "%M", *command], stdout=-1, stderr=-1) as run:
                    output, peak = run.communicate()
                print(
                    f"{source.name}: {json.loads(output)['images']:,} images in "
                    f"{time.perf_counter() - started:.1f} s and {int(peak) >> 10} MiB",
                    flush=True,
                )


def in_12_bits(image: Labelled) -> bytes:
    pixels = np.asarray(Image.open(io.BytesIO(image.data)).convert("RGB"), np.uint16) * 16
    noise = np.random.default_rng(0).integers(16, size=pixels.shape, dtype=np.uint16)
    return bytes(imagecodecs.png_encode(pixels + noise))


@app.command()
def depth(data: Path, backbone: str = DEFAULT_BACKBONE) -> None:
    """Teaches 20 images a label of DATA and tests 20, as 8-bit files and as 12-bit ones."""
    train, test = first_of_each(data, "train", 20), first_of_each(data, "test", 20)
    loaded = Backbone(backbone)
    size = loaded.record.size
    forms: dict[str, Callable[[Labelled], ImageSource]] = {
        "8 bits": lambda x: x.data,
        "12 bits": in_12_bits,
        "12 bits, first preprocessing": lambda x: decode(
            in_12_bits(x), size, Steps(FIRST_PREPROCESSING)
        ),
    }
    for name, form in forms.items():
        with tempfile.TemporaryDirectory() as store:
            (model := Model(store, backbone=loaded)).learn((form(x), x.label) for x in train)
            answers = zip(model.classify(map(form, test)), test, strict=True)
            print(
                f"{name}: {sum(a.label == x.label for a, x in answers)} of {len(test)}", flush=True
            )


if __name__ == "__main__":
    app()
