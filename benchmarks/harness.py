"""Real servers in subprocesses, and data to send them, for benchmarks and end-to-end tests."""

import io
import os
import random
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from coen.data.dataset import open_dataset
from coen.data.labelling.splits import Split

PATIENCE_SECONDS = 300
_PORTS = iter(random.SystemRandom().sample(range(30_000, 32_768), 2000))


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def wait_for_line(self, text: str) -> str:
        """The whole log, once it holds `text`."""
        with suppress(TimeoutError):
            wait_until(lambda: text in self.log.read_text() or self.process.poll() is not None)
        if text not in (log := self.log.read_text()):
            raise RuntimeError(f"The server never said {text!r}:\n{log}")
        return log

    def processes(self, title: str = "") -> list[psutil.Process]:
        """The living processes that it started, whose title holds `title`."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    found += [process] if title in "".join(process.cmdline()[:1]) else []
        return found


class Labelled(NamedTuple):
    label: str
    data: bytes


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {PATIENCE_SECONDS} s in vain.")
        time.sleep(0.05)


def free_port() -> int:
    """Below the range that the kernel hands out, from which Ray could take it in the meantime."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")


@contextmanager
def launch(
    module: str, *arguments: object, wait: bool = True, under: Sequence[str] = (), port: int = 0
) -> Iterator[Server]:
    """Runs a server module on loopback, by default on a free port, and stops it afterwards."""
    port = port or free_port()
    command = [*under, sys.executable, "-m", module, *map(str, arguments), "--port", str(port)]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            server = Server(f"http://127.0.0.1:{port}", process, Path(log.name))
            if wait:
                server.wait_for_line("Serving at")
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            with suppress(ProcessLookupError):  # LitServe leaves its workers behind.
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def coen_server(
    *options: object, store: Path | None = None, wait: bool = True, under: Sequence[str] = ()
) -> Iterator[Server]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        launch(
            "coen_serving", "serve", "--store", store or scratch, *options, wait=wait, under=under
        ) as server,
    ):
        yield server


def http_client(server: Server) -> httpx.Client:
    return httpx.Client(base_url=server.url, timeout=300, trust_env=False)


def read_split(source: Path, split: Split) -> list[Labelled]:
    with open_dataset(source, split) as dataset:
        return [Labelled(label, file.read()) for file, label in dataset.labelled]


def first_of_each(source: Path, split: Split, most: int | None) -> list[Labelled]:
    by_label = groupby(read_split(source, split), lambda image: image.label)
    return [image for _, images in by_label for image in islice(images, most)]


def as_tar(images: Iterable[Labelled]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for number, (label, data) in enumerate(images):
            member = tarfile.TarInfo(f"{label}/{number}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
