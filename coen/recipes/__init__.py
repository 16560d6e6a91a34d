"""The ways a model can learn. A model's first task fixes its recipe."""

from collections.abc import Callable

from coen.errors import InvalidInputError
from coen.prompt import Reader
from coen.recipe import Recipe
from coen.recipes.coen import Coen

RECIPES: dict[str, Callable[[Reader], Recipe]] = {"coen": Coen}


def check_recipe(name: str) -> None:
    if name not in RECIPES:
        raise InvalidInputError(f"There is no recipe {name!r}. Use one of: {', '.join(RECIPES)}.")
