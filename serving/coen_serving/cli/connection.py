"""What every command that talks to a server shares: its options, client and output."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import update_wrapper
from typing import Annotated, Any, Concatenate

import typer
from typer import Option

from coen.data.labels import near_match, normalised
from coen.defaults import DEFAULT_MODEL
from coen_client import DEFAULT_URL, Client, ClientError, wire
from coen_serving import KEY_VARIABLE
from coen_serving.cli import display
from coen_serving.cli.options import AsJson
from coen_serving.cli.terminal import progress_bar, say, show


def connect(url: str, model: str) -> Client:
    return Client(url, model, key=os.environ.get(KEY_VARIABLE))


@dataclass(frozen=True)
class Connection:
    client: Client
    as_json: bool

    def show[T](self, result: T, for_people: Callable[[T], None]) -> None:
        show(result, self.as_json, for_people)

    def spelling(self, label: str, is_meant: bool) -> tuple[str, bool]:
        """Asks at a terminal about a likely typo. Returns the label, and whether it may be new."""
        if is_meant or not sys.stdin.isatty() or self.client.model not in self.client.models():
            return label, is_meant
        if meant := near_match(normalised(label), self.client.version().labels):
            if typer.confirm(
                f"There is no label {label!r}. Use {meant!r}?", default=True, err=True
            ):
                return meant, False
            return label, typer.confirm(f"Add {label!r} as a new label?", abort=True, err=True)
        return label, False

    def follow(self, waiting: Callable[..., wire.Task], activate: bool) -> None:
        """Calls `waiting(on_progress=…)` under a progress bar, and concludes. Ctrl-C cancels."""
        seen: list[wire.Task] = []
        with progress_bar() as update:

            def on_progress(task: wire.Task) -> None:
                seen[:] = [task]
                update(task)

            try:
                ended = waiting(on_progress=on_progress)
            except KeyboardInterrupt:
                if not seen:
                    raise
                ended = self.client.cancel(seen[0].id)
        self.conclude(ended, activate)

    def conclude(self, task: wire.Task, activate: bool) -> None:
        """Shows an ended task. Raises if it failed, or is not live though it was meant to be."""
        self.show(task, display.task)
        if task.state != "succeeded":
            raise ClientError(task.error or "The task was cancelled.")
        if activate and not task.activated:
            raise ClientError(task.notice or f"Version {task.version} is saved but not live.")
        if task.notice and not self.as_json:
            say(task.notice)


def connected(command: Callable[Concatenate[Connection, ...], None]) -> Callable[..., None]:
    """Adds --url, --model and --json to a command, and passes it the `Connection` they describe.

    A command may declare one of those options itself, for instance to make it required.
    """
    _, *own = inspect.signature(command).parameters.values()

    def run(
        *,
        url: Annotated[str, Option(envvar="COEN_URL", help="The server.")] = DEFAULT_URL,
        model: Annotated[str, Option("--model", help="The model's name.")] = DEFAULT_MODEL,
        as_json: AsJson = False,
        **arguments: Any,
    ) -> None:
        arguments |= {"url": url, "model": model, "as_json": as_json}
        with connect(url, model) as client:
            command(Connection(client, as_json), **{x.name: arguments[x.name] for x in own})

    *shared, _ = inspect.signature(run).parameters.values()
    parameters = own + [x for x in shared if x.name not in {y.name for y in own}]
    # Typer reads a command's options from its signature.
    update_wrapper(run, command, assigned=("__name__", "__doc__"))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
