"""Autograd for the fused RBF operators.

Each operator's derivative is registered, which torch.compile and torch.export need. Eager calls go
through an autograd.Function with the same backward pass, because that halves the overhead.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shallow_ext._ops.distances import squared_distances
from shallow_ext._ops.graph import asked_for
from shallow_ext._ops.library import ops
from shallow_ext.reference.rbf import rbf_linear_over, rbf_over

_rbf, _rbf_backward = ops.rbf.default, ops.rbf_backward.default
_rbf_linear, _rbf_linear_backward = ops.rbf_linear.default, ops.rbf_linear_backward.default
_below_autograd = torch._C._AutoDispatchBelowAutograd
_is_compiling = torch.compiler.is_compiling
_is_grad_enabled = torch.is_grad_enabled
_any_requires_grad = torch._C._any_requires_grad


def _gradients_with_graph(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], needs: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """For `create_graph=True`: autograd's own gradients of an unfused form of the function."""
    # Fresh views keep each gradient partial, even if one input was computed from another.
    inputs = [tensor.view_as(tensor) for tensor in inputs]
    wanted = [tensor for tensor, needed in zip(inputs, needs, strict=False) if needed]
    if not wanted:
        return [None] * len(inputs)
    with torch.autocast(grad.device.type, enabled=False):
        out = function(*inputs)
        found = iter(torch.autograd.grad(out, wanted, grad, create_graph=True))
    return [next(found) if needed else None for needed in needs[: len(inputs)]]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, centers, sigmas, distances = ctx.saved_tensors
    needs = ctx.needs_input_grad
    if _is_grad_enabled():
        grads = _gradients_with_graph(
            partial(rbf_over, squared_distances, kernel=ctx.kernel),
            (x, centers, sigmas),
            asked_for(ctx, (x, centers, sigmas)),
            grad,
        )
        return *grads, None, None
    wanted = needs[0] + 2 * needs[1] + 4 * needs[2]
    grads = _rbf_backward(grad, x, centers, sigmas, ctx.kernel, distances, wanted)
    return (
        grads[0] if needs[0] else None,
        grads[1] if needs[1] else None,
        grads[2] if needs[2] else None,
        None,
        None,
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None) -> None:
    x, centers, sigmas, ctx.kernel, distances = inputs
    ctx.save_for_backward(x, centers, sigmas, distances)


class _Rbf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _save(ctx, inputs, None)
        with _below_autograd():
            return _rbf(*inputs)

    backward = staticmethod(_backward)  # type: ignore[assignment]


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    inputs, needs = ctx.saved_tensors, ctx.needs_input_grad
    if _is_grad_enabled():
        grads = _gradients_with_graph(
            partial(rbf_linear_over, squared_distances, bias=None, kernel=ctx.kernel),
            inputs,
            asked_for(ctx, inputs),
            grad,
        )
    else:
        wanted = needs[0] + 2 * needs[1] + 4 * needs[2] + 8 * needs[3]
        found = _rbf_linear_backward(grad, *inputs, ctx.kernel, wanted)
        grads = [one if needed else None for one, needed in zip(found, needs, strict=False)]
    # Autograd sums a gradient down to its input's shape.
    return *grads, grad if needs[4] else None, None


def _linear_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None) -> None:
    ctx.kernel = inputs[5]
    ctx.save_for_backward(*inputs[:4])


class _RbfLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _linear_save(ctx, inputs, None)
        with _below_autograd():
            return _rbf_linear(*inputs)

    backward = staticmethod(_linear_backward)  # type: ignore[assignment]


torch.library.register_autograd(_rbf, _backward, setup_context=_save)
torch.library.register_autograd(_rbf_linear, _linear_backward, setup_context=_linear_save)

# Function.apply first spends microseconds preparing for torch.func, which never gets this far.
_apply_rbf = super(torch.autograd.Function, _Rbf).apply  # type: ignore[misc]
_apply_rbf_linear = super(torch.autograd.Function, _RbfLinear).apply  # type: ignore[misc]


def is_wide(x: Tensor, centers: Tensor) -> bool:
    """Whether all distances take little memory beside the points, and long to find again."""
    if centers.dim() != 2 or centers.shape[1] <= (128 if x.is_cuda else 95):
        return False
    count, features = centers.shape
    rows = x.numel() // features
    return 4096 <= rows * count <= 4 * (rows + count) * features


def rbf(x: Tensor, centers: Tensor, sigmas: Tensor, kernel: str) -> Tensor:
    if _is_compiling():
        return _rbf(x, centers, sigmas, kernel, None)
    if _is_grad_enabled() and _any_requires_grad(x, centers, sigmas):
        distances = None
        if is_wide(x, centers) and x.element_size() >= 4:
            distances = squared_distances(x.detach(), centers.detach())
        return _apply_rbf(x, centers, sigmas, kernel, distances)
    with _below_autograd():
        return _rbf(x, centers, sigmas, kernel, None)


def rbf_linear(*inputs: Any) -> Tensor:
    if _is_compiling():
        return _rbf_linear(*inputs)
    if _is_grad_enabled() and _any_requires_grad(*inputs):
        return _apply_rbf_linear(*inputs)
    with _below_autograd():
        return _rbf_linear(*inputs)
