"""A stream of tasks from several domains: ToP's decisions, accuracy, calibration and `unknown`."""

import json
from pathlib import Path

import numpy as np
import typer

from benchmarks.harness import Labelled, as_tar, coen_server, read_split
from benchmarks.quality import ask, summary
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client
from coen_serving.cli import display


def print_unknown_rates(client: Client, tests: dict[str, list[Labelled]], version: int) -> None:
    taught = set(client.version(version).labels)
    groups: dict[str, list[tuple[bool, float]]] = {}
    for images in tests.values():
        is_taught = any(x.label in taught for x in images)
        other = "untaught classes of a taught domain" if is_taught else "untaught domains"
        for x in ask(client, images[version % 3 :: 3], version):
            group = groups.setdefault("taught classes" if x.truth in taught else other, [])
            group.append((x.prediction.unknown, x.prediction.familiarity))
    at_five = np.quantile([familiarity for _, familiarity in groups["taught classes"]], 0.05)
    for name, group in groups.items():
        flags, familiarities = np.array(group).T
        print(
            f"Version {version}, {name} ({len(group)}): {flags.mean():.1%} unknown, "
            f"{(familiarities < at_five).mean():.1%} at the threshold that flags 5% of the taught"
        )


def read_stream(data: Path) -> tuple[list[tuple[str, bytes]], dict[str, list[Labelled]]]:
    """Each task's domain and archive, and each domain's test images."""
    listed = json.loads((data / "tasks.json").read_text())
    archives = {task["domain"]: data / f"{task['domain']}.tar.gz" for task in listed}
    tasks = []
    for task in listed:
        images = read_split(archives[task["domain"]], "train")
        tasks.append((task["domain"], as_tar(x for x in images if x.label in task["classes"])))
    return tasks, {domain: read_split(archive, "test") for domain, archive in archives.items()}


def main(data: Path, backbone: str = DEFAULT_BACKBONE) -> None:
    """DATA holds tasks.json, a list of {"domain", "classes"}, and a <domain>.tar.gz for each."""
    tasks, tests = read_stream(data)
    with coen_server("--backbone", backbone) as server, Client(server.url) as client:
        print(client.health())
        for number, (domain, upload) in enumerate(tasks, start=1):
            print(f"\nTask {number}: {domain}")
            display.task(client.learn(upload))
        final = client.version()
        print(f"\nVersion {final.version} of {len(tasks)} is live.")
        answers = {domain: ask(client, images) for domain, images in tests.items()}
        for domain, own in answers.items():
            print(f"{domain}: {summary(own, final)}")
        print(f"All: {summary([x for own in answers.values() for x in own], final)}\n")
        for version in range(1, len(tests)):  # While some domain is still untaught.
            print_unknown_rates(client, tests, version)


if __name__ == "__main__":
    typer.run(main)
