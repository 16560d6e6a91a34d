"""What the command line prints for people. Labels and file names are always plain text."""

import shlex
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from coen_client import wire

if TYPE_CHECKING:
    from coen_serving.evaluation import Evaluation

_LISTED = 8


def say(text: str, error: bool = False) -> None:
    """Prints a line, escaping whatever a terminal would act on."""
    safe = "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
    print(safe, file=sys.stderr if error else sys.stdout, flush=True)


def own_command() -> str:
    """How to run this `coen` from another terminal, where its environment is not active."""
    if Path(sys.argv[0]).name != "coen":
        return f"{shlex.quote(sys.executable)} -m coen_serving"
    return shlex.quote(str(Path(sys.argv[0]).absolute()))


@contextmanager
def progress_bar() -> Iterator[Callable[[wire.Task], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("uploading", total=1)
        yield lambda task: progress.update(
            bar, description=task.stage or task.state, completed=task.progress
        )


def task(learnt: wire.Task) -> None:
    report = learnt.report
    assert report is not None
    transfer = report.transfer
    say(f"Learnt {_count(report.images, 'image')} in {report.seconds:.1f} s.")
    if report.new_labels:
        say(f"New labels: {_some(report.new_labels)}")
    if report.already_held:
        say(f"Already held: {_count(report.already_held, 'image')}.")
    if report.relabelled:
        say(f"Moved from another label: {_count(report.relabelled, 'image')}.")
    _skipped(report.skipped)
    if transfer.passed is None:
        say(f"ToP did not run. {transfer.reason}")
    else:
        say(
            f"ToP {'passed' if transfer.passed else 'failed'}: risk {transfer.pool_risk:.3f} with "
            f"entry {transfer.matched_entry}, {transfer.fresh_risk:.3f} fresh. {transfer.reason}"
        )
    if report.trained_entry:
        sources = report.enhancement.sources if report.enhancement else []
        origin = f", enhanced from {' and '.join(map(str, sources))}" if sources else ""
        say(f"Trained entry {report.trained_entry}{origin}.")
    if learnt.activated:
        say(f"Version {learnt.version} is live.")


def classification(names: Sequence[str], answer: wire.Classification) -> None:
    for name, result in zip(names, answer.results, strict=True):
        if isinstance(result, wire.Error):
            say(f"{name}: {result.error}", error=True)
        else:
            say(f"{name}  {', '.join(f'{s.label} {s.confidence:.1%}' for s in result.top)}")
    if answer.stale:
        say(f"The active version could not be loaded; version {answer.version} answered.", True)


def versions(listing: wire.Versions) -> None:
    say("  version  parent  labels  pool  created           new labels")
    labels = {version.version: version.labels for version in listing.versions}
    for v in listing.versions:
        new = sorted(set(v.labels).difference(labels.get(v.parent or 0, ())))
        say(
            f"{'*' if v.version == listing.active else ' '} {v.version:>7}  {v.parent or '-':>6}  "
            f"{len(v.labels):>6}  {v.pool_size:>4}  {v.created.astimezone():%Y-%m-%d %H:%M}  "
            f"{_some(new)}"
        )


def evaluation(result: "Evaluation") -> None:
    for label, tally in result.labels.items():
        note = "  (never taught)" if label in result.untaught_labels else ""
        say(f"{tally.accuracy:>7.1%}  {tally.correct:>5} of {tally.images:<5}  {label}{note}")
    _skipped(result.skipped)
    say(f"Version {result.version}: {result.accuracy:.1%}, {result.correct} of {result.images}.")


def _skipped(skipped: Sequence[wire.Skipped]) -> None:
    for item in skipped[:_LISTED]:
        say(f"Skipped {item.name}: {item.reason}", error=True)
    if len(skipped) > _LISTED:
        say(f"Skipped {len(skipped) - _LISTED} more; --json lists them all.", error=True)


def _some(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - _LISTED} more" if len(labels) > _LISTED else ""
    return ", ".join(labels[:_LISTED]) + more


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
