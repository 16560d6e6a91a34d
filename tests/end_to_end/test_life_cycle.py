"""Starting, stopping and killing whole servers."""

import ipaddress
import os
import re
import signal
import subprocess
import time

import psutil
import pytest

from benchmarks.harness import as_tar, coen_server
from coen_client import Client, ClientError
from tests.samples import TINY, digits


def family(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def survivors(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_demo_teaches_its_suggestions_work_and_ctrl_c_leaves_nothing(monkeypatch):
    monkeypatch.setenv("COEN_API_KEY", "s3cret")
    with coen_server("--demo", "--backbone", TINY) as server:
        log = server.log.read_text()
        assert int(re.search(r"Version 2 got (\d+) of 80", log)[1]) >= 64
        suggestions = re.findall(r"^  (\S.*)$", log, re.MULTILINE)
        assert len(suggestions) == 6
        outputs = [subprocess.check_output(line, shell=True, text=True) for line in suggestions]
        assert '"version":3' in outputs[2]
        assert outputs[-1] == "Version 2 is live.\n"

        with Client(server.url, "demo", key="wrong") as stranger:
            assert stranger.health().status == "ok"
            with pytest.raises(ClientError, match="key is missing or wrong"):
                stranger.rollback()

        processes = family(server)
        peers = {c.raddr.ip for p in survivors(processes) for c in p.net_connections() if c.raddr}
        assert peers
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in peers)

        os.killpg(server.process.pid, signal.SIGINT)  # A terminal signals the whole group.
        assert server.process.wait(60) == 0
        assert survivors(processes) == []
        assert "s3cret" not in server.log.read_text()
        assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize("stage", ["gcs_server", "ServeReplica"])
def test_sigterm_during_start_up_leaves_nothing(stage):
    with coen_server("--backbone", TINY, wait=False) as server:
        seen = set()

        def reached():
            seen.update(family(server))
            return any(stage[:10] in p.name() for p in survivors(seen))

        wait_until(reached)
        server.process.terminate()
        wait_until(lambda: seen.update(family(server)) or server.process.poll() is not None)
        assert survivors(seen) == []


def test_a_task_survives_a_killed_learner_and_a_stopped_server(tmp_path):
    with coen_server("--backbone", TINY, store=tmp_path) as server, Client(server.url) as client:
        first = client.submit(as_tar(digits("012", 100)))
        wait_until(lambda: client.task(first.id).state == "running")
        next(p for p in survivors(family(server)) if "Learner" in p.cmdline()[0]).kill()
        assert client.wait(first.id).version == 1

        second = client.submit(as_tar(digits("3456789", 150)))
        wait_until(lambda: client.task(second.id).state == "running")
        processes = family(server)
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert survivors(processes) == []

    with coen_server("--backbone", TINY, store=tmp_path) as server, Client(server.url) as client:
        assert client.wait(second.id).version == 2
        assert [len(version.labels) for version in client.versions().versions] == [3, 10]
