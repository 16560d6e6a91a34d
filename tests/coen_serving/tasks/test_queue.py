"""The order, cancelling and overtaking of tasks on a real server."""

import time

import pytest

from benchmarks.harness import Labelled, as_tar
from coen_client import Client, ClientError
from tests.samples import digits


def start_long_task(client, images=100):
    task = client.submit(as_tar(digits("23456789", images)))
    for _ in range(1200):
        if client.task(task.id).state != "queued":
            return task
        time.sleep(0.05)
    raise TimeoutError


@pytest.mark.slow
def test_tasks_keep_their_order_and_a_long_one_yields_to_another_model(taught, server):
    long = start_long_task(taught)
    behind = taught.submit(as_tar(digits("0", 1, start=20)))
    with Client(server.url, taught.model + "-b") as other:
        assert other.learn(as_tar(digits("0", 1))).version == 1
    assert [taught.task(task.id).state for task in (long, behind)] == ["running", "queued"]

    shares = []
    assert taught.wait(long.id, on_progress=lambda task: shares.append(task.progress)).version == 2
    assert shares == sorted(shares)
    assert len(set(shares)) > 2
    assert taught.wait(behind.id).version == 3
    with pytest.raises(ClientError, match=r"^The task has already succeeded") as refusal:
        taught.cancel(long.id)
    assert refusal.value.status == 409


def test_a_cancelled_task_leaves_no_version_and_no_images(taught, served_store):
    running, queued = start_long_task(taught), taught.submit(as_tar(digits("2", 1)))
    for task in (queued, running, running):
        assert taught.cancel(task.id).state == "cancelled"
    assert taught.learn(as_tar(digits("3", 1))).version == 2
    assert taught.task(running.id).state == "cancelled"
    assert taught.versions().versions[-1].labels == ["0", "1", "3"]
    assert not list((served_store / "models" / taught.model / "uploads").iterdir())


@pytest.mark.slow
def test_a_rollback_does_not_wait_for_learning_and_wins_over_it(taught):
    taught.learn(as_tar(digits("2", 1)))
    task = start_long_task(taught, images=15)  # Enough to train a prompt.
    while taught.task(task.id).stage is None:
        time.sleep(0.05)
    assert taught.rollback() == 1
    assert taught.task(task.id).state == "running"
    ended = taught.wait(task.id)
    assert (ended.state, ended.version, ended.activated) == ("succeeded", 3, False)
    assert taught.versions().active == 1


def test_a_failed_task_says_why_and_the_next_one_runs(taught):
    broken = [*digits("2", 1), Labelled("3", b"x"), Labelled("3", b"y")]
    with pytest.raises(ClientError, match="only 1 of 3 files"):
        taught.learn(as_tar(broken))
    assert taught.learn(as_tar(digits("2", 1))).version == 2


def test_a_published_recipe_is_served_with_versions_and_refuses_edits(client):
    client.learn(as_tar(digits("01", 1)), recipe="dualprompt")
    probe = digits("0", 1, start=5)[0].data
    before = client.classify(probe).results
    client.learn(as_tar(digits("23", 1)))
    assert client.version().recipe == "dualprompt"
    assert len(client.classify(probe).results[0].top) == 4
    with pytest.raises(ClientError, match="keeps no embeddings"):
        client.correct(probe, "1")
    client.rollback()
    assert client.classify(probe).results == before
