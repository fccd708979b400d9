"""The 16-bit types are computed in float32, and autocast leaves everything in float32."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

HALVES = (torch.float16, torch.bfloat16)
Function = TypeVar("Function", bound=Callable[..., Any])


def widened(value: Any) -> Any:
    """A 16-bit tensor or `Ratings` in float32, and anything else as it is."""
    dtype = getattr(value, "dtype", None)
    return value.to(torch.float32) if isinstance(dtype, torch.dtype) and dtype in HALVES else value


def autocasting(tensor: Tensor) -> bool:
    if tensor.is_cpu:
        return torch.is_autocast_enabled("cpu")
    kind = tensor.device.type
    # torch 2.11's compiler cannot trace is_autocast_available.
    known = (
        kind != "meta" if torch.compiler.is_compiling() else torch.amp.is_autocast_available(kind)
    )
    return known and torch.is_autocast_enabled(kind)


def without_autocast(function: Function) -> Function:
    """Under autocast, calls it as autocast calls `torch.cdist`: on float32 copies, with it off."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        for like in (*arguments, *options.values()):
            if isinstance(like, Tensor):
                if not autocasting(like):
                    break
                with torch.autocast(like.device.type, enabled=False):
                    named = {name: widened(value) for name, value in options.items()}
                    return function(*map(widened, arguments), **named)
        return function(*arguments, **options)

    return cast(Function, call)
