"""`coen benchmark`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from coen.defaults import DEFAULT_BACKBONE, DEFAULT_RECIPE, DEFAULT_TASKS
from coen.errors import InvalidInputError
from coen.recipes import RECIPES, check_recipe
from coen.wording import count
from coen_serving.cli import display
from coen_serving.cli.options import AsJson, Device, PrecisionName
from coen_serving.cli.terminal import long_progress, say, show, table

if TYPE_CHECKING:
    from coen.benchmark.results import Result, Run

app = typer.Typer()

ORDER_FILE = "tasks.json"
_FOR_EACH = "Give it once, or once for each backbone."


@app.command()
def benchmark(
    paths: Annotated[
        list[Path],
        Argument(exists=True, help="Folders or archives of labelled images, or a folder of them."),
    ],
    tasks: Annotated[int | None, Option(min=1, help=f"By default up to {DEFAULT_TASKS}.")] = None,
    order: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="A JSON list of classes, or of tasks."),
    ] = None,
    shuffle: Annotated[bool, Option("--shuffle", help="Order the classes by the seed.")] = False,
    images: Annotated[int | None, Option(min=1, help="Train on this many a class.")] = None,
    test_images: Annotated[int | None, Option(min=1, help="Test on this many a class.")] = None,
    seed: Annotated[list[int] | None, Option(min=0, help="Repeat it for several runs.")] = None,
    recipe: Annotated[str, Option(help=f"One of {', '.join(RECIPES)}.")] = DEFAULT_RECIPE,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the recipe.")
    ] = None,
    backbones: Annotated[
        list[str] | None, Option("--backbone", help="A timm ViT. Repeat it to compare several.")
    ] = None,
    weights: Annotated[list[Path] | None, Option(help=f"A safetensors file. {_FOR_EACH}")] = None,
    image_size: Annotated[list[int] | None, Option(help=f"In pixels. {_FOR_EACH}")] = None,
    device: Device = "auto",
    precision: PrecisionName = "auto",
    out: Annotated[Path, Option(file_okay=False, help="For results.")] = Path("coen-benchmark"),
    as_json: AsJson = False,
) -> None:
    """Run the class-incremental protocol, with no server. The same command resumes it."""
    check_recipe(recipe)
    if not all("=" in setting for setting in settings or ()):
        raise InvalidInputError("Give each setting as --set NAME=VALUE.")
    from coen.backbone import Backbone, check_backbone
    from coen.backbone.engine.device import choose_device
    from coen.backbone.weights import fetch_weights
    from coen.benchmark import run
    from coen.benchmark.plan import Plan, read_order

    if not (order or tasks or shuffle or paths[1:]) and (paths[0] / ORDER_FILE).is_file():
        order = paths[0] / ORDER_FILE
    plan = Plan(
        recipe=recipe,
        settings=dict(setting.split("=", 1) for setting in settings or ()),
        tasks=tasks,
        order=read_order(order) if order else None,
        shuffle=shuffle,
        images=images,
        test_images=test_images,
        seeds=list(dict.fromkeys(seed or [0])),
    )
    names = backbones or [DEFAULT_BACKBONE]
    files, sizes = (
        _for_each(names, weights, "--weights"),
        _for_each(names, image_size, "--image-size"),
    )
    setups, results = list(zip(names, files, sizes, strict=True)), []
    for name, file, size in setups:  # A mistake in the last must not show only after hours.
        check_backbone(name, file or fetch_weights(name), size, choose_device(device), precision)
    for name, file, size in setups:
        vit = Backbone(name, weights=file, image_size=size, device=device, precision=precision)
        with long_progress() as on_progress:
            result, folder = run.benchmark(paths, plan, vit, out, on_progress)
        results.append(result)
        say(f"Wrote {folder / run.RESULT} and {folder / run.PLOT}.", error=True)
    if len(results) == 1:
        show(results[0], as_json, _summary)
    else:
        show(results, as_json, _comparison)


def _for_each[Value](
    names: list[str], values: list[Value] | None, option: str
) -> list[Value | None]:
    if values and len(values) not in (1, len(names)):
        raise InvalidInputError(f"{option} is given {len(values)} times. {_FOR_EACH}")
    return [values[place % len(values)] if values else None for place in range(len(names))]


def _comparison(results: list[Result]) -> None:
    rows = []
    for result in results:
        _summary(result)
        say("")
        setup, spread = result.setup, result.deviation
        accuracy = f"{result.final_accuracy:.1%}" + (
            f" ± {100 * spread.final_accuracy:.1f}" if spread else ""
        )
        times = (f"{x:.0f} s" for x in (result.learning_seconds, result.testing_seconds))
        rows.append((accuracy, *times, setup.backbone.size, setup.backbone.name))
    table((">accuracy", ">learning", ">testing", ">px", "backbone"), rows)


def _summary(result: Result) -> None:
    setup = result.setup
    backbone = f"{setup.backbone.name} at {setup.backbone.size} px"
    say(f"{setup.plan.recipe} on {backbone}, {setup.device} ({setup.engine})")
    for run in result.runs:
        _run(run)
    skipped = [*result.skipped, *(item for run in result.runs for item in run.skipped)]
    display.skipped(list({item.name: item for item in skipped}.values()))
    rows = []
    for title, name, scale, unit in (
        ("Final accuracy", "final_accuracy", 100, "%"),
        ("  by image", "image_accuracy", 100, "%"),
        ("  by class", "balanced_accuracy", 100, "%"),
        ("Average accuracy", "average_accuracy", 100, "%"),
        ("Forgetting", "forgetting", 100, "points"),
        ("Calibration error", "calibration_error", 100, "points"),
        ("Pool size", "pool_size", 1, ""),
        ("Learning", "learning_seconds", 1, "s"),
        ("Testing", "testing_seconds", 1, "s"),
    ):
        spread = f" ± {scale * getattr(result.deviation, name):.2f}" if result.deviation else ""
        rows.append((title, f"{scale * getattr(result, name):.2f}{spread}", unit))
    say("")
    table(("", ">", ""), rows)


def _run(run: Run) -> None:
    say("")
    say(f"Seed {run.seed}, {count(run.test_images, 'test image')}")
    rows = []
    for number, (task, row) in enumerate(zip(run.tasks, run.matrix, strict=True)):
        top = {None: "-", True: "passed", False: "failed"}[task.transfer.passed]
        facts = (number + 1, len(task.classes), task.images, top, task.pool_size)
        shares = (f"{x:.1%}" for x in (row[-1], run.matrix[-1][number], sum(row) / len(row)))
        note = "(a server would hold it back)" if task.held_back else ""
        rows.append((*facts, f"{task.seconds:.1f}", *shares, note))
    figures = (">seconds", ">at first", ">at last", ">all so far")
    table((">task", ">classes", ">images", "ToP", ">pool", *figures, ""), rows)
