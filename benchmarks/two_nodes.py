"""A real Ray cluster of two nodes on this machine."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness import wait_until
from coen_serving.launch.local_ray import TUNING

ADDRESS = "127.0.0.1:6379"


@dataclass(frozen=True)
class Node:
    process: psutil.Process

    def replicas(self) -> list[str]:
        """The deployment of each."""
        found = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.Error):
                title = "".join(child.cmdline()[:1])
                found += [name for name in ("Classifier", "Learner") if f":coen:{name}" in title]
        return found

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def tool(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


@contextmanager
def two_nodes(cpus: int) -> Iterator[tuple[Node, Node]]:
    """The head and the worker. It sets this process's environment for talking to them."""
    # `ray start` reports to its makers even when told not to, and listens on every interface.
    if [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] != ["lo"]:
        raise RuntimeError("Run this in a network namespace that has only loopback.")
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home, ExitStack() as stack:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        os.environ.update(
            {name: value for name, value in TUNING.items() if name != "PYTHONWARNINGS"},
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        )

        def start(*options: str) -> Node:
            log = Path(home, f"{secrets.token_hex(4)}.log")
            common = ["--block", f"--num-cpus={cpus}", f"--object-store-memory={2**28}"]
            with log.open("wb") as output:
                command = [tool("ray"), "start", *common, *options]
                environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
                started = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
            node = Node(psutil.Process(started.pid))
            stack.callback(node.kill)
            wait_until(lambda: "runtime started" in log.read_text() or started.poll() is not None)
            if started.poll() is not None:
                raise RuntimeError(log.read_text())
            return node

        head = start("--head", "--node-ip-address=127.0.0.1")
        own_ports = ["--dashboard-agent-listen-port=0", "--min-worker-port=20000"]
        yield head, start(f"--address={ADDRESS}", *own_ports, "--max-worker-port=29999")
