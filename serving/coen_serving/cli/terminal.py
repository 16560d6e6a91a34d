"""Writing to a terminal. Labels and file names are always plain text."""

import shlex
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import to_json

from coen.progress import OnProgress
from coen_client import wire

LOG_SECONDS = 30


def say(text: str, error: bool = False) -> None:
    """Prints a line, escaping whatever a terminal would act on."""
    stream = sys.stderr if error else sys.stdout
    print(_escaped(text, stream.encoding), file=stream, flush=True)


def show[T](result: T, as_json: bool, for_people: Callable[[T], None]) -> None:
    if as_json:
        print(to_json(result).decode())
    else:
        for_people(result)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints rows under their headings, if any. A heading that starts with > aligns right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, show_header=any(x.strip(">") for x in columns))
    for heading in columns:
        grid.add_column(heading.strip(">"), justify="right" if heading[:1] == ">" else "left")
    for row in rows:
        grid.add_row(*(Text(_escaped(str(cell), sys.stdout.encoding)) for cell in row))
    # Wider than any row, so that a long label is neither cut nor wrapped.
    console = Console(width=100_000, color_system=None)
    for line in console.render_lines(grid, pad=False) if grid.row_count else ():
        say("".join(segment.text for segment in line).rstrip())


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def points(change: float | None) -> str:
    return "" if change is None else f"{100 * change:+.1f}"


def _escaped(text: str, encoding: str) -> str:
    unsafe = ("Cc", "Cs", "Zl", "Zp")
    safe = "".join(ascii(c)[1:-1] if unicodedata.category(c) in unsafe else c for c in text)
    return safe.encode(encoding, "backslashreplace").decode(encoding)


def own_command() -> str:
    """Returns how to run this `coen` from another terminal, where its environment is not active."""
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
