"""Finding a backbone's weights, and building the frozen timm ViT from them."""

import hashlib
from pathlib import Path

import timm
import torch
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from timm.layers.attention import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from coen.defaults import PINNED_REVISIONS
from coen.errors import InvalidInputError

MAX_SIZE = 1024
_FILE = "model.safetensors"


def fetch_weights(name: str) -> Path:
    """Returns the weights' path in the Hugging Face cache, after downloading them if need be."""
    _skeleton(name)  # An unsupported model is refused before its download, not after.
    config = timm.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        raise InvalidInputError(f"timm publishes no weights for {name!r}. Give a weights file.")
    revision = PINNED_REVISIONS.get(config.hf_hub_id.removeprefix("timm/"))
    # The hub's client reports on its surroundings, and goes online for that even on a cache hit.
    if isinstance(kept := try_to_load_from_cache(config.hf_hub_id, _FILE, revision=revision), str):
        return Path(kept)
    try:
        constants.HF_HUB_DISABLE_TELEMETRY = True
        # People set a vast time-out to mean none, and past 24 days it overflows the client's poll.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
        return Path(hf_hub_download(config.hf_hub_id, _FILE, revision=revision))
    except Exception as error:  # The hub client's network, cache and HTTP errors share no base.
        raise InvalidInputError(
            f"Could not download {config.hf_hub_id} ({error}). "
            "Check the connection, or give a local weights file."
        ) from error


def load_vit(name: str, weights: Path) -> VisionTransformer:
    """Returns the frozen ViT in fp32 on the CPU, without its classification head."""
    vit, tensors = check_weights(name, weights), load_file(weights)
    vit.load_state_dict({key: tensors[key].float() for key in vit.state_dict()}, assign=True)
    return vit.requires_grad_(False).eval()


def load_resized(name: str, weights: Path, size: int | None) -> tuple[VisionTransformer, str]:
    """Returns the ViT with its position embedding resampled to `size`, and the weights' hash."""
    vit = load_vit(name, weights)
    check_size(vit, size)
    weights_sha256 = _hash_weights(vit)  # Before resampling, whose last bits vary with the CPU.
    if size and size != vit.patch_embed.img_size[0]:
        vit.set_input_size(img_size=(size, size))
    return vit.requires_grad_(False), weights_sha256


def check_size(vit: VisionTransformer, size: int | None) -> None:
    patch = vit.patch_embed.patch_size[0]
    if size is None or size == vit.patch_embed.img_size[0]:
        return
    if size % patch or not 2 * patch <= size <= MAX_SIZE:
        near = min(max(round(size / patch), 2), MAX_SIZE // patch) * patch
        raise InvalidInputError(
            f"The image size must be a multiple of this backbone's {patch} px patches, from "
            f"{2 * patch} to {MAX_SIZE:,}. Use one such as {near}."
        )


def check_weights(name: str, weights: Path) -> VisionTransformer:
    """Checks the file's header against the architecture, and returns that with no weights."""
    vit = _skeleton(name)
    wanted = {key: list(tensor.shape) for key, tensor in vit.state_dict().items()}
    try:
        with safe_open(weights, "pt") as file:
            keys = [key for key in file.keys() if not key.startswith("head.")]  # noqa: SIM118
            found = {key: file.get_slice(key).get_shape() for key in keys}
        if odd := [key for key in wanted | found if wanted.get(key) != found.get(key)]:
            raise ValueError(f"{odd[0]} is missing, extra or of another shape")
    except (OSError, SafetensorError, ValueError) as error:
        raise InvalidInputError(
            f"{weights} is not a safetensors file of {name}'s weights in timm's layout "
            f"({str(error)[:200]})."
        ) from error
    return vit


def _hash_weights(vit: nn.Module) -> str:
    """Hashes the values and not the file, so that the same weights saved again still match."""
    digest = hashlib.sha256()
    for key, tensor in sorted(vit.state_dict().items()):
        digest.update(key.encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()


def _skeleton(name: str) -> VisionTransformer:
    """Builds the architecture with no weights. Refuses one that the forward pass cannot run."""
    if not timm.is_model(name):
        raise InvalidInputError(f"timm has no model {name!r}. Name one of its ViTs.")
    try:
        with torch.device("meta"):
            vit = timm.create_model(name, num_classes=0)
    except RuntimeError as error:
        raise InvalidInputError(f"timm cannot build {name!r}: {error}") from error
    if not (
        type(vit) is VisionTransformer
        and vit.global_pool == "token"
        and isinstance(vit.fc_norm, nn.Identity)
        and all(map(_is_plain, vit.blocks))
    ):
        raise InvalidInputError(
            f"{name!r} is not a plain ViT with a [CLS] token. "
            "Use one such as vit_small_patch16_224.augreg_in21k_ft_in1k."
        )
    return vit


def _is_plain(block: Block) -> bool:
    return (
        type(block) is Block
        and type(block.attn) is Attention
        and block.attn.qkv.bias is not None
        and block.attn.gate is None
        and isinstance(block.attn.q_norm, nn.Identity)
        and isinstance(block.attn.norm, nn.Identity)
    )
