"""Trying a version on a server's traffic: as a canary, or in the shadow of the live one."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from coen_schema.base import Schema


class TrafficChange(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    version: int = Field(ge=1, lt=2**31)
    share: float | None = Field(default=None, ge=0, le=1, description="Of requests, for a canary.")
    shadow: bool = Field(default=False, description="It sees every request, and answers none.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.shadow == (self.share is not None):
            raise ValueError("give either a share, for a canary, or shadow")
        return self


class Answered(Schema):
    version: int
    requests: int
    images: int


class Disagreement(Schema):
    live: str
    tried: str
    images: int


class Traffic(Schema):
    """The split, and what has been counted since it was set."""

    version: int | None = Field(default=None, description="The one being tried. Null if none is.")
    share: float | None = None
    shadow: bool = False
    since: datetime | None = None
    live: int | None = None
    answered: list[Answered] = Field(default=[], description="By the version that answered.")
    compared: int = Field(default=0, description="Images that it and the live version both saw.")
    agreement: float | None = Field(default=None, description="The share with the same label.")
    disagreements: list[Disagreement] = Field(default=[], description="The commonest first.")
