"""`coen serve --demo`: two small tasks of handwritten digits, taught through the HTTP API."""

import shlex
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from coen_client import DEFAULT_URL, Client, wire
from coen_serving.cli import display, terminal

MODEL = "demo"
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TASKS = {"task-1": _DIGITS[:4], "task-2": _DIGITS[4:8], "task-3": _DIGITS[8:]}
_TRAIN_IMAGES, _TEST_IMAGES = 30, 10


def run_demo(url: str, key: str | None, folder: Path) -> None:
    _write_digits(folder)
    with Client(url, MODEL, key=key) as client:
        if MODEL not in client.models():
            for task in ("task-1", "task-2"):
                print(f"\nTeaching {', '.join(_TASKS[task])}", flush=True)
                with terminal.progress_bar() as on_progress:
                    learnt = client.learn(folder / task, on_progress=on_progress)
                display.task(learnt)
        taught = _TASKS["task-1"] + _TASKS["task-2"]
        images = [path for label in taught for path in (folder / "test" / label).iterdir()]
        answer = client.classify(images)
    right = sum(
        isinstance(result, wire.Prediction) and result.label == path.parent.name
        for path, result in zip(images, answer.results, strict=True)
    )
    print(f"\nVersion {answer.version} got {right} of {len(images)} unseen digits right.")

    options = f"--model {MODEL}" + ("" if url == DEFAULT_URL else f" --url {url}")
    header = ' -H "Authorization: Bearer $COEN_API_KEY"' if key else ""
    nine, task_3, test = (
        shlex.quote(str(folder / name)) for name in ("test/nine/00.png", "task-3", "test")
    )
    coen = terminal.own_command()
    print(
        "\nIt has never seen an eight or a nine. In another terminal, try:\n\n"
        f"  {coen} classify {nine} {options}\n"
        f"  {coen} learn {task_3} {options}\n"
        f"  curl{header} --data-binary @{nine} {url}/v1/models/{MODEL}/classify\n"
        f"  {coen} evaluate {test} {options}\n"
        f"  {coen} versions {options}\n"
        f"  {coen} rollback {options}\n",
        flush=True,
    )


def _write_digits(folder: Path) -> None:
    """The UCI optical digits of Alpaydin and Kaynak (1998), which ship in scikit-learn."""
    digits = load_digits()
    ink_on_white = (255 - digits.images * (255 / 16)).astype(np.uint8)
    for task, labels in _TASKS.items():
        for label in labels:
            images = ink_on_white[digits.target == _DIGITS.index(label)]
            images = np.random.default_rng(0).permutation(images)
            for part, chosen in ((task, images[:_TRAIN_IMAGES]), ("test", images[-_TEST_IMAGES:])):
                (folder / part / label).mkdir(parents=True, exist_ok=True)
                for number, image in enumerate(chosen):
                    Image.fromarray(image).save(folder / part / label / f"{number:02}.png")
