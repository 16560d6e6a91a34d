"""CoEn: an image classifier that keeps learning, on a frozen ViT and a pool of prompts."""

from importlib import import_module
from typing import TYPE_CHECKING

from coen.errors import CoenError

if TYPE_CHECKING:
    from coen.backbone import Backbone
    from coen.inference import Prediction
    from coen.jobs.spec import Edit
    from coen.model import LearnResult, Model

__all__ = ["Backbone", "CoenError", "Edit", "LearnResult", "Model", "Prediction"]

_MODULES = {
    "Backbone": "backbone",
    "Edit": "jobs.spec",
    "LearnResult": "model",
    "Model": "model",
    "Prediction": "inference",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line can read folders without loading torch.
    if name not in _MODULES:
        raise AttributeError(f"module 'coen' has no attribute {name!r}")
    return getattr(import_module(f"coen.{_MODULES[name]}"), name)
