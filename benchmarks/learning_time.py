"""The time to learn a task, from upload to swap, beside the time to classify its images."""

import time
from pathlib import Path

import typer

from benchmarks.harness import as_tar, coen_server, read_split
from coen.defaults import DEFAULT_BACKBONE
from coen_client import Client


def main(data: list[Path], backbone: str = DEFAULT_BACKBONE) -> None:
    """Teaches one model the train/ split of each DATA. A later new domain is the slowest case."""
    with coen_server("--backbone", backbone) as server, Client(server.url) as client:
        print(client.health())
        for source in data:
            images = read_split(source, "train")
            upload = as_tar(images)
            started = time.perf_counter()
            report = client.learn(upload).report
            learnt = time.perf_counter()
            client.classify(image.data for image in images)
            learning, classifying = learnt - started, time.perf_counter() - learnt
            assert report is not None
            print(
                f"{source.name}: {len(images)} images, ToP passed: {report.transfer.passed}. "
                f"Learning {learning:.1f} s, classifying {classifying:.1f} s, "
                f"{learning / classifying:.2f}x"
            )


if __name__ == "__main__":
    typer.run(main)
