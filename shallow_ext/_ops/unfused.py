"""Backward passes that run the function again and leave its derivatives to autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.library import under_transform
from shallow_ext._core.private import is_batched_gradient, under_forward_ad
from shallow_ext._ops.graph import Gradients
from shallow_ext.reference.radial import Kernel

SCALED_DISTANCE = "scaled_distance"  # the operators' name for the u that a callable takes
SQUARED_DISTANCE = "squared_distance"


def reference_kernel(name: str) -> Kernel:
    """What the reference takes for an operator's `kernel`."""
    return torch.positive if name == SCALED_DISTANCE else name


def is_transformed(*tensors: Tensor | None) -> bool:
    """Whether these come under vmap, as with `vectorize=True`, or under forward-mode AD."""
    return under_transform() or any(t is not None and is_batched_gradient(t) for t in tensors)


def needs_plain_torch(*tensors: Tensor | None) -> bool:
    """Whether a kernel, or a Function around it, would silently lose their graph or tangent."""
    return is_transformed(*tensors) if torch.is_grad_enabled() else under_forward_ad()


def vjp(
    outputs: Gradients,
    weights: Gradients,
    inputs: Sequence[Any],
    needs: Sequence[bool],
    graph: bool,
) -> Gradients:
    """The gradients of Σ outputs * weights, one for each of `needs`."""
    pairs = [
        (out, weight)
        for out, weight in zip(outputs, weights, strict=True)
        if out is not None and out.requires_grad
    ]
    wanted = [tensor for tensor, needed in zip(inputs, needs, strict=False) if needed]
    if not pairs or not wanted:
        return [None] * len(needs)
    varying, factors = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(varying, wanted, factors, None, graph, allow_unused=True))
    return [next(found) if needed else None for needed in needs]


def by_autograd(
    function: Callable[..., Gradients | Tensor],
    inputs: Sequence[Any],
    weights: Gradients,
    needs: Sequence[bool],
) -> Gradients:
    """`vjp` through function(*inputs), with a graph if grad mode is on."""
    graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(inputs[0].device.type, enabled=False):
        # Fresh views keep each gradient partial, even if one input was computed from another.
        views: list[Any] = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        out = function(*views)
        return vjp([out] if isinstance(out, Tensor) else out, weights, views, needs, graph)
