"""What the command line prints for people."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from coen.wording import LISTED, count, some
from coen_client import reports, wire
from coen_serving.cli.terminal import say

if TYPE_CHECKING:
    from coen.report import Skipped
    from coen_serving.evaluation import Evaluation


def task(ended: wire.Task) -> None:
    if (report := ended.report) is None:
        return
    if report.kind in ("learn", "correct"):
        say(f"Learnt {count(report.images, 'image')} in {report.seconds:.1f} s.")
    if report.new_labels:
        say(f"New labels: {some(report.new_labels)}")
    if report.already_held:
        say(f"Already held: {count(report.already_held, 'image')}.")
    if report.relabelled:
        say(f"Moved from another label: {count(report.relabelled, 'image')}.")
    skipped(report.skipped)
    if report.kind == "learn":
        _transfer(report)
    if report.dropped:
        _dropped(report.dropped)
    _headline(report.assessment)
    if ended.activated:
        say(f"Version {ended.version} is live.")


def report(version: wire.VersionDetail) -> None:
    assessment = version.report.assessment
    say(f"Version {version.version}: {count(version.images, 'image')}.")
    say("accuracy  change  judged  images  label")
    for x in assessment.labels:
        figures = f"{_share(x.accuracy):>8}  {_points(x.change):>6}  {x.judged:>6}  {x.images:>6}"
        say(f"{figures}  {x.label}")
    for pair in assessment.confusions[:LISTED]:
        say(f"Confused: {pair.label} taken for {pair.taken_for}, {count(pair.images, 'time')}.")
    for odd in assessment.suspects:
        say(f"Doubtful: {odd.name} is labelled {odd.label}, but looks like {odd.looks_like}.")
    for entry in assessment.pool:
        prompt = "" if entry.has_prompt else ", no prompt"
        say(f"Entry {entry.id}: {count(entry.images, 'image')}{prompt}: {some(entry.labels)}")
    _transfer(version.report)
    _headline(assessment)
    if version.held_back:
        say(f"Held back. {version.held_back}")


def diff(change: wire.Diff) -> None:
    say(f"{change.a:>7}  {change.b:>7}  label")
    for x in change.labels:
        a, b = (_share(side.accuracy) if side else "" for side in (x.a, x.b))
        if a != b:
            say(f"{a:>7}  {b:>7}  {x.label}")
    say(f"{_share(change.accuracy[0]):>7}  {_share(change.accuracy[1]):>7}  (mean)")
    for what, labels in (("Added", change.added_labels), ("Removed", change.removed_labels)):
        if labels:
            say(f"{what} labels: {some(labels)}")
    say(
        f"Images: {change.added_images} added, {change.removed_images} removed, "
        f"{change.relabelled_images} relabelled. Pool: {change.pool_size[0]} to "
        f"{change.pool_size[1]}."
    )


def classification(names: Sequence[str], answer: wire.Classification) -> None:
    for name, result in zip(names, answer.results, strict=True):
        if isinstance(result, wire.Error):
            say(f"{name}: {result.error}", error=True)
        else:
            top = ", ".join(f"{score.label} {score.confidence:.1%}" for score in result.top)
            say(f"{name}  {top}{'  (unknown)' if result.unknown else ''}")
    if answer.stale:
        say(f"The active version could not be loaded; version {answer.version} answered.", True)


def versions(listing: wire.Versions) -> None:
    say("  version  parent  kind     labels  pool  accuracy  created           new labels")
    labels = {version.version: version.labels for version in listing.versions}
    for v in listing.versions:
        new = sorted(set(v.labels).difference(labels.get(v.parent or 0, ())))
        say(
            f"{'*' if v.version == listing.active else ' '} {v.version:>7}  {v.parent or '-':>6}  "
            f"{v.kind:<7}  {len(v.labels):>6}  {v.pool_size:>4}  {_share(v.accuracy):>8}  "
            f"{_time(v.created)[:-3]}  {some(new)}"
        )


def evaluation(result: "Evaluation") -> None:
    for label, tally in result.labels.items():
        note = "  (never taught)" if label in result.untaught_labels else ""
        say(f"{tally.accuracy:>7.1%}  {tally.correct:>5} of {tally.images:<5}  {label}{note}")
    skipped(result.skipped)
    say(f"Version {result.version}: {result.accuracy:.1%}, {result.correct} of {result.images}.")


def lines(items: Sequence[str]) -> None:
    for item in items:
        say(item)


def images(held: Sequence[wire.Image]) -> None:
    lines([f"{image.sha256}  {image.label}  {image.name}" for image in held])


def tasks(listed: Sequence[wire.Task]) -> None:
    for x in listed:
        outcome = f"version {x.version}" if x.version else x.error or x.stage or ""
        say(f"{x.id}  {_time(x.accepted)}  {x.kind:<7}  {x.state:<9}  {outcome}")


def history(events: Sequence[wire.Event]) -> None:
    for x in events:
        subject = f"version {x.version}" if x.version else f"task {x.task}"
        say(f"{_time(x.time)}  {x.action:<8}  {subject}{f'  by {x.actor}' if x.actor else ''}")


def _transfer(report: reports.Report) -> None:
    transfer = report.transfer
    if transfer.passed is None:
        say(f"ToP did not run. {transfer.reason}")
    else:
        verdict = f"ToP {'passed' if transfer.passed else 'failed'}"
        if transfer.pool_risk is not None:
            verdict += (
                f": risk {transfer.pool_risk:.3f} with entry {transfer.matched_entry}, "
                f"{transfer.fresh_risk:.3f} fresh"
            )
        say(f"{verdict}. {transfer.reason}")
    if report.trained_entry:
        sources = report.enhancement.sources if report.enhancement else []
        origin = f", enhanced from {' and '.join(map(str, sources))}" if sources else ""
        say(f"Trained entry {report.trained_entry}{origin}.")


def _headline(assessment: reports.Assessment) -> None:
    if assessment.accuracy is not None:
        change = "" if assessment.change is None else f", {_points(assessment.change)} points"
        say(f"Held-out accuracy: {assessment.accuracy:.1%} ± {assessment.margin:.1%}{change}.")
    for x in assessment.takeovers:
        say(f"{x.new_label!r} takes over images of {x.old_label!r}. If they are one, `coen merge`.")
    lines(assessment.caveats)


def _dropped(dropped: reports.Dropped) -> None:
    say(f"Dropped {count(dropped.images, 'image')}.")
    if dropped.versions:
        say(f"Versions that still hold dropped images: {some(dropped.versions)}. See `coen purge`.")
    if dropped.prompts:
        say(f"Entries whose prompt was trained on some of them: {some(dropped.prompts)}.")


def skipped(items: Sequence["reports.Skipped | Skipped"]) -> None:
    for item in items[:LISTED]:
        say(f"Skipped {item.name}: {item.reason}", error=True)
    if len(items) > LISTED:
        say(f"Skipped {len(items) - LISTED} more; --json lists them all.", error=True)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _points(change: float | None) -> str:
    return "" if change is None else f"{100 * change:+.1f}"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
