"""The backward pass of `rbf` under `create_graph=True`, differentiable to any order.

A *move* is a direction in (x, centers, sigmas), with None for a part that stays still. Everything
here is a gradient, in those three and in `grad`, of

    Σ grad * (the derivative of the activations along each of some moves).

With no moves, that is the usual backward pass. Its own backward pass has one move more, and so on.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from shallow_ext._ops.distances import squared_distances
from shallow_ext._ops.graph import Gradients, as_bits, asked_for, only
from shallow_ext._ops.library import ops
from shallow_ext.reference.rbf import rbf_over

_MOST_MOVES = 4  # that the kernel takes
_Move = Sequence[Tensor | None]
_backward, _directional = ops.rbf_backward.default, ops.rbf_directional.default


def gradients(
    kernel: str, inputs: Sequence[Tensor], moves: Sequence[_Move], needs: Sequence[bool]
) -> Gradients:
    """One for each of `needs`, which follows `inputs`: x, centers, sigmas and perhaps grad."""
    if not any(needs):
        return [None] * len(needs)
    if not (inputs[0].is_cpu and _has_kernel(moves)):
        return _unfused(kernel, inputs, moves, needs)
    if torch.is_grad_enabled():
        return _Fused.apply(kernel, needs, *inputs, *(part for move in moves for part in move))
    return _fused(kernel, inputs, moves, needs)


def _has_kernel(moves: Sequence[_Move]) -> bool:
    only_x = all(centers is None and sigmas is None for _, centers, sigmas in moves)
    return len(moves) <= (_MOST_MOVES if only_x else 1)


def _fused(
    kernel: str, inputs: Sequence[Tensor], moves: Sequence[_Move], needs: Sequence[bool]
) -> Gradients:
    *points, grad = inputs
    if not moves:
        return only(needs, _backward(grad, *points, kernel, None, as_bits(*needs)))
    more = [x for x, _, _ in moves[1:] if x is not None]
    more_x = torch.stack(more) if more else None
    return only(needs, _directional(grad, *points, kernel, *moves[0], more_x, as_bits(*needs)))


def _unfused(
    kernel: str, inputs: Sequence[Tensor], moves: Sequence[_Move], needs: Sequence[bool]
) -> Gradients:
    """By autograd, through fused distances and torch's own elementwise operations."""
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(inputs[0].device.type, enabled=False):
        # Fresh views keep each gradient partial, even if one input was computed from another.
        x, centers, sigmas, grad = views = [tensor.view_as(tensor) for tensor in inputs]
        found: Gradients = [rbf_over(squared_distances, x, centers, sigmas, kernel)]
        weights: _Move = [grad]
        for move in moves:
            found = _pulled_back(found, weights, views, [part is not None for part in move], True)
            weights = move
        return _pulled_back(found, weights, views, needs, keeps_graph)


def _pulled_back(
    outputs: Gradients, weights: _Move, inputs: list[Tensor], needs: Sequence[bool], graph: bool
) -> Gradients:
    """The gradients of Σ outputs * weights."""
    pairs = [
        (out, weight)
        for out, weight in zip(outputs, weights, strict=True)
        if out is not None and out.requires_grad
    ]
    if not pairs:
        return [None] * len(needs)
    wanted = [tensor for tensor, needed in zip(inputs, needs, strict=False) if needed]
    varying, factors = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(varying, wanted, factors, None, graph, allow_unused=True))
    return [next(found) if needed else None for needed in needs]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: str, needs: Sequence[bool], *tensors: Any) -> Any:
        ctx.kernel = kernel
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(_fused(kernel, tensors[:4], _moves_among(tensors), needs))

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, move = ctx.saved_tensors, incoming[:3]
        needs, moves = asked_for(ctx, tensors), _moves_among(tensors)
        totals: list[Tensor | None] = [None] * len(tensors)

        def add(start: int, count: int, grad: Tensor, along: list[_Move]) -> None:
            wanted = needs[start : start + count]
            found = gradients(ctx.kernel, (*tensors[:3], grad), along, wanted)
            for place, term in enumerate(found, start):
                if term is not None:
                    total = totals[place]
                    totals[place] = term if total is None else total + term

        def add_all(count: int, grad: Tensor, more: list[_Move]) -> None:
            add(0, count, grad, moves + more)
            for n in range(len(moves)):  # the sum is linear in each move
                add(4 + 3 * n, 3, grad, moves[:n] + moves[n + 1 :] + more)

        if any(part is not None for part in move):
            add_all(4, tensors[3], [move])
        if len(incoming) == 4 and incoming[3] is not None:  # takes the place of `grad`
            add_all(3, incoming[3], [])
        return None, None, *totals


def _moves_among(tensors: Sequence[Any]) -> list[_Move]:
    return [tensors[start : start + 3] for start in range(4, len(tensors), 3)]
