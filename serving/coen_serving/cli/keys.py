"""`coen keys`. It works on the store itself, so no key can make another."""

import time
from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from coen.defaults import DEFAULT_STORE
from coen_serving.cli.options import Store
from coen_serving.cli.terminal import say, table

app = typer.Typer(help="Add, list and remove API keys.", no_args_is_help=True)


class Right(StrEnum):
    classify = "classify"
    propose = "propose"
    change = "change"


@app.command()
def add(
    name: str,
    right: Annotated[Right, Option(help="Each includes those before it.")] = Right.classify,
    model: Annotated[list[str] | None, Option(help="Only this model. Can be repeated.")] = None,
    store: Store = DEFAULT_STORE,
) -> None:
    """Print a new key, once. From the first key on, every request needs one."""
    from coen.store import open_storage
    from coen_serving.http import keys

    secret = keys.add_key(open_storage(store), name, right.value, model or None)
    time.sleep(1.5 * keys.REFRESH_SECONDS)  # Until running servers have seen it.
    print(secret)


@app.command("list")
def list_keys(store: Store = DEFAULT_STORE) -> None:
    """List the keys' names and rights."""
    from coen.store import open_storage
    from coen_serving.http import keys

    found = keys.read_keys(open_storage(store)) or ()
    table([""] * 3, ((x.name, x.right, ", ".join(x.models or ["every model"])) for x in found))


@app.command()
def remove(name: str, store: Store = DEFAULT_STORE) -> None:
    """Revoke a key."""
    from coen.store import open_storage
    from coen_serving.http import keys

    keys.remove_key(open_storage(store), name)
    time.sleep(1.5 * keys.REFRESH_SECONDS)
    say(f"The key {name} is revoked.")
