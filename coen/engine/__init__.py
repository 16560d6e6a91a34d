"""The backbone pass, in the form that is fastest on this machine."""

from collections.abc import Callable, Sequence

import torch
from timm.models.vision_transformer import VisionTransformer

from coen.defaults import Precision
from coen.device import choose_dtype, has_int8, prefers_int8
from coen.engine import int8
from coen.engine.blocks import FloatBlock, Step
from coen.engine.calibration import calibrate
from coen.engine.graphs import Graphs
from coen.engine.streams import Streams
from coen.engine.trunk import Trace, Trunk
from coen.errors import InvalidInputError
from coen.images import Pixels

MAX_DRIFT = 0.003
"""One minus the cosine to fp32. A backbone that drifts further gets int8 only on request."""
MIN_INT8_WIDTH = 768
"""In a narrower ViT, converting to bytes costs about what their products save over bf16."""


class Engine:
    """Takes over a fp32 ViT on the CPU, and moves it to `device` and to its own float type."""

    def __init__(
        self,
        vit: VisionTransformer,
        weights_sha256: str,
        first_prompted: int,
        device: torch.device,
        precision: Precision,
    ) -> None:
        dtype = choose_dtype(device, precision)
        quantised = _quantised(vit, weights_sha256, device, dtype, precision)
        # On a CPU the embedding and the residual stream stay in fp32, which costs it little.
        (vit.blocks if device.type == "cpu" else vit).to(device, dtype)
        steps = [quantised.get(n) or FloatBlock(block) for n, block in enumerate(vit.blocks[:-1])]
        trunk = Trunk(vit, steps, first_prompted)
        self.name = "torch-" + ("int8" if quantised else str(dtype).removeprefix("torch."))
        runner = Streams(trunk) if device.type == "cpu" else Graphs(trunk, device)
        self.batch_size: int = runner.batch_size
        self.run: Callable[[Sequence[Pixels]], Trace] = runner.run


def _quantised(
    vit: VisionTransformer,
    weights_sha256: str,
    device: torch.device,
    dtype: torch.dtype,
    precision: Precision,
) -> dict[int, Step]:
    """The blocks that are to run in int8, by number."""
    is_possible = has_int8(device) and int8.supports(vit)
    if precision == "int8" and not is_possible:
        raise InvalidInputError(
            "int8 needs an x86 CPU with VNNI, and a ViT with LayerNorm and GELU. Use auto."
        )
    is_faster = vit.embed_dim >= MIN_INT8_WIDTH or dtype == torch.float32
    if precision == "int8" or (
        precision == "auto" and is_possible and is_faster and prefers_int8()
    ):
        ranges, drift = calibrate(vit, weights_sha256)
        if precision == "int8" or drift <= MAX_DRIFT:
            return int8.quantise(vit, ranges, dtype)
    return {}
