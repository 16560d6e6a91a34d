"""Starting, stopping and killing whole servers."""

import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from huggingface_hub import constants

from benchmarks.harness import as_tar, coen_server, http_client, launch, wait_until
from benchmarks.s3_server import BUCKET
from coen.store import open_storage
from coen_client import Client, ClientError
from coen_serving.tasks.queue import TaskQueue
from tests.samples import QUICK, TINY, digits, require, write_folder

pytestmark = pytest.mark.slow

ZERO = digits("0", 1, start=150)[0].data


def survivors(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_the_demo_teaches_its_suggestions_work_and_ctrl_c_leaves_nothing():
    with coen_server("--demo", "--backbone", TINY) as server:
        log = server.log.read_text()
        assert int(re.search(r"Version 2 got (\d+) of 80", log)[1]) >= 64
        suggestions = re.findall(r"^  (\S.*)$", log, re.MULTILINE)
        assert len(suggestions) == 6
        outputs = [subprocess.check_output(line, shell=True, text=True) for line in suggestions]
        assert '"version":3' in outputs[2]
        assert outputs[-1] == "Version 2 is live.\n"

        processes = server.processes()
        os.killpg(server.process.pid, signal.SIGINT)  # A terminal signals the whole group.
        assert server.process.wait(60) == 0
        assert survivors(processes) == []
        assert server.log.read_text() == log  # Quiet by default.


@pytest.mark.parametrize("stage", ["gcs_server", "ServeReplica"])
def test_sigterm_during_start_up_leaves_nothing(stage):
    with coen_server(*QUICK, wait=False) as server:
        wait_until(lambda: server.processes(stage))
        seen = set(server.processes())
        server.process.terminate()
        wait_until(lambda: seen.update(server.processes()) or server.process.poll() is not None)
        assert survivors(seen) == []


def test_a_default_run_contacts_nothing_beyond_loopback(tmp_path, backbone):
    calls = "trace=connect,sendto,sendmsg,sendmmsg"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        calls,
        "-s",
        "0",
        "-o",
        str(tmp_path / "calls"),
    ]
    require(*strace, "true")
    with coen_server(*QUICK, under=strace) as server, Client(server.url) as client:
        client.learn(as_tar(digits("01", 3)))
        client.classify(ZERO)
        with http_client(server) as http:
            assert all(http.get(path).is_success for path in ("/", "/docs", "/metrics"))
        psutil.Process(server.process.pid).children()[0].terminate()
        server.process.wait(60)
    trace = (tmp_path / "calls").read_text()
    peers = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', trace))
    assert peers
    assert all(ipaddress.ip_address(peer).is_loopback for peer in peers), peers
    assert "htons(53)" not in trace  # A local resolver would pass a name on.


def test_tasks_survive_killed_replicas_a_killed_server_and_a_stopped_one(tmp_path):
    def started(client, images):
        task = client.submit(as_tar(images))
        wait_until(lambda: client.task(task.id).stage)
        return task.id

    with coen_server(*QUICK, store=tmp_path) as server:
        client = Client(server.url, retries=10)
        first = started(client, digits("012", 60))
        for replica in server.processes("ServeReplica"):
            replica.kill()
        assert client.wait(first).version == 1

        second = started(client, digits("345", 60))
        for process in [server.process, *server.processes()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    with coen_server(*QUICK, store=tmp_path) as server:
        client = Client(server.url)
        assert client.wait(second).version == 2
        third = started(client, digits("6789", 60))
        processes = server.processes()
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert survivors(processes) == []

    with coen_server(*QUICK, store=tmp_path) as server, Client(server.url) as client:
        assert client.wait(third).version == 3
        assert [len(version.labels) for version in client.versions().versions] == [3, 6, 10]
    assert not list(tmp_path.glob("models/*/uploads/*"))


def test_a_restart_gets_its_port_at_once_and_systemd_s_stop_is_clean(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (folder / "timm.py").write_text(
        "raise SystemExit('imported from where the server was started')"
    )
    # At full size, so that the last task is still running when the server has stopped.
    options = ("serve", "--backbone", TINY, "--store", tmp_path / "store")
    in_folder = ("env", f"--chdir={folder}", "PYTHONSAFEPATH=1")  # As the `coen` script runs.
    with launch("coen_serving", *options, under=in_folder) as server, Client(server.url) as client:
        client.learn(as_tar(digits("01", 3)))
        port = int(server.url.rpartition(":")[2])
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("127.0.0.1", port), reuse_port=True)
        processes = server.processes()
        server.process.kill()  # With a connection open, which then lingers on the port.
        wait_until(lambda: not survivors(processes))

    with launch("coen_serving", *options, port=port) as server, http_client(server) as http:
        task = (client := Client(server.url)).submit(as_tar(digits("2345", 60)))
        wait_until(lambda: client.task(task.id).stage)
        processes, started, statuses = server.processes(), time.monotonic(), set()
        for process in [server.process, *processes]:
            process.terminate()
        while server.process.poll() is None:
            with suppress(httpx.TransportError):
                statuses.add(http.post("/v1/models/default/classify", content=ZERO).status_code)
            time.sleep(0.02)
        assert (server.process.returncode, time.monotonic() - started < 30) == (0, True)
        assert (survivors(processes), statuses - {200}) == ([], {503})
    put_back = TaskQueue(open_storage(tmp_path / "store")).get("default", task.id)
    assert (put_back.state, put_back.starts) == ("queued", 0)


def test_credentials_in_the_user_s_home_reach_every_process(s3, tmp_path):
    """A credential process finds its token through HOME, as SSO does."""
    token = {"Version": 1, "AccessKeyId": "test", "SecretAccessKey": "test-secret"}
    config = '[default]\ncredential_process = sh -c "cat $HOME/token.json"\n'
    write_folder(
        tmp_path, {"token.json": json.dumps(token).encode(), ".aws/config": config.encode()}
    )
    unset = ("-u", "AWS_ACCESS_KEY_ID", "-u", "AWS_SECRET_ACCESS_KEY")
    as_user = ("env", *unset, f"HOME={tmp_path}", f"HF_HOME={constants.HF_HOME}")
    with (
        coen_server(*QUICK, store=f"s3://{BUCKET}/home", under=as_user) as server,
        Client(server.url) as client,
    ):
        assert client.learn(as_tar(digits("01", 2))).version == 1


def test_a_full_disk_fails_the_task_and_nothing_else(tmp_path):
    mount = f'mount -t tmpfs -o size=16m none {tmp_path} && exec "$@"'
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"]
    require(*small_disk, "true")
    with (
        coen_server(*QUICK, store=tmp_path, under=small_disk) as server,
        Client(server.url) as client,
    ):
        store = Path(f"/proc/{server.process.pid}/root{tmp_path}")
        client.learn(as_tar(digits("01", 3)))
        client.learn(as_tar(digits("2", 3)))

        def fill():
            with suppress(OSError), (store / "filler").open("ab", buffering=0) as filler:
                while True:
                    filler.write(bytes(4096))
            assert shutil.disk_usage(store).free < 2**16

        task = client.submit(as_tar(digits("345", 30)))
        fill()
        assert "disk is full" in client.wait(task.id).error
        assert not list(store.glob("models/*/uploads/*"))

        fill()
        with pytest.raises(ClientError, match="disk is full") as refusal:
            client.submit(as_tar(digits("3", 3)))
        assert refusal.value.status == 507
        for version in (1, 2, 1):
            fill()
            assert client.rollback(version) == client.classify(ZERO).version == version

        (store / "filler").unlink()
        assert client.learn(as_tar(digits("3", 3))).version == 3
