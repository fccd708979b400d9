"""The 16-bit types are computed in float32, and autocast leaves everything in float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

HALVES = (torch.float16, torch.bfloat16)

_any_autocast = torch._C._is_any_autocast_enabled


def widened(value: Any) -> Any:
    """A 16-bit tensor in float32, and anything else as it is."""
    return value.float() if isinstance(value, Tensor) and value.dtype in HALVES else value


def autocasting(tensor: Tensor) -> bool:
    if not _any_autocast():  # much the quicker question
        return False
    kind = tensor.device.type
    return kind != "meta" and torch.is_autocast_enabled(kind)


def outside_autocast(function: Callable[..., Any], device: torch.device, *arguments: Any) -> Any:
    """Calls `function` as autocast calls `torch.cdist`: on float32 copies, with autocast off."""
    with torch.autocast(device.type, enabled=False):
        return function(*map(widened, arguments))
