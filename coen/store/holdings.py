"""Which images the versions hold: listing them, comparing them, and finding dropped ones."""

from collections.abc import Set
from fnmatch import fnmatchcase

from coen.data.labels import normalised
from coen.store.examples import Example, read_examples, shard_fingerprints, shard_names
from coen.store.records import Files
from coen.store.versions import Versions
from coen_schema.history import Diff, LabelDiff


def list_images(
    versions: Versions,
    version: int | None,
    label: str | None,
    task: str | int | None,
    name: str | None = None,
) -> list[Example]:
    examples = read_examples(versions.files(versions.version(version)))
    examples = examples if name is None else _named(examples, normalised(name))
    task_id = None if task is None else versions.find_task(task).task
    label = label and normalised(label)
    return sorted(x for x in examples if label in (None, x.label) and task_id in (None, x.task))


def _named(examples: list[Example], name: str) -> list[Example]:
    """Matches the end of each path. A name such as `a[1].jpg` is a pattern only if none has it."""
    exact = [x for x in examples if f"/{x.name}".endswith(f"/{name}")]
    return exact or [x for x in examples if fnmatchcase(f"/{x.name}", f"*/{name.lstrip('/')}")]


def compare(versions: Versions, a: int, b: int) -> Diff:
    first, second = versions.version(a), versions.version(b)
    before, after = (
        {x.sha256: x.label for x in read_examples(versions.files(m))} for m in (first, second)
    )
    old, new = ({x.label: x for x in m.report.assessment.labels} for m in (first, second))
    return Diff(
        a=a,
        b=b,
        accuracy=(first.report.assessment.accuracy, second.report.assessment.accuracy),
        pool_size=(first.pool_size, second.pool_size),
        added_labels=sorted(new.keys() - old.keys()),
        removed_labels=sorted(old.keys() - new.keys()),
        added_images=len(after.keys() - before.keys()),
        removed_images=len(before.keys() - after.keys()),
        relabelled_images=sum(before.get(sha256, x) != x for sha256, x in after.items()),
        labels=[LabelDiff(label=x, a=old.get(x), b=new.get(x)) for x in sorted(old | new)],
    )


def versions_holding(versions: Versions, fingerprints: Set[str]) -> list[int]:
    def holds(files: Files) -> bool:
        return any(fingerprints & shard_fingerprints(files, name) for name in shard_names(files))

    manifests = versions.manifests() if fingerprints else ()
    return [manifest.version for manifest in manifests if holds(versions.files(manifest))]
