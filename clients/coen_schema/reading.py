"""How labelled images are to be read, and how they were."""

import re
from pathlib import Path
from typing import Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from coen_schema.base import Schema


class ReadOptions(BaseModel):
    """Each chooses among the readings of an input that has several."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    level: int | None = Field(
        default=None,
        description="The folders that are the labels: 1 is the top, and -1 holds the image.",
    )
    labels_file: str | None = Field(default=None, description="The one file that gives the labels.")
    file_column: str | None = Field(
        default=None, description="The column that names images, by heading or number."
    )
    label_column: str | None = Field(default=None, description="The column of labels.")
    split_column: str | None = Field(
        default=None,
        description="The column that says train or test, `C=VALUE` for train's value, or `none`.",
    )
    encoding: str | None = Field(
        default=None, description="Of label files, and of names that are not UTF-8, such as cp1252."
    )

    @field_validator("labels_file", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return str(value) if isinstance(value, Path) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.level == 0:
            raise ValueError("`level` counts from 1 at the top, or from -1 at the image")
        if self.level and (self.labels_file or self.label_column):
            raise ValueError("`level` takes the labels from folders, and not from a label file")
        try:
            b"..".decode(self.encoding or "utf-8", "surrogateescape")
        except LookupError:
            raise ValueError(f"There is no encoding {self.encoding!r}. One is cp1252") from None
        except UnicodeError:
            pass  # Two bytes are no text in UTF-32.
        return self

    def beside(self, source: Path) -> tuple[Self, Path | None]:
        """Returns the options as `source` sees them, and the label file if that lies outside it."""
        if not self.labels_file:
            return self, None
        path = source / self.labels_file
        if not (path := path if path.is_file() else Path(self.labels_file)).is_file():
            return self, None
        root, path = source.resolve(), path.parent.resolve() / path.name
        is_inside = path.is_relative_to(root)
        name = path.relative_to(root).as_posix() if is_inside else path.name
        return self.model_copy(update={"labels_file": name}), None if is_inside else path


class ReadArguments(TypedDict, total=False):
    """`ReadOptions` as keyword arguments."""

    level: int | None
    labels_file: str | Path | None
    file_column: str | int | None
    label_column: str | int | None
    split_column: str | int | None
    encoding: str | None


class Skipped(Schema):
    """A file that was not used."""

    name: str
    reason: str


class Reading(Schema):
    """How an input was read."""

    notes: list[str] = Field(description="Where the labels came from, and what else was decided.")
    labels: dict[str, int] = Field(description="The usable images of each label.")


class DryRun(Reading):
    """How an input would be read."""

    images: int
    examples: dict[str, str] = Field(description="The first image of each label.")
    new_labels: list[str] = Field(description="The labels that the model lacks.")
    skipped: list[Skipped]


def first_problem(error: ValidationError) -> str:
    """Says what is wrong with options."""
    problem = error.errors()[0]
    return (
        f"{': '.join([*map(str, problem['loc']), problem['msg'].removeprefix('Value error, ')])}."
    )


def is_hidden(name: str) -> bool:
    """Whether a file or folder is a hidden one. `.22 LR` is a calibre."""
    return re.match(r"\.(?!\d)", name) is not None
