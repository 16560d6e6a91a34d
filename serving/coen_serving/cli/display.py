"""What the command line prints for people."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from coen.wording import LISTED, count, some
from coen_client import wire
from coen_schema.history import Diff, Event
from coen_schema.report import Assessment, Dropped, Report, Skipped
from coen_serving.cli.terminal import say, table

if TYPE_CHECKING:
    from coen_serving.cli.evaluation import Evaluation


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
    table(
        (">accuracy", ">change", ">judged", ">images", "label"),
        (
            (_share(x.accuracy), _points(x.change), x.judged, x.images, x.label)
            for x in assessment.labels
        ),
    )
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


def diff(change: Diff) -> None:
    rows = [
        [*(_share(side.accuracy) if side else "" for side in (x.a, x.b)), x.label]
        for x in change.labels
    ]
    mean = [*map(_share, change.accuracy), "(mean)"]
    table((f">{change.a}", f">{change.b}", "label"), [*(x for x in rows if x[0] != x[1]), mean])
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
    labels, rows = {version.version: version.labels for version in listing.versions}, []
    for v in listing.versions:
        mark = "*" if v.version == listing.active else " "
        figures = (len(v.labels), v.pool_size, _share(v.accuracy))
        new = some(sorted(set(v.labels).difference(labels.get(v.parent or 0, ()))))
        rows.append(
            (mark, v.version, v.parent or "-", v.kind, *figures, _time(v.created)[:-3], new)
        )
    headings = (">labels", ">pool", ">accuracy", "created", "new labels")
    table(("", ">version", ">parent", "kind", *headings), rows)


def evaluation(result: Evaluation) -> None:
    notes = dict.fromkeys(result.untaught_labels, "  (never taught)")
    table(
        (">", ">", ""),
        (
            (_share(x.accuracy), f"{x.correct} of {x.images}", label + notes.get(label, ""))
            for label, x in result.labels.items()
        ),
    )
    skipped(result.skipped)
    say(f"Version {result.version}: {result.accuracy:.1%}, {result.correct} of {result.images}.")


def lines(items: Sequence[str]) -> None:
    for item in items:
        say(item)


def images(held: Sequence[wire.Image]) -> None:
    # Not a table: laying out 50,000 rows would take many seconds.
    lines([f"{image.sha256}  {image.label}  {image.name}" for image in held])


def tasks(listed: Sequence[wire.Task]) -> None:
    def outcome(task: wire.Task) -> str:
        return f"version {task.version}" if task.version else task.error or task.stage or ""

    table([""] * 5, ((x.id, _time(x.accepted), x.kind, x.state, outcome(x)) for x in listed))


def history(events: Sequence[Event]) -> None:
    def subject(event: Event) -> str:
        return f"version {event.version}" if event.version else f"task {event.task}"

    rows = (
        (_time(x.time), x.action, subject(x), f"by {x.actor}" if x.actor else "") for x in events
    )
    table([""] * 4, rows)


def _transfer(report: Report) -> None:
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


def _headline(assessment: Assessment) -> None:
    if assessment.accuracy is not None:
        change = "" if assessment.change is None else f", {_points(assessment.change)} points"
        say(f"Held-out accuracy: {assessment.accuracy:.1%} ± {assessment.margin:.1%}{change}.")
    for x in assessment.takeovers:
        say(f"{x.new_label!r} takes over images of {x.old_label!r}. If they are one, `coen merge`.")
    lines(assessment.caveats)


def _dropped(dropped: Dropped) -> None:
    say(f"Dropped {count(dropped.images, 'image')}.")
    if dropped.versions:
        say(f"Versions that still hold dropped images: {some(dropped.versions)}. See `coen purge`.")
    if dropped.prompts:
        say(f"Entries whose prompt was trained on some of them: {some(dropped.prompts)}.")


def skipped(items: Sequence[Skipped]) -> None:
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
