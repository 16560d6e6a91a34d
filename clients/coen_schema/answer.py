"""The parts of an answer that the library and the client share."""

from pydantic import BaseModel, Field

MAX_NEIGHBOURS = 100


class Score(BaseModel):
    label: str
    confidence: float


class Neighbour(BaseModel):
    """A taught image."""

    name: str
    label: str
    similarity: float = Field(description="The cosine between the two images' queries.")
    sha256: str
