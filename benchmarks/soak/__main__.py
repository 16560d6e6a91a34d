"""Runs a soak. It needs SeaweedFS's `weed`, and no data."""

import os
import random
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from typing import get_args

import psutil
import torch
import typer

from benchmarks.fault_proxy import Fault, FaultProxy, fault_proxy
from benchmarks.harness import Server, free_port, launch
from benchmarks.s3_server import BUCKET, s3_server
from benchmarks.soak.users import MODELS, Users
from benchmarks.soak.verdict import broken_promises
from coen import Backbone
from coen.store import open_storage
from coen_client import ClientError
from coen_serving.http.keys import add_key

BACKBONE = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
STORE = f"s3://{BUCKET}/soak"
KILLS = (":Classifier", ":Learner", "ProxyActor", "")
"""Parts of process titles. The last is the whole server."""
KILLING_SHARE = 0.4
"""Nothing is killed after this share of the time, so that a leak would show."""
MAX_GROWTH = 1.1
RECOVERY_SECONDS = 180


class Troubles:
    """The server, and what is done to it."""

    def __init__(self, users: Users, proxy: FaultProxy, stack: ExitStack, seed: int) -> None:
        self._users, self._proxy, self._stack = users, proxy, stack
        self._chance = random.Random(seed)
        self.server = self._start()

    def run(self, seconds: float) -> None:
        started, faults, kills = time.monotonic(), self._deck(get_args(Fault)), self._deck(KILLS)
        while (elapsed := time.monotonic() - started) < seconds:
            if elapsed < KILLING_SHARE * seconds:
                self._kill(next(kills))
            self._proxy.fault = fault = next(faults)
            print(f"{elapsed:.0f} s: {fault}, {self.memory():.0f} MiB", file=sys.stderr)
            self._users.counts[f"times the store would {fault}"] += 1
            # The longer ones outlast the leases, and the trust in the keys.
            time.sleep(self._chance.choice([2, 6, 12, 25]))
            self._proxy.fault = None
            time.sleep(self._chance.uniform(10, 25))

    def memory(self) -> float:
        total = 0
        for process in self.server.processes():
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total / 2**20

    def _deck[Card](self, cards: tuple[Card, ...]) -> Iterator[Card]:
        return (card for _ in count() for card in self._chance.sample(cards, len(cards)))

    def _kill(self, title: str) -> None:
        found = self.server.processes(title)
        self._users.counts[f"kills of {title.strip(':') or 'the whole server'}"] += bool(found)
        for process in found[:1] if title else [psutil.Process(self.server.process.pid), *found]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if not title:
            psutil.wait_procs(found, 5)
            self.server = self._start()

    def _start(self) -> Server:
        options = ("serve", "--store", STORE, "--backbone", BACKBONE, "--replicas", 2)
        through_proxy = ("env", f"AWS_ENDPOINT_URL={self._proxy.url}")
        port = int(self._users.url.rpartition(":")[2])
        return self._stack.enter_context(
            launch("coen_serving", *options, under=through_proxy, port=port)
        )


def is_settled(users: Users) -> bool:
    with suppress(ClientError), users.client(MODELS[0]) as client:
        return client.health().status == "ok" and not users.storage.files("queue")
    return False


def main(minutes: float = 20, seed: int = 0) -> None:
    """The seed fixes each user's choices and the order of the faults, but not their timing."""
    torch.set_num_threads(1)
    done, memory = threading.Event(), list[float]()

    def repeat(action: Callable[[random.Random], object], pause: float, number: int) -> None:
        chance = random.Random(f"{seed} {number}")
        while not done.wait(pause):
            action(chance)

    with (
        s3_server(),
        fault_proxy(os.environ["AWS_ENDPOINT_URL"], seed) as proxy,
        ExitStack() as stack,
    ):
        key = add_key(storage := open_storage(STORE), "soak", "change")
        users = Users(f"http://127.0.0.1:{free_port()}", key, storage, Backbone(BACKBONE))
        troubles = Troubles(users, proxy, stack, seed)
        for name in MODELS:
            with users.client(name) as client:
                client.wait(users.submit(client, users.images[:20]).id)
        work: list[tuple[Callable[[random.Random], object], float]] = [
            *[(users.classify, 0.3)] * 2,
            (users.change, 1),
            (users.rotate_key, 2),
            (users.try_revoked_key, 0.5),
            (lambda _: memory.append(troubles.memory()), 2),
        ]
        with ThreadPoolExecutor(len(work)) as pool:
            running = [pool.submit(repeat, *own, number) for number, own in enumerate(work)]
            try:
                troubles.run(60 * minutes)
            finally:
                done.set()
        for finished in running:
            finished.result()
        deadline = time.monotonic() + RECOVERY_SECONDS
        while not (has_recovered := is_settled(users)) and time.monotonic() < deadline:
            time.sleep(1)
        broken = broken_promises(users) + ["The server did not recover."] * (not has_recovered)
        tracebacks = troubles.server.log.read_text().count("Traceback")

    tenths = [
        statistics.median(memory[n * len(memory) // 10 : (n + 1) * len(memory) // 10])
        for n in range(10)
    ]
    # A shorter soak ends before its replicas have warmed up again.
    if minutes >= 10 and tenths[-1] > MAX_GROWTH * tenths[5]:
        broken.append("Memory grew.")
    for what, number in sorted(users.counts.items()):
        print(f"{number:>6,} {what}")
    fresh = [x.seconds_revoked for x in users.key_uses if not x.was_stale_answer]
    print(f"{len(users.revoked)} revoked keys worked for at most {max(fresh, default=0):.1f} s.")
    print(f"Memory in each tenth, MiB: {', '.join(f'{x:.0f}' for x in tenths)}")
    print(f"Tracebacks in the last server's log: {tracebacks}")
    print("\n".join(broken[:20]) or "No promise was broken.")
    raise typer.Exit(bool(broken))


if __name__ == "__main__":
    typer.run(main)
