"""Defaults that the command line can import without loading torch."""

from typing import Literal

Precision = Literal["auto", "int8", "bfloat16", "float32"]

# Changing the backbone or a revision means that every existing model must be taught again.
DEFAULT_BACKBONE = "vit_base_patch16_224.augreg_in21k"
PINNED_REVISIONS = {
    "vit_base_patch16_224.augreg_in21k": "bb70896cd6bffdd579c3d4f7284f39d0c4ab46c3",
    "vit_base_patch16_224.augreg_in21k_ft_in1k": "2ec9fb3d7bb664aac471ac44582c94d18de33780",
    "vit_small_patch16_224.augreg_in21k_ft_in1k": "7e2c55630205e1266030f18370f4c6ed1a514b52",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": "7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
}
DEFAULT_STORE = "coen-store"
DEFAULT_MODEL = "default"
DEFAULT_RECIPE = "coen"
DEFAULT_TASKS = 10
DEFAULT_TOP_K = 5
