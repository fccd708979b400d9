"""Loads the compiled libraries, and knows where their kernels can run."""

import ctypes
import functools
import importlib.metadata
import importlib.util
import os
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.errors import with_typed_errors
from shallow_ext._core.private import under_forward_ad, under_torch_func

try:
    import shallow_ext._C as _C
except ImportError as error:
    raise ImportError(
        f"shallow_ext's compiled library did not load ({error}). Build it by running "
        "`pip install .` in the source folder, with this Python and torch 2.10 or later."
    ) from error

if _cap := os.environ.get("SHALLOW_EXT_CPU_ISA"):
    _C.cap_isa(_cap)

ops = torch.ops.shallow_ext


def operator(name: str) -> Callable[..., Any]:
    """The way to call an operator: its errors have their proper types under every torch."""
    return with_typed_errors(getattr(ops, name).default)


@functools.cache
def _cuda_library() -> ctypes.CDLL | None:
    """Opening it registers the CUDA kernels. None if they were not built."""
    spec = importlib.util.find_spec("shallow_ext._C_cuda")
    if spec is None:
        return None
    try:
        library = ctypes.CDLL(spec.origin)
    except OSError as error:
        raise ImportError(
            f"shallow_ext's CUDA library did not load ({error}). Reinstall with `pip install .`, "
            "or with SHALLOW_EXT_CUDA=0 to do without it."
        ) from error
    library.shallow_ext_cuda_architectures.restype = ctypes.c_char_p
    return library


if torch.version.cuda:
    _cuda_library()


def cuda_kernels_fit(index: int) -> bool:
    library = _cuda_library() if torch.version.cuda else None
    return library is not None and bool(library.shallow_ext_cuda_usable(index))


_checked_gpus: dict[int, bool] = {}


@torch.compiler.assume_constant_result
def _gpu_has_kernels(index: int) -> bool:
    if index not in _checked_gpus:
        _checked_gpus[index] = cuda_kernels_fit(index)
        if not _checked_gpus[index]:
            warnings.warn(
                f"shallow_ext has no CUDA kernels that run on cuda:{index}, so it is using its "
                "slower pure-torch path. To build them, put an nvcc of 12.0 or later that your "
                "driver supports on PATH, and run `SHALLOW_EXT_CUDA=1 pip install .` in the source "
                "folder on this machine.",
                stacklevel=4,
            )
    return _checked_gpus[index]


_is_tracing = getattr(torch.jit, "is_tracing", lambda: False)  # torch.jit is on its way out


def is_recording() -> bool:
    """Whether calls are going into a graph, which must hold the operators themselves."""
    return torch.compiler.is_compiling() or _is_tracing()


def under_transform() -> bool:
    """Whether torch.func or forward-mode AD is at work."""
    return under_torch_func() or under_forward_ad()


def is_plain_call() -> bool:
    """Whether tensors hold plain values, which Python may read."""
    return not (is_recording() or under_transform())


def has_kernels(tensor: Tensor) -> bool:
    """Whether its device has."""
    return tensor.is_cpu or (
        _gpu_has_kernels(tensor.device.index) if tensor.is_cuda else tensor.is_meta
    )


def use_kernels(tensor: Tensor) -> bool:
    """Whether a call on this tensor may go straight to an operator."""
    # Custom operators give silent zeros under forward-mode AD and some stacks of transforms.
    return not under_transform() and has_kernels(tensor)


def build_info() -> dict[str, Any]:
    """What was built, and which kernels are in use."""
    library = _cuda_library()
    built = library.shallow_ext_cuda_architectures().decode().split(",") if library else []
    return {
        "version": importlib.metadata.version("shallow_ext"),
        "torch": str(torch.__version__),
        "torch_cuda": torch.version.cuda,
        "cpu_isa": _C.active_isa(),
        "cpu_isas_supported": _C.supported_isas(),
        "threads": torch.get_num_threads(),
        "cuda_architectures": [f"sm_{int(number) // 10}" for number in built],
        "gpus": [
            {"name": torch.cuda.get_device_name(index), "kernels": cuda_kernels_fit(index)}
            for index in range(torch.cuda.device_count())
        ],
    }
