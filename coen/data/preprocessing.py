"""Which preprocessing a model has, and what it did to an image."""

from dataclasses import dataclass, field

# Every version records one of these. A change to the pixels of a readable image needs a new name.
PREPROCESSING = "srgb-ranged-bicubic-uncropped"
FIRST_PREPROCESSING = "srgb-on-white-bicubic-uncropped"
"""It takes the high byte of 16 bits, any fourth band for alpha, and no gamut from nclx."""
PREPROCESSINGS = (FIRST_PREPROCESSING, PREPROCESSING)


@dataclass(frozen=True)
class Steps:
    """Collects, for one image, the steps of decoding that its user may not expect."""

    preprocessing: str
    notes: list[str] = field(default_factory=list)

    @property
    def is_first(self) -> bool:
        return self.preprocessing == FIRST_PREPROCESSING

    def takes(self, step: str) -> bool:
        """Notes a step that the first preprocessing lacks, and returns whether to take it."""
        kept = f"in a new model, {step}; this one keeps the preprocessing that it was taught with"
        self.notes.append(kept if self.is_first else step)
        return not self.is_first
