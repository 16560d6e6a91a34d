"""Running the trunk fast: choosing its precision, and scheduling it on a CPU or a GPU."""

import torch
from timm.models.vision_transformer import VisionTransformer

from coen.backbone.engine import int8
from coen.backbone.engine.calibration import calibrate
from coen.backbone.engine.device import choose_dtype, has_int8, prefers_int8
from coen.backbone.engine.graphs import Graphs
from coen.backbone.engine.streams import Streams
from coen.backbone.forward import Trunk
from coen.backbone.kernels import Layer
from coen.defaults import Precision
from coen.errors import InvalidInputError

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
        device: torch.device,
        precision: Precision,
    ) -> None:
        dtype = check_precision(vit, device, precision)
        quantised = _quantised(vit, weights_sha256, device, dtype, precision)
        # The embedding and the residual stream stay in fp32: in bf16, dark images drift far.
        vit.blocks.to(dtype)
        vit.to(device)
        trunk = Trunk(vit, quantised)
        self.name = "torch-" + ("int8" if quantised else str(dtype).removeprefix("torch."))
        size = vit.patch_embed.img_size[0]
        runner = Streams(trunk) if device.type == "cpu" else Graphs(trunk, device, size)
        self.batch_size, self.bulk_size = runner.batch_size, runner.bulk_size
        self.upload, self.stages = runner.upload, runner.stages


def check_precision(
    vit: VisionTransformer, device: torch.device, precision: Precision
) -> torch.dtype:
    """Returns the float type. Refuses a precision that the device or the ViT cannot run."""
    dtype = choose_dtype(device, precision)
    if precision == "int8" and not _can_quantise(vit, device):
        raise InvalidInputError(
            "int8 needs an x86 CPU with AVX2, and a ViT with LayerNorm and GELU. Use auto."
        )
    return dtype


def _can_quantise(vit: VisionTransformer, device: torch.device) -> bool:
    return has_int8(device) and int8.supports(vit)


def _quantised(
    vit: VisionTransformer,
    weights_sha256: str,
    device: torch.device,
    dtype: torch.dtype,
    precision: Precision,
) -> dict[int, Layer]:
    """Returns the blocks that are to run in int8, by number."""
    is_faster = vit.embed_dim >= MIN_INT8_WIDTH or dtype == torch.float32
    if precision == "int8" or (
        precision == "auto" and _can_quantise(vit, device) and is_faster and prefers_int8()
    ):
        ranges, drift = calibrate(vit, weights_sha256)
        if precision == "int8" or drift <= MAX_DRIFT:
            return int8.quantise(vit, ranges, dtype)
    return {}
