"""Accuracy after a stream of tasks from several domains, with ToP's decision on each."""

import json
from pathlib import Path

import typer

from benchmarks.harness import as_tar, coen_server, read_split
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client
from coen_serving.cli import display
from coen_serving.evaluation import evaluate


def main(data: Path, backbone: str = DEFAULT_BACKBONE) -> None:
    """DATA holds tasks.json, a list of {"domain", "classes"}, and a <domain>.tar.gz for each."""
    tasks = json.loads((data / "tasks.json").read_text())
    archives = {task["domain"]: data / f"{task['domain']}.tar.gz" for task in tasks}
    with coen_server("--backbone", backbone) as server, Client(server.url) as client:
        print(client.health())
        for number, task in enumerate(tasks, start=1):
            images = read_split(archives[task["domain"]], "train")
            print(f"\nTask {number}: {task['domain']}")
            display.task(client.learn(as_tar(x for x in images if x.label in task["classes"])))
        results = {domain: evaluate(client, archive) for domain, archive in archives.items()}
    print()
    for domain, result in results.items():
        print(f"{domain}: {result.accuracy:.1%} of {result.images}")
    total = sum(result.images for result in results.values())
    print(f"All: {sum(result.correct for result in results.values()) / total:.2%} of {total}")


if __name__ == "__main__":
    typer.run(main)
