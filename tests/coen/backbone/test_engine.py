"""Each precision against fp32, and what the engines promise."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer

from coen import Backbone, Model
from coen.backbone import engine
from coen.backbone.engine import calibration, int8
from coen.backbone.engine.device import affordable_bytes, has_int8
from coen.errors import InvalidInputError
from coen.heads import exits
from tests.samples import TINY, data_of, digits, patches

needs_int8 = pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="This CPU has no AVX2.")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


@pytest.fixture(scope="module")
def exact():
    return Backbone(TINY, device="cpu", precision="float32")


@pytest.fixture(scope="module")
def quantised():
    return Backbone(TINY, device="cpu", precision="int8")


@pytest.fixture(scope="module")
def pixels(exact):
    return [
        exact.decode(x.data) for x in digits("123", 1) + patches(["pagoda", "petals", "sky"], 1)
    ]


@needs_int8
def test_int8_stays_close_to_fp32(exact, quantised, pixels):
    assert (exact.engine, quantised.engine) == ("torch-float32", "torch-int8")
    cosines = F.cosine_similarity(exact.encode(pixels).query, quantised.encode(pixels).query)
    assert cosines.min() > 0.995


@needs_int8
def test_an_int8_block_follows_layer_scale_and_outlier_tokens():
    torch.manual_seed(0)
    vit = VisionTransformer(embed_dim=64, depth=4, num_heads=2, init_values=1).requires_grad_(False)
    block, x = vit.blocks[2], torch.randn(1, 50, 64)
    block.ls1.gamma.uniform_(-9, 9)
    block.ls2.gamma.uniform_(-9, 9)
    x[0, 7, 3] = 500
    ranges = torch.tensor([-8.0, 8.0])[:, None].expand(4, 2, 2, 64)
    change = int8.quantise(vit, ranges, torch.float32)[2](x.clone()) - x
    assert F.cosine_similarity(change, block(x) - x, dim=-1).min() > 0.998


@needs_int8
def test_the_largest_products_of_bytes_do_not_overflow():
    weight = torch.tensor([1.0, -1.0])[:, None].repeat(16, 256)
    levels = torch.full((1, 20, 256), 255.5)
    products = int8._Int8Linear(weight)(levels, torch.zeros(32), torch.float32)
    torch.testing.assert_close(products, levels.floor() @ weight.T, rtol=0.01, atol=0)


@needs_int8
def test_a_summary_moves_less_between_precisions_than_an_override_reaches(exact, quantised, pixels):
    pixels = [*pixels, np.zeros_like(pixels[0])]
    summaries = (backbone.encode(pixels).summaries for backbone in (exact, quantised))
    drifts = 1 - F.cosine_similarity(*summaries, dim=-1)
    assert (drifts < torch.tensor(exits.MAX_DRIFT)).all()


@pytest.mark.parametrize("precision", ["auto", pytest.param("int8", marks=needs_int8)])
@pytest.mark.parametrize("threads", [1, 2, 4])
def test_tokens_do_not_depend_on_the_batch_or_the_threads(pixels, threads, precision):
    backbone, before = Backbone(TINY, device="cpu", precision=precision), torch.get_num_threads()
    alone = torch.cat([backbone.encode([image]).patches[-1] for image in pixels])
    torch.set_num_threads(threads)
    try:
        together = backbone.encode(pixels).patches[-1]
        inherited = []
        (
            later := threading.Thread(target=lambda: inherited.append(torch.get_num_threads()))
        ).start()
        later.join()
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)
    assert inherited == [threads]


@needs_int8
def test_what_one_precision_learns_and_corrects_holds_in_another(tmp_path, exact, quantised, teach):
    teach(digits("01", 15))
    probes = data_of(digits("01", 4, start=20))
    for teacher, server in ((exact, quantised), (quantised, exact)):
        learning, serving = (Model(tmp_path / "store", backbone=b) for b in (teacher, server))
        learning.rollback(1)
        assert learning.correct(probes[0], "1").activated
        assert "".join(p.label for p in serving.classify(probes)) == "10001111"


@needs_int8
@pytest.mark.slow
def test_calibration_is_done_once_and_survives_a_bad_cache(tmp_path, monkeypatch, pixels):
    runs, measure = [], calibration._ranges
    monkeypatch.setattr(calibration, "_ranges", lambda vit: runs.append(1) or measure(vit))

    def query():
        return Backbone(TINY, device="cpu", precision="int8").encode(pixels[:1]).query

    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path))
    first = query()
    assert torch.equal(query(), first)
    assert len(runs) == 1
    (cached,) = tmp_path.rglob("*.safetensors")
    cached.write_bytes(b"damaged")
    assert torch.equal(query(), first)
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", "/proc/unwritable")
    assert torch.equal(query(), first)
    assert len(runs) == 3


@needs_int8
def test_a_backbone_that_drifts_stays_in_floating_point(monkeypatch):
    features = {**torch.cpu.get_capabilities(), "avx512_bf16": False, "amx_bf16": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert Backbone(TINY, device="cpu").engine == "torch-int8"
    monkeypatch.setattr(engine, "MAX_DRIFT", 1e-6)
    assert "float" in Backbone(TINY, device="cpu").engine


def test_a_precision_that_the_cpu_lacks_is_refused_and_never_chosen(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse": True})
    assert Backbone(TINY, device="cpu").engine == "torch-float32"
    for precision, message in (("int8", "AVX2"), ("bfloat16", "no bfloat16"), ("int4", "Unknown")):
        with pytest.raises(InvalidInputError, match=message):
            Backbone(TINY, device="cpu", precision=precision)


@needs_gpu
def test_cuda_graphs_match_the_cpu_at_any_batch_size(exact, pixels, monkeypatch):
    pixels = [*pixels, np.zeros_like(pixels[0])]
    gpu, expected = Backbone(TINY, device="cuda"), exact.encode(pixels).query
    monkeypatch.delattr(torch.cuda, "graph")  # All are captured by now.
    batches = [[(n + size) % len(pixels) for n in range(size)] for size in (1, 3, 4, 64, 70)]
    # All are run before any is read, so that one which a later replay overwrote would show.
    results = [gpu.encode([pixels[row] for row in rows]) for rows in batches]
    for rows, tokens in zip(batches, results, strict=True):
        assert F.cosine_similarity(tokens.query.cpu(), expected[rows]).min() > 0.995
    last = gpu.encode_remaining(pixels * 12, lambda _, summaries: torch.arange(len(summaries))[20:])
    assert F.cosine_similarity(last.query.cpu(), expected.repeat(12, 1)[60:]).min() > 0.995


@needs_gpu
def test_tokens_take_only_a_share_of_a_gpu():
    free, total = torch.cuda.mem_get_info()
    assert free / 4 < affordable_bytes(torch.device("cuda"), total) < total / 2
    assert affordable_bytes(torch.device("cuda"), 2**20) == 2**20


@needs_gpu
def test_a_lasting_cuda_error_fails_the_device_check():
    code = """
import contextlib, torch
from coen.backbone.engine.device import check_device
check_device(gpu := torch.device("cuda"))
with contextlib.suppress(RuntimeError):
    torch.zeros(1, device=gpu)[torch.tensor([9], device=gpu)].item()
print("healthy until the error", flush=True)
check_device(gpu)
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "healthy until the error" in ended.stdout
    assert "in check_device" in ended.stderr
