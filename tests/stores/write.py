"""Writes a store in today's format: python -m tests.stores.write tests/stores/format-N.zip

Add one when the format changes. Never rewrite one: every later commit must open them all.
"""

import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Labelled, as_tar
from coen import Backbone, Edit
from coen.jobs.spec import JobSpec
from coen.store import open_storage
from coen_serving.http.keys import add_key
from coen_serving.learning.intake import accept
from coen_serving.workspace import Workspace
from tests.samples import TINY, encode
from tests.working import drain_queue


def stripes(angles, count, start=0):
    y, x = np.mgrid[:32, :32]
    images = []
    for angle in angles:
        for number in range(start, start + count):
            tilt = np.radians(angle + number % 7)
            wave = np.sin((x * np.cos(tilt) + y * np.sin(tilt)) * (0.6 + number / 50) + number)
            image = Image.fromarray((127 + 120 * wave).astype(np.uint8))
            images.append(Labelled(f"{angle}°", encode(image)))
    return images


def main(target, folder):
    workspace = Workspace(open_storage(folder / "store"), Backbone(TINY, precision="float32"))
    model, probes = workspace.model("m"), stripes([0, 45, 90], 1, start=25)

    def submit(spec, data=None):
        accept(workspace, "m", spec, data and io.BytesIO(data), "writer")

    submit(JobSpec(), as_tar(stripes([0, 90], 20)))
    submit(JobSpec(), as_tar(stripes([45], 4)))
    submit(JobSpec(kind="correct", label="odd"), probes[0].data)
    submit(JobSpec(kind="edit", edit=Edit(drop_images=["45°/0"])))
    submit(JobSpec(activate=False), as_tar(stripes([135], 2)))
    drain_queue(workspace)
    model.prune([2])
    model.rollback(3)
    submit(JobSpec(), as_tar(stripes([20], 2)))
    add_key(workspace.storage, "writer", "change", ["m"])

    images = [probe.data for probe in probes]
    answers = {n: [dict(p.top) for p in model.classify(images, version=n)] for n in (1, 3, 4, 5)}
    (folder / "answers.json").write_text(json.dumps(answers))
    for number, data in enumerate(images):
        (folder / f"probe-{number}.png").write_bytes(data)
    (folder / "store/reserve").unlink()
    shutil.make_archive(str(target.with_suffix("")), "zip", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
