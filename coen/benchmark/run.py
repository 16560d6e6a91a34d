"""Running a plan. Each learnt task and each tested label is saved, so a run can be resumed."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

import coen
from coen.backbone import Backbone
from coen.benchmark.corpus import Corpus, open_corpus
from coen.benchmark.plan import Plan
from coen.benchmark.plot import plot
from coen.benchmark.results import LabelResult, Result, Run, Setup
from coen.benchmark.testing import evaluate_label
from coen.errors import ConflictError, InvalidInputError
from coen.model import Model
from coen.progress import OnProgress
from coen.recipes import build_recipe
from coen.store.folder import FolderStorage

RESULT = "result.json"
PLOT = "accuracy.png"


def benchmark(
    paths: Sequence[Path], plan: Plan, backbone: Backbone, out: Path, on_progress: OnProgress
) -> tuple[Result, Path]:
    """Returns the result and its folder in `out`. The same setup always gets the same folder."""
    if any(out.resolve().is_relative_to(path.resolve()) for path in paths):
        raise InvalidInputError(
            f"{out} would lie among the images, as a class. Give another --out."
        )
    settings = build_recipe(plan.recipe, backbone).settings.changed(plan.settings)
    plan = plan.model_copy(update={"settings": settings.model_dump()})
    on_progress("listing images", 0)
    with open_corpus(paths) as corpus:
        setup = Setup(
            plan=plan,
            backbone=backbone.record,
            engine=backbone.engine,
            device=backbone.device.type,
            data_sha256=corpus.digest(),
            code_sha256=_code_digest(),
        )
        name = hashlib.sha256(setup.model_dump_json().encode()).hexdigest()[:10]
        folder = out / f"{plan.recipe}-{name}"
        streams = [_Stream(plan, corpus, seed, backbone, folder) for seed in plan.seeds]
        with _alone_in(folder):
            runs = [stream.run(on_progress) for stream in streams]
            result = Result.of(setup, runs, corpus.skipped)
            (folder / RESULT).write_text(result.model_dump_json(indent=1), "utf-8")
            (folder / PLOT).write_bytes(plot(result))
    return result, folder


class _Stream:
    """One seed's tasks. All are learnt first, so that a test image needs the backbone once."""

    def __init__(
        self, plan: Plan, corpus: Corpus, seed: int, backbone: Backbone, folder: Path
    ) -> None:
        self._plan, self._seed, self._backbone = plan, seed, backbone
        self._storage = FolderStorage(folder / "store")
        self._split, self._tasks = corpus.split(seed), plan.tasks_for(corpus.labels, seed)
        self._tests = plan.testing_images(self._tasks, self._split)

    def run(self, on_progress: OnProgress) -> Run:
        model = Model(self._storage, f"seed-{self._seed}", backbone=self._backbone)
        recipe, settings = model.runtime.recipe(self._plan.recipe), self._plan.settings
        recipe.settings = recipe.settings.changed(
            {**settings, "seed": settings["seed"] + self._seed}
        )
        self._learn(model, on_progress)
        return Run.of(self._seed, self._tasks, model.versions(), self._test(model, on_progress))

    def _learn(self, model: Model, on_progress: OnProgress) -> None:
        def report(stage: str, share: float) -> None:
            on_progress(f"seed {self._seed}, task {done + 1} of {len(self._tasks)}: {stage}", share)

        while (done := len(model.store.numbers())) < len(self._tasks):
            if done and model.active != done:  # It was held back, or interrupted before its swap.
                model.rollback(done)
            images = self._plan.training_images(self._tasks[done], self._split)
            model.learn(images, recipe=self._plan.recipe, on_progress=report)

    def _test(self, model: Model, on_progress: OnProgress) -> dict[str, LabelResult]:
        predictors = [model.load(number)[1] for number in model.store.numbers()]
        storage, results = self._storage, {}
        done, total = 0, sum(map(len, self._tests.values()))

        def on_done(images: int) -> None:
            nonlocal done
            done += images
            on_progress(f"seed {self._seed}: testing", done / total)

        for number, (label, files) in enumerate(self._tests.items()):
            if saved := storage.read(key := f"tallies/seed-{self._seed}/{number}.json"):
                results[label] = LabelResult.model_validate_json(saved)
                on_done(len(files))
                continue
            first = next(n for n, task in enumerate(self._tasks) if label in task.classes)
            asked = dict(enumerate(predictors[first:], first))
            results[label] = evaluate_label(self._backbone, asked, label, files, on_done)
            storage.write(key, results[label].model_dump_json().encode())
        return results


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ConflictError(f"This benchmark is already running in {folder}.") from None
    with held:
        yield


def _code_digest() -> str:
    """Hashes the library's source, so that a changed recipe never resumes an old run."""
    sources = sorted(Path(coen.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
