"""Autograd for the fused RBF operators."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from shallow_ext import reference
from shallow_ext._core.library import is_recording, operator
from shallow_ext._core.precision import widened
from shallow_ext._ops.distances import squared_distances
from shallow_ext._ops.graph import Gradients, asked_for, needs_graph, only, wanted_bits
from shallow_ext._ops.higher_order import gradients
from shallow_ext._ops.unfused import by_autograd, needs_plain_torch, reference_kernel

_rbf, _rbf_backward = operator("rbf"), operator("rbf_backward")
rbf_linear, _rbf_linear_backward = operator("rbf_linear"), operator("rbf_linear_backward")


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, centers, sigmas, distances = ctx.saved_tensors
    needs = ctx.needs_input_grad[:3]
    if needs_plain_torch(grad):
        function = partial(reference.rbf, kernel=reference_kernel(ctx.kernel))
        return *by_autograd(function, (x, centers, sigmas), [grad], needs), None, None
    if torch.is_grad_enabled():
        needs = asked_for(ctx, (x, centers, sigmas))
        return *gradients(ctx.kernel, (x, centers, sigmas, grad), (), needs), None, None
    found = _rbf_backward(grad, x, centers, sigmas, ctx.kernel, distances, wanted_bits(needs))
    return *only(needs, found), None, None


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None) -> None:
    x, centers, sigmas, ctx.kernel, distances = inputs
    ctx.save_for_backward(x, centers, sigmas, distances)


def _linear_gradients_with_graph(ctx: Any, grad: Tensor) -> Gradients:
    """As for the two layers in turn. Autograd narrows each gradient to its input's dtype."""
    inputs = ctx.saved_tensors
    *needs, needs_weight = asked_for(ctx, inputs)
    x, centers, sigmas, weight, grad = map(widened, (*inputs, grad))
    found: Gradients = [None] * 3
    with torch.autocast(grad.device.type, enabled=False):
        if any(needs):
            found = gradients(ctx.kernel, (x, centers, sigmas, grad @ weight), (), needs)
        if not needs_weight:
            return *found, None
        leading = list(range(grad.dim() - 1))
        values = rbf(x, centers, sigmas, ctx.kernel)
        return *found, torch.tensordot(grad, values, (leading, leading))


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad
    if needs_plain_torch(grad):
        function = partial(reference.rbf_linear, kernel=ctx.kernel)
        grads = by_autograd(function, ctx.saved_tensors, [grad], needs[:4])
    elif torch.is_grad_enabled():
        grads = _linear_gradients_with_graph(ctx, grad)
    else:
        found = _rbf_linear_backward(grad, *ctx.saved_tensors, ctx.kernel, wanted_bits(needs[:4]))
        grads = only(needs[:4], found)
    # Autograd sums a gradient down to its input's shape.
    return *grads, grad if needs[4] else None, None


def _linear_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None) -> None:
    ctx.kernel = inputs[5]
    ctx.save_for_backward(*inputs[:4])


torch.library.register_autograd("shallow_ext::rbf", _backward, setup_context=_save)
torch.library.register_autograd(
    "shallow_ext::rbf_linear", _linear_backward, setup_context=_linear_save
)


def keeping_pays(rows: int, centers: int, features: int) -> bool:
    """Whether all distances take little memory beside the points, and long to find again."""
    return features > 95 and 4096 <= rows * centers <= 4 * (rows + centers) * features


def keeps_distances(x: Tensor, centers: Tensor) -> bool:
    if centers.dim() != 2 or centers.shape[1] == 0:
        return False
    count, features = centers.shape
    # The GPU's fused_mma kernels have no use for them.
    if features <= 128 and x.is_cuda and x.element_size() <= 4:
        return False
    rows = x.numel() // features
    if x.element_size() == 2 and min(rows, count) < 128:  # widening the points would cost more
        return False
    return keeping_pays(rows, count, features)


def rbf(x: Tensor, centers: Tensor, sigmas: Tensor, kernel: str) -> Tensor:
    kept = None
    if not is_recording() and needs_graph(x, centers, sigmas) and keeps_distances(x, centers):
        kept = squared_distances(widened(x.detach()), widened(centers.detach()))
    return _rbf(x, centers, sigmas, kernel, kept)
