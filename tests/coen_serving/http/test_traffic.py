"""Canaries and shadows on real servers."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.harness import Labelled, as_tar, coen_server
from coen_client import Client, ClientError, operations
from tests.end_to_end.test_hot_swap import images_by_replica
from tests.samples import QUICK, data_of, digits

ZEROS, SEVENS = (data_of(digits(label, 4, start=50)) for label in "07")


@pytest.fixture
def held(taught):
    """Version 1 is live, and version 2 also knows 7."""
    taught.learn(as_tar(digits("7", 5)), activate=False)
    return taught


def answered(traffic):
    return {x.version: (x.requests, x.images) for x in traffic.answered}


def test_a_shadow_changes_no_answer_and_shows_where_it_differs(held, monkeypatch):
    monkeypatch.setattr(operations, "IMAGES_PER_REQUEST", 3)
    before = held.classify(ZEROS + SEVENS)
    held.set_traffic(2, shadow=True)
    assert held.classify([*ZEROS, *SEVENS, b"no image"]).results[:-1] == before.results
    held.classify(ZEROS, version=1)
    traffic = held.traffic()
    assert (answered(traffic), traffic.compared, traffic.agreement) == ({1: (3, 8)}, 8, 0.5)
    assert sum(x.images for x in traffic.disagreements if x.tried == "7") == 4
    assert held.end_traffic().compared == 8
    assert (held.traffic().version, held.traffic().answered) == (None, [])


def test_a_renamed_label_still_agrees(held):
    held.edit(rename={"0": "zero"})
    held.set_traffic(2, shadow=True)
    held.classify(ZEROS)
    assert held.traffic().agreement == 1


def test_a_canary_answers_as_its_version_and_ends_when_it_goes_live(held):
    held.set_traffic(2, share=1)
    assert held.classify(SEVENS) == held.classify(SEVENS, version=2)
    assert held.classify(SEVENS, version=1).version == 1
    assert (answered(traffic := held.traffic()), traffic.agreement) == ({2: (1, 4)}, 0)
    with pytest.raises(ClientError, match="no label '7'"):
        held.classify(SEVENS, labels=["7"])
    held.rollback(2)
    held.rollback(1)
    assert (held.classify(SEVENS).version, held.traffic().version) == (1, None)


def test_a_canary_outlasts_a_task_and_a_prune_but_not_a_purge(held):
    held.set_traffic(2, share=1)
    held.edit(drop_images=["0/0"])
    assert (held.prune(keep=0), held.classify(ZEROS).version) == ([1], 2)
    with pytest.raises(ClientError, match="gets traffic"):
        held.prune([2])
    assert (held.purge(), held.classify(ZEROS).version, held.traffic().version) == ([2], 3, None)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"version": 1, "share": 0.1}, 409),
        ({"version": 9, "share": 0.1}, 404),
        ({"version": 2}, 400),
        ({"version": 2, "share": 10}, 400),
        ({"version": 2, "share": 0.1, "shadow": True}, 400),
    ],
)
def test_a_split_that_makes_no_sense_is_refused(held, http, change, status):
    assert http.put(f"/v1/models/{held.model}/traffic", json=change).status_code == status
    assert held.traffic().version is None


@pytest.mark.slow
def test_the_share_is_as_set_across_two_replicas_and_a_restart(tmp_path):
    seen, options = Counter(), (*QUICK, "--replicas", 2)
    for run in range(2):
        with coen_server(*options, store=tmp_path) as server, Client(server.url) as client:
            if run == 0:
                client.learn(as_tar(digits("01", 5)))
                client.learn(as_tar(Labelled("7", x) for x in SEVENS), activate=False)
                client.set_traffic(2, share=0.1)
            with ThreadPoolExecutor(8) as pool:
                versions = Counter(x.version for x in pool.map(client.classify, ZEROS * 100))
            seen += versions
            assert versions[2] == pytest.approx(40, abs=4)
            if run == 1:  # The first run's last counts were saved by its stop alone.
                assert answered(client.traffic()) == {x: (n, n) for x, n in seen.items()}
                assert len(images_by_replica(server)) == 2
