"""Writes a model of each kind, with its export: python -m tests.stores.write_models FILE.zip

Add one when the format changes. Never rewrite one: every later commit must open them all.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import as_tar
from coen import Backbone, Model
from coen.heads import subspace_fitting, subspaces
from tests.samples import TINY
from tests.stores.write import stripes

PROBES = [image.data for image in stripes([0, 45, 90], 1, start=35)]


def main(target, folder):
    subspace_fitting.MIN_IMAGES, subspaces.RANK = 10, 4  # So that the model has a subspace head.
    backbone, answers = Backbone(TINY, precision="float32"), {}
    for recipe, images in (("coen", 30), ("dualprompt", 3)):
        model = Model(folder / "store", recipe, backbone=backbone)
        (task := folder / "task.tar").write_bytes(as_tar(stripes([0, 90], images)))
        model.learn(task, recipe=recipe)
        task.unlink()
        if recipe == "coen":
            model.correct(PROBES[0], "odd")
        model.export_version(folder / f"{recipe}.coen")
        answers[recipe] = [[dict(x.top), x.familiarity] for x in model.classify(PROBES)]
    (folder / "answers.json").write_text(json.dumps(answers))
    (folder / "store/reserve").unlink()
    shutil.make_archive(str(target.with_suffix("")), "zip", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
