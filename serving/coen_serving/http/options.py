"""Refusing options that a route does not have, so that a misspelt one is never ignored."""

from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches

from fastapi import Request
from fastapi.dependencies.models import Dependant

from coen.errors import InvalidInputError

REPEATABLE = {"labels"}


async def check_options(request: Request) -> None:
    if not request.scope["query_string"]:
        return
    known = sorted(set(_query_names(request.scope["route"].dependant)))
    for name, times in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            meant = get_close_matches(name.lower(), known, n=1)
            advice = f"Did you mean {meant[0]!r}?" if meant else _listing(known)
            raise InvalidInputError(f"This route has no option {name[:80]!r}. {advice}")
        if times > 1 and name not in REPEATABLE:
            raise InvalidInputError(f"The option {name!r} is given {times} times. Give it once.")


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_names(inner)


def _listing(known: list[str]) -> str:
    return f"It takes: {', '.join(known)}." if known else "It takes none."
