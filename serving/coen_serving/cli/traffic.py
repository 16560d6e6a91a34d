"""`coen traffic`."""

from typing import Annotated

import typer
from typer import Argument, Option

from coen.wording import count
from coen_schema.traffic import Traffic
from coen_serving.cli.connection import Connection, connected
from coen_serving.cli.terminal import say, table

app = typer.Typer(help="Try a version on real requests before it goes live.", no_args_is_help=True)

Tried = Annotated[int, Argument(min=1, help="A version that is not live.")]


@app.command()
@connected
def canary(
    server: Connection,
    version: Tried,
    share: Annotated[float, Option(help="Of the requests, from 0 to 1.")] = 0.1,
) -> None:
    """Have a version answer a share of the requests."""
    server.show(server.client.set_traffic(version, share=share), _split)


@app.command()
@connected
def shadow(server: Connection, version: Tried) -> None:
    """Have a version see every request, and answer none."""
    server.show(server.client.set_traffic(version, shadow=True), _split)


@app.command()
@connected
def show(server: Connection) -> None:
    """Show the split, its counts, and how far the two versions agree."""
    server.show(server.client.traffic(), _split)


@app.command()
@connected
def end(server: Connection) -> None:
    """Give the live version every request again."""

    def ended(traffic: Traffic) -> None:
        _counts(traffic)
        _split(Traffic(live=traffic.live))

    server.show(server.client.end_traffic(), ended)


def _split(traffic: Traffic) -> None:
    if traffic.version is None:
        say(f"Version {traffic.live} answers every request.")
    elif traffic.share is None:
        say(f"Version {traffic.version} shadows version {traffic.live}, which answers.")
    else:
        say(f"Version {traffic.version} answers {100 * traffic.share:g}% of the requests.")
    _counts(traffic)


def _counts(traffic: Traffic) -> None:
    if traffic.answered:
        rows = ((x.version, x.requests, x.images) for x in traffic.answered)
        table((">version", ">requests", ">images"), rows)
    if traffic.agreement is not None:
        both = f"Versions {traffic.live} and {traffic.version}"
        say(f"{both} agree on {traffic.agreement:.1%} of {count(traffic.compared, 'image')}.")
    if traffic.disagreements:
        headings = (">images", f"version {traffic.live}", f"version {traffic.version}")
        table(headings, ((x.images, x.live, x.tried) for x in traffic.disagreements))
