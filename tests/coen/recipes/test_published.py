"""The published recipes and the baselines, on the real ViT-Tiny."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from coen import Backbone, Edit, Model, equations
from coen.errors import ConflictError, InvalidInputError
from coen.published import discriminant, head
from coen.published.method import LoopSettings
from coen.published.second_pass import second_pass
from coen.published.state import State
from coen.published.views import augmented
from coen.recipes.pgp import leading_directions
from tests.samples import TINY, accuracy, data_of, digits, patches

FIRST, SECOND = patches(["sky", "trees"], 3), digits("01", 3)
PROBES = data_of(digits("01", 1, start=9) + patches(["sky", "trees"], 1, start=9))


def set_up(model, recipe, **settings):
    method = model.runtime.recipe(recipe)
    method.settings = method.settings.changed(settings)


def parameters_of(model, version):
    return State.from_files(model.store.files(model.store.version(version))).parameters


@pytest.mark.parametrize("recipe", ["coen-paper", "dualprompt", "l2p", "pgp"])
def test_an_answer_is_the_same_alone_in_any_batch_and_after_a_rollback(recipe, model, teach):
    set_up(model, recipe, epochs=1)
    teach(FIRST, recipe=recipe)
    before = model.classify(PROBES)
    assert teach(SECOND).report.new_labels == ["0", "1"]

    alone = [model.classify(probe)[0] for probe in PROBES]
    for rows in ([3, 2, 1, 0], [0, 2, 2]):
        for row, answer in zip(rows, model.classify(PROBES[n] for n in rows), strict=True):
            assert dict(answer.top) == pytest.approx(dict(alone[row].top), abs=1e-4)
    assert model.rollback() == 1
    assert model.classify(PROBES) == before


def test_dualprompt_learns_and_leaves_earlier_entries_and_head_rows_alone(model, teach):
    set_up(model, "dualprompt", epochs=3, batch_size=3)
    teach(FIRST, recipe="dualprompt")
    unseen = patches(["sky", "trees"], 2, start=9)
    assert accuracy(model.classify(data_of(unseen)), unseen) == 1
    assert [p.unknown for p in model.classify(PROBES[:2])] == [True, True]
    set_up(model, "dualprompt", epochs=1)
    assert teach(SECOND).report.trained_entry == 2

    old, new = parameters_of(model, 1), parameters_of(model, 2)
    for name in ("keys", "prompts", "weight", "bias"):
        assert torch.equal(new[name][: len(old[name])], old[name])
    assert not torch.equal(new["shared"], old["shared"])
    # It began as a copy, and took two steps at ten times the published rate.
    assert 0.02 < (new["prompts"][1] - old["prompts"][0]).abs().max() < 0.06


@pytest.mark.parametrize("recipe", ["coen-paper", "dualprompt", "l2p", "pgp", "linear"])
def test_a_few_steps_tell_the_labels_of_two_tasks_apart(recipe, model, teach):
    set_up(model, recipe, epochs=1)
    teach(digits("01", 6), recipe=recipe)
    teach(digits("47", 6))
    unseen = digits("0147", 5, start=20)
    assert accuracy(model.classify(data_of(unseen)), unseen) >= 0.7


def test_keys_pick_their_own_tasks_entry(model, teach, backbone):
    set_up(model, "dualprompt", epochs=0)
    teach(FIRST, recipe="dualprompt")
    teach(SECOND)
    queries = backbone.encode(list(map(backbone.decode, PROBES))).query.cpu()
    picked = equations.similarity(queries, parameters_of(model, 2)["keys"]).argmax(1)
    assert picked.tolist() == [1, 1, 0, 0]


def test_the_head_starts_as_the_nearest_mean_and_recentring_keeps_a_tasks_own_answers():
    generator = torch.Generator().manual_seed(0)
    means, x = (3 + torch.randn(n, 8, generator=generator) for n in (5, 50))
    parameters, rows = {"scale": head.scale_for(x)}, torch.tensor([1, 3, 4])
    head.grow(parameters, 5, 8)
    head.start(parameters, torch.arange(5), means)
    start = F.linear(x, parameters["weight"], parameters["bias"])
    assert torch.equal(start.argmax(1), torch.cdist(x, means).argmin(1))

    parameters["weight"][rows] += torch.randn(3, 8, generator=generator)
    trained = F.linear(x, parameters["weight"], parameters["bias"])
    head.recentre(parameters, rows, means[rows])
    final = F.linear(x, parameters["weight"], parameters["bias"])
    assert final[:, rows].softmax(1) == pytest.approx(trained[:, rows].softmax(1), abs=1e-4)
    assert final[:, rows].mean(1) == pytest.approx(start[:, rows].mean(1), abs=1e-3)


@pytest.mark.parametrize(
    ("images", "batch_size", "boost"), [(5000, 24, 1), (1600, 8, 1), (400, 8, 4), (16, 8, 10)]
)
def test_a_short_task_gets_smaller_batches_and_then_a_higher_rate(images, batch_size, boost):
    assert LoopSettings().schedule(images) == (batch_size, boost)


def refitted(*tasks):
    """Each task is its features, and each one's row of the head."""
    parameters = {}
    for features, labels in tasks:
        rows, targets = labels.unique(return_inverse=True)
        head.grow(parameters, max(len(parameters.get("bias", ())), int(rows.max()) + 1), 8)
        parameters |= discriminant.refit(parameters, rows, features, targets)
    return lambda x: F.linear(x, parameters["weight"], parameters["bias"])


def test_the_refitted_head_discounts_what_varies_within_labels_however_tasks_divide_them():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(4).repeat(50)
    x = torch.eye(8)[labels] + 0.1 * torch.randn(200, 8, generator=generator)
    x[:, :2] += 2 * torch.randn(200, 1, generator=generator)
    assert (torch.cdist(x, torch.eye(8)[:4]).argmin(1) == labels).float().mean() < 0.75

    whole = refitted((x, labels))(x)
    assert (whole.argmax(1) == labels).float().mean() > 0.85
    by_label = refitted(*((x[own], labels[own]) for own in (labels < 2, labels >= 2)))(x)
    torch.testing.assert_close(by_label, whole, atol=1e-3, rtol=0)
    by_image = refitted((x[:100], labels[:100]), (x[100:], labels[100:]))(x)
    torch.testing.assert_close(by_image.softmax(1), whole.softmax(1), atol=0.02, rtol=0)


def test_the_refitted_head_takes_one_image_a_label():
    x = torch.eye(8)[:3]
    assert refitted((x, torch.arange(3)))(x).argmax(1).tolist() == [0, 1, 2]


def test_a_model_that_began_without_the_refit_goes_on_with_its_trained_head(model, teach):
    set_up(model, "l2p", epochs=1, refit_head=False)
    teach(FIRST, recipe="l2p")
    set_up(model, "l2p", refit_head=True)
    teach(SECOND)
    old, new = parameters_of(model, 1), parameters_of(model, 2)
    assert torch.equal(new["weight"][:2], old["weight"])


def test_pgp_moves_prompts_only_off_the_earlier_tasks_directions(model, teach):
    assert leading_directions(torch.tensor([1.0, 4, 3, 2]).diag()).abs().argmax(0).tolist() == [
        1,
        2,
    ]
    set_up(model, "pgp", epochs=1)
    teach(FIRST, recipe="pgp")
    teach(SECOND)
    old, new = parameters_of(model, 1), parameters_of(model, 2)
    for moved in (new["shared"] - old["shared"], new["prompts"][1] - old["prompts"][0]):
        assert (moved @ old["basis"]).abs().max() < 1e-5 < 1e-3 < moved.abs().max()


@pytest.mark.parametrize("passes", [True, False])
def test_top_decides_what_the_papers_entry_starts_from(passes, model, teach, monkeypatch):
    set_up(model, "coen-paper", epochs=0)
    teach(FIRST, recipe="coen-paper")
    teach(digits("23", 1))
    monkeypatch.setattr(equations, "top", lambda fresh, pool: passes)
    report = teach(SECOND).report
    assert report.transfer.passed is passes
    assert report.transfer.pool_risk != report.transfer.fresh_risk
    assert (report.enhancement is None) is passes
    start = parameters_of(model, 3)["prompts"]
    sources, shares = [report.transfer.matched_entry], [1]
    if not passes:
        sources, shares = report.enhancement.sources, report.enhancement.weights
    parts = (share * start[n - 1] for n, share in zip(sources, shares, strict=True))
    torch.testing.assert_close(start[2], sum(parts))


def test_what_needs_embeddings_is_refused_and_the_rest_works(model, teach, tmp_path, backbone):
    set_up(model, "linear", epochs=1)
    teach(FIRST, recipe="linear")
    for refused in (
        lambda: model.correct(PROBES[0], "sky"),
        lambda: model.edit(Edit(drop_labels=["sky"])),
        lambda: teach(SECOND, replace=True),
    ):
        with pytest.raises(ConflictError, match="'linear' keeps no embeddings"):
            refused()
    with pytest.raises(InvalidInputError, match="at least two"):
        teach(digits("7", 2))
    with pytest.raises(ConflictError, match="recipe is 'linear'"):
        teach(SECOND, recipe="coen")
    assert teach(FIRST + SECOND).report.already_held == 6
    assert (model.diff(1, 2).added_images, len(model.images()), model.purge()) == (6, 12, [])

    model.export_version(bundle := tmp_path / "bundle.zip")
    copy, other = (Model(tmp_path / "store", name, backbone=backbone) for name in ("copy", "other"))
    copy.import_version(bundle)
    assert copy.classify(PROBES) == model.classify(PROBES)
    other.correct(PROBES[0], "0")
    with pytest.raises(ConflictError, match="recipe is 'coen'"):
        other.import_version(bundle)


def test_nearest_mean_is_the_highest_cosine_to_a_labels_mean_query(model, teach, backbone):
    def queries(files):
        return F.normalize(backbone.encode(list(map(backbone.decode, files))).query.cpu())

    teach(digits("58", 2), recipe="nearest-mean")
    teach(digits("3", 2))
    prototypes = F.normalize(queries(data_of(digits("358", 2))).unflatten(0, (3, 2)).mean(1))
    probes = data_of(digits("23589", 1, start=5))
    expected = ["358"[n] for n in (queries(probes) @ prototypes.T).argmax(1)]
    assert [prediction.label for prediction in model.classify(probes)] == expected


def test_the_second_pass_equals_timms_with_inserted_tokens_or_prefixes():
    exact = Backbone(TINY, device="cpu", precision="float32")
    vit, pixels = exact.vit, [exact.decode(PROBES[0])]
    x = vit._pos_embed(vit.patch_embed(torch.tensor(pixels[0]).permute(2, 0, 1)[None] / 127.5 - 1))
    extra = torch.randn(1, 3, 192, generator=torch.Generator().manual_seed(0))

    expected = vit.norm(vit.blocks(torch.cat([x[:, :1], extra, x[:, 1:]], 1)))[:, :4]
    torch.testing.assert_close(second_pass(vit, pixels, extra), expected, atol=1e-3, rtol=0)

    # A prefix that is some tokens' keys and values acts as those tokens do, for that one block.
    first = vit.blocks[0]
    prefix = torch.stack(first.attn.qkv(first.norm1(extra)).chunk(3, -1)[1:], 1)
    expected = vit.norm(vit.blocks[1:](first(torch.cat([extra, x], 1))[:, 3:]))[:, :1]
    prefixed = second_pass(vit, pixels, prefixes=[prefix])
    torch.testing.assert_close(prefixed, expected, atol=1e-3, rtol=0)


def test_augmentation_crops_and_flips_by_its_seed():
    ramp = np.broadcast_to(np.arange(64, dtype=np.uint8)[None, :, None], (64, 64, 3)).copy()
    views = [augmented(ramp, random.Random(seed)) for seed in range(40)]
    spans = [int(view[0, -1, 0]) - int(view[0, 0, 0]) for view in views]
    assert min(spans) < -50 < 50 < max(spans)
    assert 10 < min(map(abs, spans)) < 32
    assert np.array_equal(views[0], augmented(ramp, random.Random(0)))
