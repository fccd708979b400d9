"""Autograd for the fused RBF operators."""

from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.library import is_recording, operator
from shallow_ext._core.precision import widened
from shallow_ext._ops.directional import Request
from shallow_ext._ops.distances import squared_distances
from shallow_ext._ops.graph import Gradients, asked_for, needs_graph, only, wanted_bits
from shallow_ext._ops.higher_order import gradients, is_differentiated

_rbf, _rbf_backward = operator("rbf"), operator("rbf_backward")
rbf_linear, _rbf_linear_backward = operator("rbf_linear"), operator("rbf_linear_backward")


def _differentiable_gradients(ctx: Any, grad: Tensor, *inputs: Any) -> Gradients:
    """In x, centers, sigmas and weight. Autograd narrows each to its input's dtype."""
    needs = asked_for(ctx, inputs)
    x, grad = (widened(t).reshape(1, t.shape[:-1].numel(), t.shape[-1]) for t in (inputs[0], grad))
    centers, sigmas, weight = (t if t is None else widened(t).unsqueeze(0) for t in inputs[1:])
    request = Request(ctx.kernel, "sum", (*needs[:3], False, needs[3], False))
    found = gradients(request, (x, centers, sigmas, None, weight, grad))
    pairs = zip((*found[:3], found[4]), inputs, strict=True)
    return [term if term is None else term.reshape(tensor.shape) for term, tensor in pairs]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, centers, sigmas, distances = ctx.saved_tensors
    if is_differentiated():
        return *_differentiable_gradients(ctx, grad, x, centers, sigmas, None), None
    needs = ctx.needs_input_grad[:3]
    found = _rbf_backward(grad, x, centers, sigmas, ctx.kernel, distances, wanted_bits(needs))
    return *only(needs, found), None, None


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None) -> None:
    x, centers, sigmas, ctx.kernel, distances = inputs
    ctx.save_for_backward(x, centers, sigmas, distances)


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad
    if is_differentiated():
        grads = _differentiable_gradients(ctx, grad, *ctx.saved_tensors)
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
