import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.models.vision_transformer import Block, VisionTransformer

from coen import Backbone, Model
from coen.backbone import check_backbone
from coen.backbone.engine.device import choose_device, choose_dtype
from coen.backbone.weights import check_size, fetch_weights
from coen.errors import ConflictError, InvalidInputError
from tests.samples import TINY, data_of, digits


def local_backbone(folder, shift=0.0):
    tensors = {k: v for k, v in load_file(fetch_weights(TINY)).items() if "head" not in k}
    save_file({**tensors, "cls_token": tensors["cls_token"] + shift}, folder / "w.safetensors")
    return Backbone(TINY, weights=folder / "w.safetensors")


def test_a_local_file_of_the_same_weights_gives_the_same_answers(model, teach, tmp_path):
    teach(digits("01", 3))
    local = Model(tmp_path / "store", backbone=local_backbone(tmp_path))
    probes = data_of(digits("01", 1, start=9))
    assert local.classify(probes) == model.classify(probes)


def test_cached_weights_are_found_without_the_hubs_client(monkeypatch):
    path = fetch_weights(TINY)
    monkeypatch.delattr("coen.backbone.weights.hf_hub_download")
    assert fetch_weights(TINY) == path


def test_other_weights_are_refused(teach, tmp_path):
    teach(digits("01", 3))
    other = Model(tmp_path / "store", backbone=local_backbone(tmp_path, shift=0.01))
    for action in (
        lambda: other.classify(data_of(digits("0", 1))),
        lambda: other.learn(tmp_path / "task.tar"),
        lambda: other.rollback(1),
    ):
        with pytest.raises(ConflictError, match="was taught with"):
            action()


def test_an_existing_model_opens_with_its_own_backbone(teach, tmp_path):
    teach(digits("01", 3))
    assert Model(tmp_path / "store").runtime.backbone.record.name == TINY


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_model", "timm has no model"),
        ("vit_tiny_patch16_224.no_such_tag", "cannot build"),
        ("resnet18", "not a plain ViT"),
        ("vit_base_patch16_siglip_224", "not a plain ViT"),
    ],
)
def test_unusable_backbones_are_named(name, message):
    with pytest.raises(InvalidInputError, match=message):
        Backbone(name)


def test_checking_a_backbone_refuses_what_building_it_would(tmp_path, monkeypatch):
    weights, cpu = fetch_weights(TINY), torch.device("cpu")
    (cut := tmp_path / "cut.safetensors").write_bytes(weights.read_bytes()[:-100])
    monkeypatch.delattr("coen.backbone.weights.load_file")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse": True})
    check_backbone(TINY, weights, None, cpu, "auto")
    for name, file, precision, message in [
        (TINY, cut, "auto", "not a safetensors file"),
        (TINY, tmp_path / "absent", "auto", "not a safetensors file"),
        ("vit_small_patch16_224", weights, "auto", "another shape"),
        (TINY, weights, "int8", "AVX2"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            check_backbone(name, file, None, cpu, precision)


def test_another_image_size_gives_timms_features_and_stays_with_the_model(tmp_path, backbone):
    small = Backbone(TINY, image_size=96, device="cpu", precision="float32")
    overlay = {"file": str(fetch_weights(TINY))}
    vit = timm.create_model(TINY, True, pretrained_cfg_overlay=overlay, num_classes=0, img_size=96)
    pixels = small.decode(digits("3", 1)[0].data)
    expected = vit.eval()(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 127.5 - 1)
    torch.testing.assert_close(small.encode([pixels]).query, expected, atol=1e-3, rtol=0)

    Model(tmp_path, backbone=small).learn((x.data, x.label) for x in digits("01", 5))
    probes = data_of(digits("01", 1, start=9))
    assert [x.label for x in Model(tmp_path).classify(probes)] == ["0", "1"]
    with pytest.raises(ConflictError, match=r"at 96 px.* at 224 px"):
        Model(tmp_path, backbone=backbone).classify(probes)


@pytest.mark.parametrize(
    ("size", "advised"), [(100, 96), (0, 32), (-16, 32), (16, 32), (4096, 1024)]
)
def test_a_size_that_the_patches_do_not_fill_is_refused(size, advised):
    with pytest.raises(InvalidInputError, match=rf"16 px patches.* such as {advised}\."):
        Backbone(TINY, image_size=size)


@pytest.mark.parametrize(("kind", "method"), [(Block, "forward"), (VisionTransformer, "pool")])
def test_a_backbone_that_timm_runs_otherwise_is_refused(monkeypatch, kind, method):
    original = getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *x, **options: 1.02 * original(*x, **options))
    with pytest.raises(InvalidInputError, match="differs from timm's own"):
        Backbone(TINY)


def test_weights_that_are_not_numbers_are_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="gives no numbers"):
        local_backbone(tmp_path, shift=torch.nan)


def test_weights_of_another_architecture_are_refused():
    with pytest.raises(InvalidInputError, match="is not a safetensors file of vit_small"):
        Backbone("vit_small_patch16_224", weights=fetch_weights(TINY))


@pytest.mark.parametrize(("gpus", "chosen", "missing"), [(0, "cpu", "cuda"), (2, "cuda", "cuda:2")])
def test_the_device_is_cuda_exactly_where_there_is_one(monkeypatch, gpus, chosen, missing):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert (choose_device().type, choose_device("cpu").type) == (chosen, "cpu")
    with pytest.raises(InvalidInputError, match="no GPU"):
        choose_device(missing)
    with pytest.raises(InvalidInputError, match="Unknown device"):
        choose_device("gpu")


@pytest.mark.parametrize(
    ("features", "dtype"),
    [({"avx512_f": True}, torch.float32), ({"avx512_bf16": True}, torch.bfloat16)],
)
def test_bf16_only_where_the_cpu_has_it(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert choose_dtype(torch.device("cpu")) == dtype


def test_a_backbones_own_size_is_never_refused():
    check_size(VisionTransformer(img_size=30, patch_size=14, embed_dim=8, depth=1, num_heads=1), 30)
