"""Argument checks. Those that csrc/ops/ has too are for the paths that never reach a kernel."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_tensors(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise TypeError(
                f"{name} has type {type(value).__name__}, but must be a torch.Tensor; "
                "torch.as_tensor makes one of an array or a list"
            )


def check_optional_tensors(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            check_tensors(**{name: value})


def check_float64(device: Any) -> None:
    try:
        torch.ones(1, dtype=torch.float64, device=device)
    except TypeError:
        raise ValueError(f"device {device} has no float64, which this needs; use cpu") from None


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def check_floating(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in _FLOATS:
        raise ValueError(
            f"{name} has dtype {_dtype(tensor)}, but must be float16, bfloat16, float32 or float64"
        )


def check_like(name: str, tensor: Tensor, owner_name: str, owner: Tensor) -> None:
    if tensor.device != owner.device:
        raise ValueError(
            f"{name} is on {tensor.device}, but {owner_name} is on {owner.device}; "
            "they must be on the same device"
        )
    if tensor.dtype != owner.dtype:
        raise ValueError(
            f"{name} has dtype {_dtype(tensor)}, but must be {_dtype(owner)} "
            f"to go with {owner_name}"
        )


def check_shape(name: str, tensor: Any, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must be {shape}")


def check_matrix(name: str, tensor: Tensor, axes: str) -> None:
    if tensor.dim() != 2:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must be {axes}")


def check_last_axis(name: str, shape: tuple[int, ...], size: int, what: str) -> None:
    if len(shape) == 0 or shape[-1] != size:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but its last axis must hold {size} {what}"
        )


def check_pairs(x: Tensor, centers: Tensor, sigmas: Tensor | None) -> None:
    check_tensors(x=x, centers=centers)
    check_optional_tensors(sigmas=sigmas)
    check_floating("x", x)
    check_like("centers", centers, "x", x)
    check_matrix("centers", centers, "(centres, features)")
    if centers.shape[1] == 0:
        raise ValueError("centers has no features, but needs at least one")
    check_last_axis("x", x.shape, centers.shape[1], "features, as centers does")
    if sigmas is not None:
        check_like("sigmas", sigmas, "x", x)
        check_shape("sigmas", sigmas, centers.shape[0])


def check_output_layer(x: Tensor, centers: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_tensors(weight=weight)
    check_optional_tensors(bias=bias)
    check_matrix("weight", weight, "(outputs, centres)")
    check_like("weight", weight, "x", x)
    check_shape("weight", weight, weight.shape[0], centers.shape[0])
    if bias is not None:
        check_like("bias", bias, "x", x)
        check_shape("bias", bias, weight.shape[0])


def check_counts(least: int, **counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral):
            raise TypeError(f"{name} is {count!r}, but must be a whole number")
        if int(count) < least:
            raise ValueError(f"{name} is {count}, but must be {least} or more")


def check_mask(name: str, mask: Tensor, like: Any) -> None:
    """That it broadcasts to `like`, which has a shape and a device."""
    check_tensors(**{name: mask})
    if mask.dtype != torch.bool:
        raise TypeError(f"{name} has dtype {_dtype(mask)}, but must be a mask; use {name}.bool()")
    if mask.device != like.device:
        raise ValueError(f"{name} is on {mask.device}, but the batch is on {like.device}")
    sizes = zip(reversed(mask.shape), reversed(like.shape), strict=False)
    if mask.dim() > len(like.shape) or any(size not in (1, whole) for size, whole in sizes):
        raise ValueError(
            f"{name} has shape {tuple(mask.shape)}, but must broadcast to {tuple(like.shape)}"
        )


def check_weights(
    W: Tensor,
    a: Tensor | None,
    b: Tensor | None,
    U: Tensor | None = None,
    log_sigma: Tensor | None = None,
) -> None:
    check_tensors(W=W)
    check_optional_tensors(a=a, b=b, U=U, log_sigma=log_sigma)
    check_floating("W", W)
    if W.dim() != 3 or W.shape[2] < 2 or log_sigma is not None:
        check_matrix(
            "W", W, "(hidden units, visible units), and then 2 or more states if categorical"
        )
    sizes = W.shape[:1], W.shape[1:], W.shape[1:]
    for (name, bias), shape in zip(
        {"a": a, "b": b, "log_sigma": log_sigma}.items(), sizes, strict=True
    ):
        if bias is not None:
            check_like(name, bias, "W", W)
            check_shape(name, bias, *(shape if bias.dim() == len(shape) else (1, *shape)))
    if U is not None:
        check_like("U", U, "W", W)
        check_shape("U", U, *W.shape[:2])
