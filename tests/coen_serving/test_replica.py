from types import SimpleNamespace

import pytest
import ray
import torch

from coen.errors import InvalidInputError
from coen_serving.config import Config
from coen_serving.replica import open_workspace
from tests.samples import TINY


def open_with(monkeypatch, store, reserved, usable):
    context = SimpleNamespace(get_accelerator_ids=lambda: {"GPU": reserved})
    monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: usable)
    return open_workspace(Config(store=str(store), backbone=TINY))


def test_a_replica_that_was_given_no_gpu_takes_none(monkeypatch, tmp_path):
    assert open_with(monkeypatch, tmp_path, [], usable=True).backbone.device.type == "cpu"


def test_a_replica_whose_gpu_cannot_be_used_refuses_to_start(monkeypatch, tmp_path):
    with pytest.raises(InvalidInputError, match="no GPU 'cuda' that torch can use"):
        open_with(monkeypatch, tmp_path, ["0"], usable=False)
