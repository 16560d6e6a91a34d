"""A picture of a benchmark's result."""

import io
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from coen.benchmark.results import Result


def plot(result: Result) -> bytes:
    """A PNG: accuracy after each task, and the first seed's task-by-task matrix."""
    figure = Figure((11, 4.4), layout="constrained")
    curve, grid = figure.subplots(1, 2)
    figure.suptitle(f"{result.setup.plan.recipe} on {result.setup.backbone.name}")
    for run in result.runs:
        means = [100 * fmean(row) for row in run.matrix]
        curve.plot(range(1, len(means) + 1), means, marker="o", label=f"Seed {run.seed}")
    curve.set(xlabel="After task", ylabel="Accuracy on the tasks so far (%)")
    curve.grid(alpha=0.3)
    curve.legend()

    first = result.runs[0]
    count = len(first.matrix)
    cells = 100 * np.array([row + [np.nan] * (count - len(row)) for row in first.matrix])
    image = grid.imshow(cells, extent=(0.5, count + 0.5, count + 0.5, 0.5))
    grid.set(xlabel="Tested task", ylabel="After task", title=f"Seed {first.seed}")
    figure.colorbar(image, label="Accuracy (%)")
    for axis in (curve.xaxis, grid.xaxis, grid.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.savefig(png := io.BytesIO(), format="png", dpi=120)
    return png.getvalue()
