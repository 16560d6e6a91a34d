"""Downloads CIFAR-100 (Krizhevsky, 2009) from its author's site, and writes it as PNG files."""

import tempfile
from pathlib import Path

import typer
from torchvision.datasets import CIFAR100


def main(folder: Path) -> None:
    """Makes FOLDER/train/<class>/ and FOLDER/test/<class>/."""
    with tempfile.TemporaryDirectory() as download:
        for split in ("train", "test"):
            data = CIFAR100(download, train=split == "train", download=True)
            for number, (image, target) in enumerate(data):
                (home := folder / split / data.classes[target]).mkdir(parents=True, exist_ok=True)
                image.save(home / f"{number}.png")


if __name__ == "__main__":
    typer.run(main)
