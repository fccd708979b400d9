"""Squared distances, differentiable to any order without a rows × centres × features tensor.

Three maps are each other's derivatives. With pairs of points p = (x, c) and q = (y, d):

    distances(p)[n, k]   = |x[n] - c[k]|²
    gradients(w, p)      = the gradient in p of Σ w * distances(p)
    products(p, q)[n, k] = 2 (x[n] - c[k]) · (y[n] - d[k])
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.library import operator
from shallow_ext._core.precision import widened
from shallow_ext._ops.graph import Gradients, asked_for, only, wanted_bits
from shallow_ext._ops.unfused import is_transformed, needs_plain_torch

_PAIRS_AT_ONCE = 2**24  # in a float64 temporary
squared_distances = operator("squared_distances")
_backward_kernel, _directional = operator("squared_distances_backward"), operator("rbf_directional")


def _gradients(weights: Tensor, x: Tensor, centers: Tensor, needs: Sequence[bool]) -> Gradients:
    return tuple(only(needs, _backward_kernel(weights, x, centers, wanted_bits(needs))))


def _gradients_if(needs: Sequence[bool], weights: Tensor, x: Any, centers: Any) -> Gradients:
    """One of the points may be None, which stands for zeros."""
    if not any(needs):
        return None, None
    if x is None:
        x = centers.new_zeros(*weights.shape[:-1], centers.shape[1])
    if centers is None:
        centers = x.new_zeros(weights.shape[-1], x.shape[-1])
    if needs_plain_torch(weights, x, centers):
        terms = 2 * weights.unsqueeze(-1) * (widened(x).unsqueeze(-2) - widened(centers))
        return only(needs, (terms.sum(-2), -terms.reshape(-1, *centers.shape).sum(0)))
    if torch.is_grad_enabled():
        return _Gradients.apply(weights, x, centers, needs)
    return _gradients(weights, x, centers, needs)


def _products(x: Tensor, c: Tensor, y: Tensor | None, d: Tensor | None) -> Tensor:
    if not x.is_cpu:
        return _expanded_products(x, c, y, d)
    # For the gradient and the widths, on which the result does not depend.
    ones = c.new_ones(len(c))
    grad = ones.expand(*x.shape[:-1], -1)
    return _directional(grad, x, c, ones, "squared_distance", y, d, None, None, 8)[3]


def _expanded_products(x: Tensor, c: Tensor, y: Tensor | None, d: Tensor | None) -> Tensor:
    """Expanded into one matrix product. Its terms cancel, so it is in float64."""
    shape, dtype = (*x.shape[:-1], c.shape[0]), x.dtype
    x = x.reshape(-1, c.shape[1])
    if dtype == torch.float64:  # with no digits to spare
        origin = c.nanmean(0)
        x, c = x - origin, c - origin
    lefts, rights = [], []
    if y is None:
        per_row = x.new_zeros(len(x), 1, dtype=torch.float64)
    else:
        y = y.reshape(x.shape).double()
        per_row, lefts, rights = (x * y).sum(1, keepdim=True), [y], [c.double()]
    if d is not None:
        d = d.double()
        lefts += [x.double(), x.new_ones(len(x), 1, dtype=torch.float64)]
        rights += [d, -(c * d).sum(1, keepdim=True)]
    left, right = (
        parts[0] if len(parts) == 1 else torch.cat(parts, 1) for parts in (lefts, rights)
    )
    rows = max(_PAIRS_AT_ONCE // max(len(c), 1), 64)
    if len(x) <= rows or is_transformed(y, d):
        return torch.addmm(per_row, left, right.t(), beta=2, alpha=-2).to(dtype).view(shape)
    out = x.new_empty(len(x), len(c))
    for piece, own, factors in zip(*(t.split(rows) for t in (out, per_row, left)), strict=True):
        piece.copy_(torch.addmm(own, factors, right.t(), beta=2, alpha=-2))
    return out.view(shape)


class _Gradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, x: Tensor, centers: Tensor, needs: Any) -> Gradients:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(weights, x, centers)
        return _gradients(weights, x, centers, needs)

    @staticmethod
    def backward(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if tangents[0] is None and tangents[1] is None:
            return None, None, None, None
        weights, *points = inputs = ctx.saved_tensors
        needs = asked_for(ctx, inputs)
        products = _Products.apply if torch.is_grad_enabled() else _products
        if needs_plain_torch(*tangents):
            products = _expanded_products
        grad_weights = products(*points, *tangents) if needs[0] else None
        return grad_weights, *_gradients_if(needs[1:], weights, *tangents), None


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *points: Any) -> Tensor:
        ctx.save_for_backward(*points)
        return _products(*points)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        x, c, y, d = inputs = ctx.saved_tensors
        needs = asked_for(ctx, inputs)
        return *_gradients_if(needs[:2], weights, y, d), *_gradients_if(needs[2:], weights, x, c)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor | None) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    points = ctx.saved_tensors
    # While torch.compile traces this, the pass that is running is not the one that will be.
    needs = ctx.needs_input_grad if torch.compiler.is_compiling() else asked_for(ctx, points)
    return tuple(_gradients_if(needs, grad, *points))


torch.library.register_autograd("shallow_ext::squared_distances", _backward, setup_context=_save)
