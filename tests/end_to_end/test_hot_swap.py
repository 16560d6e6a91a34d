from collections import Counter
from functools import partial

import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import as_tar, coen_server, http_client
from benchmarks.hot_swap import Reply, Swap, Trace, revisit, swap_under_load, under_load
from coen_client import Client, wire
from tests.samples import QUICK, data_of, digits, patches


def resident_bytes(server):
    return sum(process.memory_info().rss for process in server.processes(":Classifier"))


def images_by_replica(server):
    counted = Counter()
    with http_client(server) as http:
        for family in text_string_to_metric_families(http.get("/metrics").text):
            for sample in family.samples if family.name == "coen_images" else ():
                counted[sample.labels["replica"]] += sample.value
    return counted


def test_the_trace_catches_a_stale_version():
    def reply(sent, version):
        return Reply(sent, sent + 0.5, 0, wire.Classification(version=version, results=[]))

    swaps = [Swap(asked=0, reported=1, version=1), Swap(asked=5, reported=6, version=2)]
    replies = [reply(2, 1), reply(5.2, 1), reply(5.2, 2), reply(6.1, 1), reply(3, 2)]
    assert Trace(replies, swaps).stale() == replies[3:]


@pytest.mark.slow
def test_two_replicas_under_load_through_learning_rollbacks_and_a_restart(tmp_path):
    scenes = ["sky", "pagoda", "petals"]
    tasks = [as_tar(x) for x in (digits("01", 20), patches(scenes, 14), digits("2", 5))]
    probes = data_of(digits("02", 1, start=50) + patches(scenes[:2], 1, start=30))
    options = (*QUICK, "--replicas", 2)
    with coen_server(*options, store=tmp_path) as server, Client(server.url, retries=0) as client:
        trace = swap_under_load(client, tasks, probes, rollbacks=20, clients=3)

        before = resident_bytes(server)
        with under_load(client, trace, probes, clients=2):
            for turn in range(500):
                trace.swap(partial(client.rollback, turn % 3 + 1))
        assert resident_bytes(server) < before + 50 * 2**20

        counted = images_by_replica(server)
        assert (len(counted), counted.total()) == (2, len(trace.replies))

    with coen_server(*options, store=tmp_path) as server, Client(server.url) as client:
        revisit(client, trace, probes)

    assert {reply.answer.version for reply in trace.replies} == {1, 2, 3}
    assert trace.failures == []
    assert trace.stale() == []
    assert trace.changed() == []
