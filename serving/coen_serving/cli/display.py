"""What the command line prints for people."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from coen.wording import LISTED, count, some
from coen_client import wire
from coen_schema.history import Diff, Event
from coen_schema.owner import TestSetSummary
from coen_schema.reading import Skipped
from coen_schema.report import TEACHING, Dropped, Report
from coen_serving.cli import quality
from coen_serving.cli.terminal import points, say, share, table

if TYPE_CHECKING:
    from coen_serving.cli.evaluation import Evaluation


def task(ended: wire.Task) -> None:
    if added := ended.test_set:
        lines(added.reading.notes if added.reading else [])
        say(f"Added {count(added.images, 'test image')}. The server keeps their pixels.")
        if added.already_held:
            say(f"Already held: {count(added.already_held, 'image')}.")
        skipped(added.skipped)
    if (report := ended.report) is None:
        return
    if report.kind in TEACHING:
        lines(report.reading.notes if report.reading else [])
        learnt = f"{count(report.images, 'image')} of {count(len(report.labels), 'label')}"
        say(f"Learnt {learnt} in {report.seconds:.1f} s.")
    if report.new_labels:
        say(f"New labels: {some(report.new_labels)}")
    if report.already_held:
        say(f"Already held: {count(report.already_held, 'image')}.")
    if report.relabelled:
        say(f"Moved from another label: {count(report.relabelled, 'image')}.")
    skipped(report.skipped)
    if report.dropped:
        _dropped(report.dropped)
    if report.dropped_test_images:
        say(f"Dropped {count(report.dropped_test_images, 'test image')}. See `coen purge`.")
    quality.summary(report)
    if ended.activated:
        say(f"Version {ended.version} is live.")
        if report.kind == "learn":
            say(quality.next_step(report))


def report(version: wire.VersionDetail) -> None:
    assessment = version.report.assessment
    say(f"Version {version.version}: {count(version.images, 'image')}.")
    table(
        (">accuracy", ">change", ">judged", ">images", "label"),
        (
            (share(x.accuracy), points(x.change), x.judged, x.images, x.label)
            for x in assessment.labels
        ),
    )
    for pair in assessment.confusions[:LISTED]:
        say(f"Confused: {pair.label} taken for {pair.taken_for}, {count(pair.images, 'time')}.")
    for odd in assessment.suspects:
        say(f"Doubtful: {odd.name} is labelled {odd.label}, but looks like {odd.looks_like}.")
    quality.summary(version.report)
    if version.held_back:
        say(f"Held back. {version.held_back}")
    say("")
    lines(version.report.reading.notes if version.report.reading else [])
    say("How it learnt. Labels are grouped in entries, each with a prompt that adapts the network.")
    for entry in assessment.pool:
        prompt = "" if entry.has_prompt else ", no prompt"
        early = f", {entry.leaves_early:.0%} answered early" if entry.leaves_early else ""
        images = count(entry.images, "image")
        say(f"Entry {entry.id}: {images}{prompt}{early}: {some(entry.labels)}")
    _transfer(version.report)


def diff(change: Diff) -> None:
    rows = [
        [*(share(side.accuracy) if side else "" for side in (x.a, x.b)), x.label]
        for x in change.labels
    ]
    mean = [*map(share, change.accuracy), "(mean)"]
    table((f">{change.a}", f">{change.b}", "label"), [*(x for x in rows if x[0] != x[1]), mean])
    for what, labels in (("Added", change.added_labels), ("Removed", change.removed_labels)):
        if labels:
            say(f"{what} labels: {some(labels)}")
    say(
        f"Images: {change.added_images} added, {change.removed_images} removed, "
        f"{change.relabelled_images} relabelled. Pool: {change.pool_size[0]} to "
        f"{change.pool_size[1]}."
    )
    say("Each version is judged on its own images here. `coen report` compares like with like.")


def classification(names: Sequence[str], answer: wire.Classification) -> None:
    for name, result in zip(names, answer.results, strict=True):
        if isinstance(result, wire.Error):
            say(f"{name}: {result.error}", error=True)
        else:
            top = ", ".join(f"{score.label} {score.confidence:.1%}" for score in result.top)
            verdict = {None: "", True: "  (accept)", False: "  (check)"}[result.accept]
            say(f"{name}  {top}{'  (unknown)' if result.unknown else verdict}")
            lines([f"  {x.similarity:.2f}  {x.label}  {x.name}" for x in result.neighbours or ()])


def notices(answer: wire.Classification) -> None:
    if answer.notice:
        say(answer.notice, error=True)
    if answer.stale:
        say(f"The active version could not be loaded; version {answer.version} answered.", True)


def versions(listing: wire.Versions) -> None:
    labels, rows = {version.version: version.labels for version in listing.versions}, []
    for v in listing.versions:
        mark = "*" if v.version == listing.active else " "
        figures = (len(v.labels), v.pool_size, share(v.accuracy))
        new = some(sorted(set(v.labels).difference(labels.get(v.parent or 0, ()))))
        rows.append(
            (mark, v.version, v.parent or "-", v.kind, *figures, _time(v.created)[:-3], new)
        )
    headings = (">labels", ">pool", ">accuracy", "created", "new labels")
    table(("", ">version", ">parent", "kind", *headings), rows)


def evaluation(result: Evaluation) -> None:
    lines(result.notes)
    notes = dict.fromkeys(result.untaught_labels, "  (never taught)")
    table(
        (">", ">", ""),
        (
            (share(x.accuracy), f"{x.correct} of {x.images}", label + notes.get(label, ""))
            for label, x in result.labels.items()
        ),
    )
    skipped(result.skipped)
    if result.taught is None:
        say("This key may not list the taught images, so any that are among these count too.")
    elif result.taught:
        say(f"Left out: {count(result.taught, 'image')} that the version was taught.")
    if result.accuracy is None:
        say("No image is left to score. Give photos that it was not taught.")
    else:
        say(
            f"Version {result.version}: {result.accuracy:.1%}, {result.correct} of {result.images}."
        )


def test_set(summary: TestSetSummary) -> None:
    table((">images", "label"), ((images, label) for label, images in summary.labels.items()))
    say(f"The server keeps the pixels of {count(summary.images, 'test image')}.")
    if summary.dropped:
        say(f"It also keeps {count(summary.dropped, 'dropped one')}, until `coen purge`.")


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
        say(f"The ToP check, of whether an entry suits the task, did not run. {transfer.reason}")
    else:
        verdict = "ToP passed: an entry suits" if transfer.passed else "ToP failed: no entry suits"
        verdict += " the task"
        if transfer.pool_risk is not None:
            verdict += (
                f". Risk {transfer.pool_risk:.3f} with entry {transfer.matched_entry}, "
                f"{transfer.fresh_risk:.3f} fresh"
            )
        say(f"{verdict}. {transfer.reason}")
    if report.trained_entry:
        sources = report.enhancement.sources if report.enhancement else []
        origin = f", enhanced from {' and '.join(map(str, sources))}" if sources else ""
        say(f"Trained entry {report.trained_entry}{origin}.")


def _dropped(dropped: Dropped) -> None:
    say(f"Dropped {count(dropped.images, 'image')}.")
    if dropped.versions:
        say(f"Versions that still hold dropped images: {some(dropped.versions)}. See `coen purge`.")
    if dropped.prompts:
        say("Some of them helped to train a prompt, which stays. Only a new model is free of that.")


def skipped(items: Sequence[Skipped]) -> None:
    for item in items[:LISTED]:
        say(f"Skipped {item.name}: {item.reason}", error=True)
    if len(items) > LISTED:
        say(f"Skipped {len(items) - LISTED} more; --json lists them all.", error=True)


def _time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
