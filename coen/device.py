"""Choosing where the backbone runs, and in what precision."""

import torch

from coen.errors import InvalidInputError


def choose_device(name: str = "auto") -> torch.device:
    """The named device, or for `auto` CUDA if there is one and else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (name == kind or index.isdecimal())):
        raise InvalidInputError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InvalidInputError(f"There is no GPU {name!r} on this machine. Use cpu or auto.")
    return torch.device(name)


def choose_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32
