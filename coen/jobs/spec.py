"""What a job is asked to do."""

from pydantic import BaseModel, ConfigDict

from coen_schema.reading import ReadOptions
from coen_schema.report import Kind
from coen_schema.review import Review


class Edit(BaseModel):
    """Changes to what was learnt, made in the order of these fields.

    An image is named by its path in its task, by the end of that path, or by its SHA-256.
    A task is named by its id, or by the number of the version that it made.
    """

    model_config = ConfigDict(extra="forbid")

    drop_tasks: list[str | int] = []
    apply_tasks: list[str | int] = []
    drop_images: list[str] = []
    drop_labels: list[str] = []
    relabel: dict[str, str] = {}
    """The right label, by image."""
    rename: dict[str, str] = {}
    merge: dict[str, str] = {}
    """The existing label that each of these labels joins."""
    new_label: bool = False
    """Lets `relabel` add a label that is spelt nearly like an existing one."""

    @property
    def changes(self) -> set[str]:
        """The names of the fields that ask for something. `new_label` only allows."""
        return set(self.model_dump(exclude={"new_label"}, exclude_defaults=True))


class JobSpec(BaseModel):
    """The kind of job, and its options."""

    kind: Kind = "learn"
    activate: bool = True
    recipe: str | None = None
    replace: bool = False
    label: str | None = None
    """Of a correction's image."""
    name: str | None = None
    new_label: bool = False
    edit: Edit = Edit()
    review: Review = Review()
    reading: ReadOptions = ReadOptions()
