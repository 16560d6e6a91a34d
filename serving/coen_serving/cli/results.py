"""Writing answers to a CSV as they arrive."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from coen.spreadsheet import quoted
from coen_client import wire

type Write = Callable[[Sequence[str], wire.Classification], None]


@contextmanager
def csv_writer(path: Path | None, top_k: int, neighbours: int = 0) -> Iterator[Write | None]:
    """The file is opened only for an answer, so a refusal leaves an earlier one whole."""
    if path is None:
        yield None
        return
    headings = ["file", "label", "confidence", "unknown", "familiarity", "accept", "version"]
    runners_up = [f"{x}_{n}" for n in range(2, top_k + 1) for x in ("runner_up", "confidence")]
    nearest = [f"neighbour_{n}" for n in range(1, neighbours + 1)]
    with ExitStack() as stack:

        @cache
        def opened() -> csv.DictWriter[str]:
            # Without a byte-order mark, Excel takes UTF-8 for its own code page.
            file = stack.enter_context(path.open("w", encoding="utf-8-sig", newline=""))
            writer = csv.DictWriter(file, [*headings, *runners_up, "error", "id", *nearest])
            writer.writeheader()
            return writer

        def write(names: Sequence[str], answer: wire.Classification) -> None:
            for name, result in zip(names, answer.results, strict=True):
                opened().writerow(
                    {"file": quoted(name), "version": answer.version} | _cells(result)
                )

        yield write


def _cells(result: wire.Prediction | wire.Error) -> dict[str, object]:
    if isinstance(result, wire.Error):
        return {"error": quoted(result.error)}
    cells = result.model_dump(exclude={"top", "neighbours"}) | {"label": quoted(result.label)}
    for number, score in enumerate(result.top[1:], start=2):
        cells |= {
            f"runner_up_{number}": quoted(score.label),
            f"confidence_{number}": score.confidence,
        }
    for number, neighbour in enumerate(result.neighbours or (), start=1):
        cells[f"neighbour_{number}"] = quoted(neighbour.name)
    return cells
