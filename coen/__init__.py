"""CoEn: an image classifier that keeps learning, on a frozen ViT and a pool of prompts."""

from importlib import import_module
from typing import TYPE_CHECKING

from coen.errors import CoenError

if TYPE_CHECKING:
    from coen.answers import Prediction
    from coen.backbone import Backbone
    from coen.model import LearnResult, Model
    from coen.order import Edit

__all__ = ["Backbone", "CoenError", "Edit", "LearnResult", "Model", "Prediction"]

_HOMES = {
    "Backbone": "backbone",
    "Edit": "order",
    "LearnResult": "model",
    "Model": "model",
    "Prediction": "answers",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line can read folders without loading torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'coen' has no attribute {name!r}")
    return getattr(import_module(f"coen.{_HOMES[name]}"), name)
