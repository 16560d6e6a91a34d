"""Choosing where the backbone runs, and in what precision."""

from typing import get_args

import torch

from coen.defaults import Precision
from coen.errors import InvalidInputError


def choose_device(name: str = "auto") -> torch.device:
    """Returns the named device, or for `auto` CUDA if there is one and else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (name == kind or index.isdecimal())):
        raise InvalidInputError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    # The count alone includes GPUs whose driver is too old for torch.
    usable = torch.cuda.device_count() if kind == "cuda" and torch.cuda.is_available() else 0
    if kind == "cuda" and int(index or 0) >= usable:
        raise InvalidInputError(
            f"There is no GPU {name!r} that torch can use on this machine. "
            "Check its driver and torch's build, or run on the CPU."
        )
    return torch.device(name)


def check_device(device: torch.device) -> None:
    """Raises after a CUDA error that lasts for the life of the process. It waits for no work."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).query()


def affordable_bytes(device: torch.device, wanted: int) -> int:
    """Returns `wanted`, or on a GPU at most a third of the memory that is free."""
    if device.type != "cuda":
        return wanted
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free: int = torch.cuda.mem_get_info(device)[0] + cached
    return min(wanted, free // 3)


def choose_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """Returns bf16 where the hardware has it. Emulated, it is slower than fp32."""
    if precision not in (known := get_args(Precision)):
        raise InvalidInputError(f"Unknown precision {precision!r}. Use {', '.join(known)}.")
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Apple's chips have Arm's bf16 too, but torch has no oneDNN there to use it.
        native = _cpu_has("avx512_bf16", "amx_bf16") or (
            _cpu_has("bf16")
            and torch.backends.mkldnn.is_available()
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    if precision == "bfloat16" and not native:
        raise InvalidInputError(f"This {device.type} device has no bfloat16. Use auto or float32.")
    return torch.bfloat16 if native and precision != "float32" else torch.float32


def has_int8(device: torch.device) -> bool:
    return device.type == "cpu" and _cpu_has("avx2")


def has_vnni() -> bool:
    """Whether the CPU adds products of bytes in 32 bits."""
    return _cpu_has("avx512_vnni", "avx_vnni")


def prefers_int8() -> bool:
    """False on a CPU with AMX, whose bf16 is so fast that int8 may not repay its conversions."""
    return not _cpu_has("amx_bf16")


def _cpu_has(*features: str) -> bool:
    return any(map(torch.cpu.get_capabilities().get, features))
