"""Device and precision, chosen from the hardware and applied from outside the models."""

import contextlib
import os
import platform
import shutil
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from utils.errors import DiffDyGError
from utils.progress import note

CPU = torch.device("cpu")
# A call's peak on a GPU, for each number in its largest activation. A test holds every model to these.
SCORING_BYTES, TRAINING_BYTES = 40, 200
# A replayed step keeps its share while validation takes another, and features and indexes need the rest.
_SHARE_PER_CALL = 0.25
_REMEDY = "Install the build of torch for your card and driver (pytorch.org/get-started), or give --gpu -1."


@dataclass(frozen=True)
class Runtime:
    device: torch.device = CPU
    precision: str = "float32"  # or bfloat16, or tf32: float32 with a GPU's faster products
    free_bytes: int = 0  # on a GPU

    @staticmethod
    def choose(gpu: int = 0, precision: str = "auto", gains_from_bfloat16: bool = True) -> "Runtime":
        if gpu < 0 or not _can_use(gpu):
            # Without these instructions bfloat16 is emulated, and far slower than float32.
            fast = gains_from_bfloat16 and _has_avx512() and torch.cpu.get_capabilities().get("avx512_bf16")
            return Runtime(CPU, precision if precision != "auto" else "bfloat16" if fast else "float32")
        torch.cuda.set_device(gpu)
        if precision == "auto" and torch.cuda.get_device_capability(gpu)[0] < 8:
            precision = "float32"
        elif precision == "auto":
            precision = "bfloat16" if gains_from_bfloat16 else "tf32"
        free_bytes = torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu)
        return Runtime(torch.device("cuda", gpu), precision, free_bytes)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> AbstractContextManager[Any]:
        # CUDA graphs cannot hold on to autocast's cache of weights.
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16", cache_enabled=False)

    @contextlib.contextmanager
    def fast_products(self) -> Iterator[None]:
        """TF32 for a forward and backward pass. torch has only a switch for the whole process."""
        if self.precision != "tf32":
            yield
            return
        before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
        try:
            yield
        finally:
            torch.backends.cuda.matmul.allow_tf32 = before

    def pairs_per_call(self, floats_per_pair: int, training: bool = False) -> int:
        """On a GPU a call must fit its memory. On the CPU an activation should stay near the cache's size."""
        floats = 2**22
        if self.on_gpu:
            floats = int(_SHARE_PER_CALL * self.free_bytes) // (TRAINING_BYTES if training else SCORING_BYTES)
        return max(2, min(2**18, floats // floats_per_pair))

    def hardware(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name(self.device) if self.on_gpu else torch.backends.cpu.get_cpu_capability()
        return {
            "device": self.device.type,
            "processor": name,
            "architecture": platform.machine(),
            "threads": torch.get_num_threads(),
        }


def _can_use(gpu: int) -> bool:
    """--gpu 0 falls back to the CPU, because DyGLib's command lines give it on every machine."""
    if torch.cuda.is_available() and gpu >= torch.cuda.device_count():
        raise DiffDyGError(f"--gpu {gpu} does not exist: this machine has {torch.cuda.device_count()} GPUs.")
    obstacle = _obstacle(gpu)
    if obstacle and gpu > 0:
        raise DiffDyGError(obstacle)
    if obstacle:
        _say_once(f"{obstacle} Going on with the CPU.")
    elif gpu > 0 and not torch.cuda.is_available():
        _say_once(f"This machine has no GPU, so --gpu {gpu} takes the CPU.")
    return torch.cuda.is_available() and not obstacle


def _obstacle(gpu: int) -> str:
    """Why torch cannot use an NVIDIA card that is there."""
    if not torch.cuda.is_available():
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if is_hidden or not shutil.which("nvidia-smi"):
            return ""
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built for the CPU only"
        return f"This machine has NVIDIA's driver, but torch {torch.__version__}, {build}, finds no GPU. {_REMEDY}"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=torch.device("cuda", gpu)).add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return f"torch {torch.__version__} cannot run on GPU {gpu} ({cause}). {_REMEDY}"
    return ""


_say_once = cache(note)


def _has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def convolution_is_faster() -> bool:
    """On AMD, torch's convolutions use AVX-512 and its matrix products do not. Without AVX-512 they are slower."""
    return _has_avx512() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def full_precision(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Turn autocast off for a block."""
    return torch.autocast(tensor.device.type, enabled=False)
