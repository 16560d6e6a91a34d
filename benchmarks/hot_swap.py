"""Learning and rollbacks under constant requests: does any fail, come stale, or change?"""

import itertools
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import typer

from benchmarks.harness import as_tar, coen_server, read_split
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client, ClientError, wire

MAX_SECONDS = 1800


class Reply(NamedTuple):
    sent: float
    received: float
    probe: int
    answer: wire.Classification


class Swap(NamedTuple):
    asked: float
    reported: float
    version: int


@dataclass
class Trace:
    replies: list[Reply] = field(default_factory=list)
    swaps: list[Swap] = field(default_factory=list)
    failures: list[ClientError] = field(default_factory=list)

    def stale(self) -> list[Reply]:
        """Replies from neither the last swap reported before them nor one under way meanwhile."""

        def allowed(reply: Reply) -> set[int]:
            settled = [swap for swap in self.swaps if swap.reported <= reply.sent][-1]
            racing = [s for s in self.swaps if s.reported > reply.sent and s.asked < reply.received]
            return {swap.version for swap in (settled, *racing)}

        return [r for r in self.replies if r.answer.stale or r.answer.version not in allowed(r)]

    def changed(self) -> list[Reply]:
        """Replies that differ, in any digit, from that version's first answer to that image."""
        first: dict[tuple[int, int], wire.Classification] = {}
        return [
            reply
            for reply in self.replies
            if first.setdefault((reply.answer.version, reply.probe), reply.answer) != reply.answer
        ]

    def ask(self, client: Client, probes: list[bytes], probe: int) -> None:
        sent = time.monotonic()
        try:
            answer = client.classify(probes[probe], top_k=1000)
            self.replies.append(Reply(sent, time.monotonic(), probe, answer))
        except ClientError as error:
            self.failures.append(error)

    def swap(self, action: Callable[[], int | None]) -> None:
        asked = time.monotonic()
        version = action()
        assert version is not None
        self.swaps.append(Swap(asked, time.monotonic(), version))

    def conclude(self) -> None:
        stale, changed = self.stale(), self.changed()
        print(
            f"{len(self.replies)} answers over {len(self.swaps)} swaps: {len(self.failures)} "
            f"failed, {len(stale)} stale, {len(changed)} changed"
        )
        if self.failures or stale or changed:
            print(self.failures[:3], stale[:3], changed[:3])
            raise typer.Exit(1)


@contextmanager
def under_load(
    client: Client, trace: Trace, probes: list[bytes], clients: int, pause: float = 0
) -> Iterator[None]:
    done, deadline = threading.Event(), time.monotonic() + MAX_SECONDS

    def load(offset: int) -> None:
        for turn in itertools.count(offset):
            if done.wait(pause) or time.monotonic() > deadline:
                return
            trace.ask(client, probes, turn % len(probes))

    with ThreadPoolExecutor(clients) as pool:
        loads = [pool.submit(load, offset) for offset in range(clients)]
        try:
            yield
        finally:
            done.set()
    for finished in loads:
        finished.result()


def swap_under_load(
    client: Client, tasks: list[bytes], probes: list[bytes], rollbacks: int, clients: int
) -> Trace:
    """Teaches a new model `tasks`, all but the first under load, then rolls between them."""
    trace = Trace()

    def swap_and_probe(action: Callable[[], int | None]) -> None:
        trace.swap(action)
        for probe in range(len(probes)):
            trace.ask(client, probes, probe)

    swap_and_probe(lambda: client.learn(tasks[0]).version)
    with under_load(client, trace, probes, clients):
        for task in tasks[1:]:
            swap_and_probe(partial(lambda task: client.learn(task).version, task))
        for turn in range(rollbacks):
            swap_and_probe(partial(client.rollback, turn % len(tasks) + 1))
    return trace


def revisit(client: Client, trace: Trace, probes: list[bytes]) -> None:
    """Asks the active version, and then every other one, again. For after a restart."""
    for version in [None, *sorted({swap.version for swap in trace.swaps})]:
        if version:
            trace.swap(partial(client.rollback, version))
        for probe in range(len(probes)):
            trace.ask(client, probes, probe)


def main(
    data: Path, rollbacks: int = 20, clients: int = 4, backbone: str = DEFAULT_BACKBONE
) -> None:
    """Sends DATA's train/ split as three tasks to 2 replicas, and probes with test/ images."""
    images = read_split(data, "train")
    labels = sorted({image.label for image in images})
    tasks = [as_tar(x for x in images if x.label in labels[part::3]) for part in range(3)]
    tests = read_split(data, "test")
    probes = [image.data for image in tests[:: max(1, len(tests) // 8)]]
    options = ("--backbone", backbone, "--replicas", 2)
    with tempfile.TemporaryDirectory() as store:
        with (
            coen_server(*options, store=Path(store)) as server,
            Client(server.url, retries=0) as client,
        ):
            trace = swap_under_load(client, tasks, probes, rollbacks, clients)
        seconds = [swap.reported - swap.asked for swap in trace.swaps]
        with (
            coen_server(*options, store=Path(store)) as server,
            Client(server.url, retries=0) as client,
        ):
            revisit(client, trace, probes)
    print(f"Learning, idle and then under load: {', '.join(f'{s:.0f} s' for s in seconds[:3])}")
    print(f"Median rollback under load: {1000 * statistics.median(seconds[3:]):.0f} ms")
    trace.conclude()


if __name__ == "__main__":
    typer.run(main)
