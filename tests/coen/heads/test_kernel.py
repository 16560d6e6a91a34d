"""The kernel head of large entries, on points that no straight line separates."""

from dataclasses import replace

import pytest
import torch

from coen.embeddings.bank import EmbeddingBank
from coen.heads import ridge
from coen.heads.pool import Pool
from coen.learning.state import UNPROMPTED, ModelState
from coen.store.examples import Example

WIDTH = 16


def points(label, count, seed=0):
    """Each label lies at both ends of an axis of its own, but `c` at one."""
    generator = torch.Generator().manual_seed(seed + ord(label))
    x = 0.15 * torch.randn(count, WIDTH, generator=generator)
    x[:, "abc".index(label)] += 1 if label == "c" else torch.arange(count) % 2 * 2 - 1
    return x


def held(label, x, task="t"):
    examples = [Example(f"{n}", f"{n} {label} {task}", label, task) for n in range(len(x))]
    return EmbeddingBank.of(examples, torch.full((len(x),), UNPROMPTED), x, x)


def answers(files, x):
    pool = Pool.from_files(files)
    return pool.mix(pool.route(x), torch.full((len(x), 1), UNPROMPTED), x[:, None])


@pytest.fixture(autouse=True, scope="module")
def few_landmarks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ridge, "LANDMARKS", 300)
        yield


@pytest.fixture(scope="module")
def files(few_landmarks):
    empty = ModelState.empty(WIDTH)
    parts = [held(x, points(x, count)) for x, count in (("a", 2000), ("b", 100), ("c", 5))]
    return empty.adding(EmbeddingBank.join(parts), {}).refit(empty).files


def test_it_separates_what_lda_cannot_and_leaves_a_small_label_its_share(files):
    linear = {name: data for name, data in files.items() if not name.startswith("experts/")}
    x = torch.cat([points(label, 50, seed=9) for label in "ab"])
    truth, probabilities = torch.arange(2).repeat_interleave(50), answers(files, x)
    assert (probabilities.argmax(1) == truth).float().mean() > 0.95
    assert (answers(linear, x).argmax(1) == truth).float().mean() < 0.8
    torch.testing.assert_close(probabilities[:, 2], answers(linear, x)[:, 2])
    torch.testing.assert_close(answers(files, x[:1]), probabilities[:1], atol=1e-5, rtol=0)


def test_near_copies_and_an_empty_fold_do_not_break_the_fit():
    x, targets = torch.eye(WIDTH)[:2].repeat(1500, 1), torch.arange(3000) % 2
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    for spread in (0, 1e-4, 1e-2):
        head = ridge.fit_kernel_ridge(x + spread * noise, targets, targets < 0)
        assert head.probabilities(x[:2]).diagonal().min() > 0.9


def test_only_a_change_to_its_images_refits_it(files):
    before, head = ModelState.from_files(files), "experts/0.safetensors"

    def corrected(count):
        added = held("a", points("a", count, seed=1), "fix")
        return before.adding(added, {}).with_overrides(added.examples).refit(before).files

    assert corrected(9)[head] == files[head] != corrected(10)[head]
    dropped = before.without(torch.arange(len(before.bank)) == 7)
    assert dropped.refit(before).files[head] != files[head]

    examples = [x._replace(label=x.label.replace("a", "z")) for x in before.bank.examples]
    renamed = replace(before, bank=replace(before.bank, examples=examples)).refit(before).files
    assert renamed[head] == files[head]
    x = points("a", 4, seed=9)
    torch.testing.assert_close(
        answers(renamed, x)[:, [2, 0, 1]], answers(files, x), atol=1e-4, rtol=0
    )
