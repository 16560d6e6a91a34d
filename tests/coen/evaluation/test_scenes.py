"""What the report and `accept` make of photos that come from a few scenes."""

from coen.embeddings.bank import EmbeddingBank
from coen.evaluation.acceptance import find_acceptance
from coen.evaluation.verdicts import read_verdicts
from tests.points import WIDTH, changed, held, noise, points

LABELS = "abcdefgh"


def assessed(scenes):
    def photos(label):
        own = points(label, scenes, spread=1).repeat(24 // scenes, 1)
        return own + 0.7 * noise(f"{label} shots", 24, WIDTH)

    images = EmbeddingBank.join([held(label, photos(label)) for label in LABELS])
    fit = changed(None, lambda state: state.adding(images, {}))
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
