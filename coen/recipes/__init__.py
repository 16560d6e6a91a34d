"""The ways a model can learn. A model's first task fixes its recipe.

Each file here is one recipe, named after it. Its `RECIPE` builds a `Recipe` from a `Backbone`.
"""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

from coen.errors import InvalidInputError

if TYPE_CHECKING:
    from coen.backbone import Backbone
    from coen.recipe import Recipe

RECIPES = {found.name.replace("_", "-"): found.name for found in pkgutil.iter_modules(__path__)}


def check_recipe(name: str) -> None:
    if name not in RECIPES:
        raise InvalidInputError(f"There is no recipe {name!r}. Use one of: {', '.join(RECIPES)}.")


def build_recipe(name: str, backbone: Backbone) -> Recipe:
    check_recipe(name)
    recipe: Recipe = import_module(f"{__name__}.{RECIPES[name]}").RECIPE(backbone)
    return recipe
