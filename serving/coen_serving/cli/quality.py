"""How good a version is, in words for someone who has not read the paper."""

from coen.wording import count, some
from coen_schema.owner import ModelSettings
from coen_schema.report import Acceptance, Assessment, Report, TestScore
from coen_serving.cli.terminal import points, say, share, table


def summary(report: Report) -> None:
    assessment, test = report.assessment, report.test
    if test:
        test_score(test)
    # The estimate from taught images adds nothing to a test set that covers every label.
    if not test or test.untested_labels:
        _estimate(assessment)
        for caveat in assessment.caveats:
            say(caveat)
    for x in assessment.takeovers:
        say(f"{x.new_label!r} takes over images of {x.old_label!r}. If they are one, `coen merge`.")
    if report.acceptance:
        _acceptance(report.acceptance)


def next_step(report: Report) -> str:
    """The most useful thing to do about a version that went live."""
    assessment = report.assessment
    if assessment.suspects:
        doubted = count(len(assessment.suspects), "image")
        return f"Next: {doubted} may have the wrong label. `coen report` lists them."
    if unjudged := [x.label for x in assessment.labels if x.accuracy is None and x.images < 5]:
        return f"Next: teach more photos of {some(unjudged)}."
    if not report.test:
        return "Next: `coen test-set add PATH` checks this and every later version on other photos."
    return "Next: `coen classify PATH` tries it, and `coen rollback` undoes it."


def test_score(test: TestScore) -> None:
    if test.accuracy is None:
        say("No test image can judge this version.")
    else:
        say(f"On {count(test.images, 'test image')}: {_accuracy(test.accuracy, test.margin)}.")
    _change(test.change, test.change_margin, "test images")
    if test.taught:
        say(f"Left out: {count(test.taught, 'test image')} that it was also taught.")
    if test.unknown_labels:
        say(f"Left out: labels that it does not know: {some(test.unknown_labels)}.")
    if test.untested_labels:
        say(f"No test image: {some(test.untested_labels)}.")


def test_table(test: TestScore) -> None:
    rows = ((share(x.accuracy), points(x.change), x.images, x.label) for x in test.labels)
    table((">accuracy", ">change", ">images", "label"), rows)
    test_score(test)


def settings(own: ModelSettings) -> None:
    say(f"A version that loses over {100 * own.max_drop:g} points on the test set is held back.")
    kept = f"keeps up to {count(own.review_queue, 'image')}" if own.review_queue else "is off"
    say(f"The review queue {kept}.")
    if own.acceptance:
        _acceptance(own.acceptance)
    elif own.precision is None:
        say("No precision is set, so answers do not say whether to accept them.")
    else:
        say(f"Accepted answers are to be right {own.precision:.1%} of the time.")


def _estimate(assessment: Assessment) -> None:
    total, unjudged = len(assessment.labels), assessment.unjudged_labels
    if assessment.accuracy is None:
        say("Its accuracy cannot be estimated from the taught images.")
    else:
        scope = f", on {total - unjudged:,} of {count(total, 'label')}" if unjudged else ""
        say(f"Estimated accuracy: {_accuracy(assessment.accuracy, assessment.margin)}{scope}.")
    _change(assessment.change, assessment.change_margin, "taught images of the earlier labels")


def _accuracy(accuracy: float, margin: float | None) -> str:
    return f"{accuracy:.1%} right, give or take {100 * (margin or 0):.1f} points"


def _change(change: float | None, margin: float | None, images: str) -> None:
    if change is None or margin is None:
        return
    verdict = "no clear change" if abs(change) <= margin else "better" if change > 0 else "worse"
    say(
        f"Beside the version before, on the same {images}: {verdict} "
        f"({points(change)} ± {100 * margin:.1f} points)."
    )


def _acceptance(acceptance: Acceptance) -> None:
    if acceptance.threshold is not None:
        say(
            f"At a precision of {acceptance.precision:.1%}, up to {acceptance.share:.0%} of "
            "answers can be accepted without a look."
        )
    if acceptance.notice:
        say(acceptance.notice)
