import torch

from coen.embeddings.holdout import group_near_duplicates, held_out
from coen.store.examples import Example


def test_near_duplicates_share_a_group():
    distinct = torch.eye(8)[:4]
    queries = torch.cat([distinct, distinct[[2, 0]] + 0.01])
    examples = [Example("", str(row), "a", "t") for row in range(6)]
    assert group_near_duplicates(examples, queries).tolist() == [0, 1, 2, 3, 2, 0]


def test_a_group_is_held_out_whole_and_every_label_keeps_an_image():
    examples = [Example("", "", label, "t") for label in "aaaaabb"]
    groups = torch.tensor([0, 1, 1, 2, 6, 1, 1])
    assert held_out(examples, groups, fold=1).nonzero()[:, 0].tolist() == [1, 2, 4]
