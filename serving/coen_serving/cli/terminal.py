"""Writing to a terminal. Labels and file names are always plain text."""

import shlex
import sys
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from coen.progress import OnProgress
from coen_client import wire

LOG_SECONDS = 30


def say(text: str, error: bool = False) -> None:
    """Prints a line, escaping whatever a terminal would act on."""
    safe = "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
    stream = sys.stderr if error else sys.stdout
    safe = safe.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    print(safe, file=stream, flush=True)


def own_command() -> str:
    """How to run this `coen` from another terminal, where its environment is not active."""
    if Path(sys.argv[0]).name != "coen":
        return f"{shlex.quote(sys.executable)} -m coen_serving"
    return shlex.quote(str(Path(sys.argv[0]).absolute()))


@contextmanager
def _bar(first_stage: str) -> Iterator[OnProgress]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(first_stage, total=1)
        yield lambda stage, share: progress.update(bar, description=stage, completed=share)


@contextmanager
def progress_bar() -> Iterator[Callable[[wire.Task], None]]:
    with _bar("uploading") as update:
        yield lambda task: update(task.stage or task.state, task.progress)


@contextmanager
def long_progress() -> Iterator[OnProgress]:
    """A bar on a terminal, and in a log a line now and then."""
    due = 0.0

    def log(stage: str, share: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + LOG_SECONDS
            say(f"{stage}, {share:.0%}", error=True)

    with _bar("starting") as update:
        yield update if sys.stderr.isatty() else log
