from benchmarks.harness import as_tar, coen_server
from benchmarks.hot_swap import Reply, Swap, Trace, revisit, swap_under_load
from coen_client import Client, wire
from tests.samples import TINY, data_of, digits, patches


def test_the_trace_catches_a_stale_version():
    def reply(sent, version):
        return Reply(sent, sent + 0.5, 0, wire.Classification(version=version, results=[]))

    swaps = [Swap(asked=0, reported=1, version=1), Swap(asked=5, reported=6, version=2)]
    replies = [reply(2, 1), reply(5.2, 1), reply(5.2, 2), reply(6.1, 1), reply(3, 2)]
    assert Trace(replies, swaps).stale() == replies[3:]


def test_two_replicas_under_load_through_learning_rollbacks_and_a_restart(tmp_path):
    scenes = ["sky", "pagoda", "petals"]
    tasks = [as_tar(x) for x in (digits("01", 20), patches(scenes, 14), digits("2", 5))]
    probes = data_of(digits("02", 1, start=50) + patches(scenes[:2], 1, start=30))
    options = ("--backbone", TINY, "--replicas", 2)
    with coen_server(*options, store=tmp_path) as server, Client(server.url) as client:
        trace = swap_under_load(client, tasks, probes, rollbacks=20, clients=3)
    with coen_server(*options, store=tmp_path) as server, Client(server.url) as client:
        revisit(client, trace, probes)

    assert {reply.answer.version for reply in trace.replies} == {1, 2, 3}
    assert trace.failures == []
    assert trace.stale() == []
    assert trace.changed() == []
