"""Writing a version to one file: to import elsewhere, or as ONNX to run without CoEn."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import IO, get_args

from coen.errors import CoenError, ConflictError, InvalidInputError
from coen.heads.predictor import PoolPredictor
from coen.runtime import Runtime
from coen.store.bundle import write_bundle
from coen.store.records import Files, Manifest
from coen_schema.export import ExportFormat, format_of

type Target = str | PathLike[str] | IO[bytes]

MAX_ONNX_BYTES = 2**31
"""What protobuf allows in one file."""


def export(
    target: Target, kind: ExportFormat | None, manifest: Manifest, files: Files, runtime: Runtime
) -> None:
    """`target` is touched only once all that goes into it is at hand."""
    kind = kind or (format_of(target) if isinstance(target, str | PathLike) else "coen")
    if kind not in (known := get_args(ExportFormat)):
        raise InvalidInputError(f"There is no format {kind!r}. Use {' or '.join(known)}.")
    with tempfile.TemporaryDirectory() as scratch:
        with (written := Path(scratch, "version.coen")).open("wb") as bundle:
            write_bundle(bundle, manifest, files)
        if kind == "onnx":
            _check_convertible(manifest, files, runtime)
            written = _converted(written, runtime.backbone.weights)
        with written.open("rb") as source, _opened(target) as file:
            shutil.copyfileobj(source, file)


def _opened(target: Target) -> AbstractContextManager[IO[bytes]]:
    return Path(target).open("wb") if isinstance(target, str | PathLike) else nullcontext(target)


def _check_convertible(manifest: Manifest, files: Files, runtime: Runtime) -> None:
    vit = runtime.backbone_for(manifest).vit
    if not isinstance(runtime.recipe(manifest.recipe).load(files), PoolPredictor):
        raise ConflictError(
            f"Version {manifest.version} is of the recipe {manifest.recipe!r}, and only those of "
            "'coen' can be written as ONNX. Export it as a .coen file."
        )
    if 4 * sum(weight.numel() for weight in vit.parameters()) >= MAX_ONNX_BYTES:
        raise ConflictError("This backbone is over the 2 GiB that one ONNX file can hold.")


def _converted(bundle: Path, weights: Path) -> Path:
    """Converts in a process of its own: torch's tracing patches classes that all threads use."""
    target = bundle.with_suffix(".onnx")
    command = [sys.executable, "-P", "-m", "coen.export.onnx_file", bundle, weights, target]
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if ended.returncode:
        cause = ended.stderr.strip().rpartition("\n")[2] or "it was killed, perhaps for memory"
        raise CoenError(f"The version could not be converted to ONNX: {cause[:300]}")
    return target
