"""The `coen` command. Heavy imports wait inside the commands that need them."""

import sys

import typer

from coen.errors import CoenError
from coen_client import ClientError
from coen_serving.cli import (
    benchmark,
    classify,
    edit,
    inspect,
    keys,
    owner,
    review,
    serve,
    teach,
    traffic,
)
from coen_serving.cli.terminal import say

app = typer.Typer(
    help="An image classifier that learns new classes while it serves.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (serve, teach, classify, inspect, edit, owner, benchmark):
    app.add_typer(module.app)
app.add_typer(owner.test_set, name="test-set")
app.add_typer(review.app, name="review")
app.add_typer(traffic.app, name="traffic")
app.add_typer(keys.app, name="keys")


def main() -> None:
    try:
        app(prog_name="coen")
    except (CoenError, ClientError, OSError, UnicodeError) as error:
        say(f"coen: {error}", error=True)
        sys.exit(1)
