"""What the report and `accept` make of photos that come from a few scenes."""

from coen.embeddings.bank import EmbeddingBank
from coen.evaluation.acceptance import find_acceptance
from coen.evaluation.guard import Evidence, reason_to_hold
from coen.evaluation.verdicts import read_verdicts
from tests.points import WIDTH, changed, held, noise, points

LABELS = "abcdefgh"


def photos(label, scenes, task="t"):
    own = points(label, scenes, task, spread=0.7).repeat(24 // scenes, 1)
    return own + 0.5 * noise(f"{label} {task} shots", 24, WIDTH)


def taught(images, files=None):
    return changed(files, lambda state: state.adding(EmbeddingBank.join(images), {}))


def assessed(scenes):
    fit = taught([held(label, photos(label, scenes)) for label in LABELS])
    untested = read_verdicts({})
    return fit.assessment, find_acceptance(0.9, fit.assessment, read_verdicts(fit.files), untested)


def test_photos_of_a_few_scenes_get_no_headline_and_no_promise():
    assessment, acceptance = assessed(scenes=4)
    assert (assessment.accuracy, assessment.margin) == (None, None)
    assert "a few scenes" in assessment.caveats[0]
    assert acceptance.threshold is None
    assert "too little evidence" in acceptance.notice


def test_photos_of_many_scenes_get_both():
    assessment, acceptance = assessed(scenes=24)
    assert assessment.accuracy > 0.9
    assert 0 < assessment.margin < 0.05
    assert acceptance.share > 0.9


def test_an_old_label_in_new_scenes_under_a_new_name_is_held():
    files, sizes = taught([held(x, photos(x, 4)) for x in LABELS]).files, dict.fromkeys(LABELS, 24)
    copy, new = (
        reason_to_hold(Evidence(taught([held("z", x, "u")], files).comparison, sizes, set(LABELS)))
        for x in (photos("a", 4, "u"), photos("z", 4, "u"))
    )
    assert "it knows 'z' as 'a'" in copy
    assert new is None
