"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coen.defaults import Precision
from coen_serving import STORE_VARIABLE

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Version = Annotated[int | None, Option(min=1, help="Use this version, not the active one.")]
Activate = Annotated[bool, Option(help="Whether the new version goes live.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask first.")]
NewLabel = Annotated[bool, Option("--new-label", help="A label spelt like another is meant.")]
LabelledPath = Annotated[
    Path,
    Argument(exists=True, help="A folder, zip or tar of <label>/<image>, or with a label file."),
]
Store = Annotated[str, Option(envvar=STORE_VARIABLE, help="A folder, or s3://bucket/prefix.")]
BackboneName = Annotated[str, Option("--backbone", help="A timm ViT.")]
Weights = Annotated[Path | None, Option(help="The backbone's safetensors file.")]
ImageSize = Annotated[int | None, Option(help="In pixels. By default the backbone's own.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
PrecisionName = Annotated[Precision, Option(help="auto takes the fastest safe one.")]
