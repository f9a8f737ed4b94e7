"""Device and precision, chosen from the hardware and applied from outside the models."""

import ctypes
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from utils.errors import DiffDyGError


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    @staticmethod
    def choose(gpu: int = 0, precision: str = "auto") -> "Runtime":
        if gpu >= 0 and torch.cuda.is_available():
            if gpu >= torch.cuda.device_count():
                raise DiffDyGError(f"--gpu {gpu} does not exist: this machine has {torch.cuda.device_count()} GPUs.")
            torch.cuda.set_device(gpu)
            device, fast_bfloat16 = torch.device("cuda", gpu), torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            # Without these instructions bfloat16 is emulated, and far slower than float32.
            device, fast_bfloat16 = torch.device("cpu"), torch.cpu._is_avx512_bf16_supported()
            _keep_freed_memory()
        if precision == "auto":
            precision = "bfloat16" if fast_bfloat16 else "float32"
        return Runtime(device, precision)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> AbstractContextManager[Any]:
        # CUDA graphs cannot hold on to autocast's cache of weights.
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16", cache_enabled=False)

    def pairs_per_call(self, floats_per_pair: int) -> int:
        """How many pairs to score at once. On the CPU an activation should stay near the cache's size."""
        return max(2, min(2**14, (2**28 if self.on_gpu else 2**22) // floats_per_pair))

    def hardware(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name(self.device) if self.on_gpu else torch.backends.cpu.get_cpu_capability()
        return {
            "device": self.device.type,
            "processor": name,
            "architecture": platform.machine(),
            "threads": torch.get_num_threads(),
        }


@cache
def convolution_is_faster() -> bool:
    """On AMD, torch's convolutions use AVX-512 and its matrix products do not. Without AVX-512 they are slower."""
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def full_precision(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Turn autocast off for a block."""
    return torch.autocast(tensor.device.type, enabled=False)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and faulting them in again can halve a matmul's speed."""
    if libc := _glibc():
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(trim_threshold, 2**30)


def release_freed_memory() -> None:
    """Give back what a large one-off computation has left in the heap."""
    if libc := _glibc():
        libc.malloc_trim(0)
