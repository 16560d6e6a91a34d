"""The formats in which a version can be exported."""

from os import PathLike
from pathlib import Path
from typing import Literal

ExportFormat = Literal["coen", "onnx"]


def format_of(path: str | PathLike[str]) -> ExportFormat:
    return "onnx" if Path(path).suffix.lower() == ".onnx" else "coen"
