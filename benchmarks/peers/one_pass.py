"""One pass through a plain ViT, from files to features, on the fastest runtimes that we know."""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.peers.plain import decode, plain_vit
from coen.backbone.engine.device import choose_dtype, has_vnni
from coen.data.loader import prefetched

type Encode = Callable[[list[bytes]], Tensor]

# These turn off the telemetry of OpenVINO, NNCF and ONNX Runtime.
os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")


def on_openvino(backbone: str, photos: list[bytes]) -> Encode:
    """int8 by NNCF, calibrated on `photos`, with as many streams as OpenVINO finds best."""
    import nncf
    import openvino

    vit = plain_vit(backbone)
    samples = [decode(photo, vit)[None] for photo in photos]
    model = openvino.convert_model(torch.export.export(vit, (samples[0],)), input=samples[0].shape)
    kind = nncf.ModelType.TRANSFORMER
    model = nncf.quantize(model, nncf.Dataset(samples), model_type=kind, subset_size=len(samples))
    compiled = openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    queue = openvino.AsyncInferQueue(compiled)

    def encode(photos: list[bytes]) -> Tensor:
        features = torch.empty(len(photos), vit.embed_dim)
        queue.set_callback(
            lambda done, row: features[row].copy_(
                torch.from_numpy(done.get_output_tensor().data[0])
            )
        )
        for row, photo in enumerate(photos):
            queue.start_async(decode(photo, vit)[None].numpy(), row)
        queue.wait_all()
        return features

    return encode


def on_onnx_runtime(backbone: str) -> Encode:
    """int8 by its dynamic quantisation, with an image on each core."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    vit, options = plain_vit(backbone), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    blank = torch.zeros(1, 3, *vit.patch_embed.img_size)
    program = torch.onnx.export(vit, (blank,), input_names=["x"], verbose=False)
    assert program is not None
    del (model := program.model_proto).graph.value_info[:]  # The quantiser infers them otherwise.
    with tempfile.TemporaryDirectory() as scratch:
        file, products = Path(scratch, "int8.onnx"), ["MatMul"]
        quantize_dynamic(model, file, products, per_channel=True, reduce_range=not has_vnni())
        session = onnxruntime.InferenceSession(file, options)

    def one(photo: bytes) -> Tensor:
        return torch.from_numpy(session.run(None, {"x": decode(photo, vit)[None].numpy()})[0])

    def encode(photos: list[bytes]) -> Tensor:
        with ThreadPoolExecutor(torch.get_num_threads()) as cores:
            return torch.cat(list(cores.map(one, photos)))

    return encode


def on_torch(backbone: str, batch: int = 8) -> tuple[str, Encode]:
    """timm's own module, in bf16 where the CPU has it. Returns the float type's name too."""
    vit = plain_vit(backbone).to(dtype := choose_dtype(torch.device("cpu")))
    for block in vit.blocks:
        block.attn.fused_attn = dtype == torch.float32  # The faster way for each.

    @torch.inference_mode()
    def encode(photos: list[bytes]) -> Tensor:
        batches = prefetched(partial(decode, vit=vit), photos, batch)
        return torch.cat([vit(torch.stack(images).to(dtype)) for images in batches]).float()

    return str(dtype).removeprefix("torch."), encode
