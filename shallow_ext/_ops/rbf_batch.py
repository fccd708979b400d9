"""Autograd for the operator that serves every form."""

from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.library import is_recording, operator, under_transform
from shallow_ext._ops import higher_order
from shallow_ext._ops import rbf as plain
from shallow_ext._ops.directional import MOST_FULL_FEATURES, Request
from shallow_ext._ops.graph import asked_for, needs_graph, only, wanted_bits
from shallow_ext._ops.unfused import SCALED_DISTANCE, SQUARED_DISTANCE
from shallow_ext.reference.radial import Kernel
from shallow_ext.reference.rbf import rbf_batch as _reference

_forward, _backward_kernel = operator("rbf_batch"), operator("rbf_batch_backward")


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.kernel, ctx.reduction = inputs
    out, *per_row = output
    if ctx.reduction == "softmax" and tensors[4] is not None:
        # As after any linear layer, the caller may write into it.
        out = out.clone()
    ctx.mark_non_differentiable(*per_row)
    ctx.save_for_backward(None if ctx.reduction == "sum" else out, *per_row, *tensors)


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad[:5]
    if higher_order.is_differentiated():
        request = Request(ctx.kernel, ctx.reduction, (*asked_for(ctx, saved[3:8]), False))
        return *higher_order.gradients(request, (*saved[3:8], grad)), None, None
    found = _backward_kernel(grad, *saved, ctx.kernel, ctx.reduction, wanted_bits(needs))
    return *only(needs, found), None, None, None


torch.library.register_autograd("shallow_ext::rbf_batch", _backward, setup_context=_save)


def _kept_distances(x: Tensor, centers: Tensor, scales: Tensor, *rest: Any) -> Tensor | None:
    trains = x.is_cpu and not is_recording() and needs_graph(x, centers, scales, *rest)
    # Whitening doubles what a feature costs.
    if not (
        trains
        and plain.keeping_pays(x.shape[1], centers.shape[1], x.shape[2] * min(scales.dim() - 1, 2))
    ):
        return None
    with torch.no_grad():
        return _forward(x, centers, scales, None, None, None, SQUARED_DISTANCE, "sum")[0]


def rbf_batch(
    x: Tensor,
    centers: Tensor,
    scales: Tensor,
    log_weights: Tensor | None,
    weight: Tensor | None,
    kernel: Kernel,
    reduction: str,
) -> Tensor:
    """`reference.rbf.rbf_batch`, by the quickest operator. A callable `kernel` stands for u."""
    if scales.dim() == 4 and x.shape[-1] > MOST_FULL_FEATURES:
        return _reference(x, centers, scales, log_weights, weight, kernel, reduction)
    name = kernel if isinstance(kernel, str) else SCALED_DISTANCE
    if under_transform():
        return higher_order.result(name, reduction, x, centers, scales, log_weights, weight)
    if scales.dim() > 2 or reduction != "sum" or x.shape[0] != 1:
        inputs = x, centers, scales, log_weights, weight
        return _forward(*inputs, _kept_distances(*inputs), name, reduction)[0]
    points = x, centers.squeeze(0), scales.squeeze(0)
    if weight is None:
        return plain.rbf(*points, name)
    return plain.rbf_linear(*points, weight.squeeze(0), None, name)
