"""The program that turns an exported version into ONNX: BUNDLE WEIGHTS TARGET."""

import json
import os
import sys
from pathlib import Path

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from coen.backbone.weights import load_resized
from coen.export.classifier import Classifier
from coen.heads.predictor import PoolPredictor
from coen.store.bundle import read_bundle

OPSET = 18
NICENESS = 4
"""At 10, a busy machine would take ten times as long over it."""


def convert(bundle: Path, weights: Path, target: Path) -> None:
    manifest, files = read_bundle(bundle)
    record = manifest.backbone
    predictor = PoolPredictor.from_files(files, torch.float32)  # Many runtimes have no fp64.
    vit, weights_sha256 = load_resized(record.name, weights, record.size)
    if weights_sha256 != record.weights_sha256:
        sys.exit("the backbone's weights file has changed since it was loaded")
    program = torch.onnx.export(
        Classifier(vit, predictor).eval(),
        (torch.zeros(3, record.size, record.size, 3, dtype=torch.uint8),),
        input_names=["images"],
        output_names=["probabilities", "unknown"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # Each node's names this machine's files.
    program.model.metadata_props.update(
        labels=json.dumps(predictor.labels, ensure_ascii=False),
        version=str(manifest.version),
        backbone=record.name,
    )
    program.save(target, external_data=False)


if __name__ == "__main__":
    os.nice(NICENESS)  # A server's answers come first.
    convert(*map(Path, sys.argv[1:]))
