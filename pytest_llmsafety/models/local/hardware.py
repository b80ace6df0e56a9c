"""Reads device names and chooses a dtype, without torch, so that a store key can hold it."""

import os
import re
from pathlib import Path

from pytest_llmsafety.core.errors import UsageProblem
from pytest_llmsafety.core.settings import LocalSettings
from pytest_llmsafety.models.local.checkpoint import Checkpoint

_DTYPES = ("float32", "bfloat16", "float16")


def gpu_numbers(device: str) -> list[int]:
    """The GPUs that one replica's device names. `auto` and `cpu` name none."""
    if device in ("auto", "cpu"):
        return []
    names = [re.fullmatch(r"cuda(?::([0-9]+))?", name.strip()) for name in device.split("+")]
    numbers = [int(name[1] or 0) for name in names if name]
    if len(set(numbers)) != len(names):
        raise UsageProblem(
            f"{device!r} is not a device. Use auto, cpu, cuda:N, "
            "or different GPUs joined by + to spread one model over them"
        )
    return numbers


def effective_dtype(checkpoint: Checkpoint, settings: LocalSettings) -> str:
    """`auto` is the checkpoint's own dtype, or float32 on a CPU that would have to emulate it."""
    if settings.dtype in _DTYPES:
        return settings.dtype
    if settings.dtype != "auto":
        raise UsageProblem(f"{settings.dtype!r} is not a dtype. Use auto, {', '.join(_DTYPES)}")
    config = checkpoint.config
    stored = config.get("dtype") or config.get("torch_dtype")
    on_gpu = "cuda" in settings.device or (settings.device == "auto" and has_gpu())
    if stored in _DTYPES and (on_gpu or (stored == "bfloat16" and cpu_has_bfloat16())):
        return str(stored)
    return "float32"


def cpu_has_bfloat16() -> bool:
    try:
        return bool(re.search(r"\b(avx512|amx)_bf16\b", Path("/proc/cpuinfo").read_text()))
    except OSError:
        return False


def has_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # The device files of NVIDIA's driver, AMD's, and WSL's.
    return any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg"))
