"""The backward pass of `rbf` under `create_graph=True`, differentiable to any order.

A tangent is a direction in (x, centers, sigmas), with None for a part that stays still. Everything
here is a gradient, in those three and in `grad`, of

    Σ grad * (the derivative of the activations along each of some tangents).

With no tangents, that is the usual backward pass. Its own backward pass has one tangent more.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shallow_ext import reference
from shallow_ext._core.library import operator
from shallow_ext._ops.graph import Gradients, asked_for, only, wanted_bits
from shallow_ext._ops.unfused import by_autograd, needs_plain_torch, reference_kernel, vjp
from shallow_ext.reference.rbf import rbf_over

_MOST_TANGENTS = 4  # that the kernel takes
_Tangent = Sequence[Tensor | None]
_backward, _directional = operator("rbf_backward"), operator("rbf_directional")


def gradients(
    kernel: str, inputs: Sequence[Tensor], tangents: Sequence[_Tangent], needs: Sequence[bool]
) -> Gradients:
    """One for each of `needs`, which follows `inputs`: x, centers, sigmas and perhaps grad."""
    if not any(needs):
        return [None] * len(needs)
    if not (inputs[0].is_cpu and _has_kernel(tangents)):
        # The operator itself, which also works under vmap.
        rbf = partial(rbf_over, operator("squared_distances"), kernel=reference_kernel(kernel))
        return _nested(rbf, inputs, tangents, needs)
    if torch.is_grad_enabled():
        return _Fused.apply(
            kernel, needs, *inputs, *(part for tangent in tangents for part in tangent)
        )
    return _fused(kernel, inputs, tangents, needs)


def _is_of_x_alone(tangent: _Tangent) -> bool:
    return tangent[1] is None and tangent[2] is None


def _has_kernel(tangents: Sequence[_Tangent]) -> bool:
    return (
        len(tangents) <= _MOST_TANGENTS and len(tangents) - sum(map(_is_of_x_alone, tangents)) <= 1
    )


def _fused(
    kernel: str, inputs: Sequence[Tensor], tangents: Sequence[_Tangent], needs: Sequence[bool]
) -> Gradients:
    *points, grad = inputs
    wanted = wanted_bits(needs)
    if not tangents:
        return only(needs, _backward(grad, *points, kernel, None, wanted))
    first, *others = sorted(tangents, key=_is_of_x_alone)  # their order does not matter
    more = [x for x, _, _ in others if x is not None]
    more_x = torch.stack(more) if more else None
    return only(needs, _directional(grad, *points, kernel, *first, more_x, wanted))


def _nested(
    rbf: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    tangents: Sequence[_Tangent],
    needs: Sequence[bool],
) -> Gradients:
    """What `gradients` returns, by differentiating `rbf` once for each tangent and once more."""

    def all_but_last(*views: Tensor) -> Gradients:
        found: Gradients = [rbf(*views[:3])]
        for weights, tangent in zip([views[3:], *tangents], tangents, strict=False):
            found = vjp(found, weights, views, [part is not None for part in tangent], True)
        return found

    return by_autograd(all_but_last, inputs, tangents[-1] if tangents else inputs[3:], needs)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: str, needs: Sequence[bool], *tensors: Any) -> Any:
        ctx.kernel = kernel
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(_fused(kernel, tensors[:4], _tangents_among(tensors), needs))

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, tangent = ctx.saved_tensors, incoming[:3]
        needs, tangents = asked_for(ctx, tensors), _tangents_among(tensors)
        if needs_plain_torch(*incoming):
            rbf = partial(reference.rbf, kernel=reference_kernel(ctx.kernel))
            used = [part is not None for part in incoming]

            def again(*views: Any) -> Gradients:
                return _nested(rbf, views[:4], _tangents_among(views), used)

            return None, None, *by_autograd(again, tensors, incoming, needs)
        totals: list[Tensor | None] = [None] * len(tensors)

        def add(start: int, count: int, grad: Tensor, along: list[_Tangent]) -> None:
            wanted = needs[start : start + count]
            found = gradients(ctx.kernel, (*tensors[:3], grad), along, wanted)
            for place, term in enumerate(found, start):
                if term is not None:
                    total = totals[place]
                    totals[place] = term if total is None else total + term

        def add_all(count: int, grad: Tensor, more: list[_Tangent]) -> None:
            add(0, count, grad, tangents + more)
            for n in range(len(tangents)):  # the sum is linear in each tangent
                add(4 + 3 * n, 3, grad, tangents[:n] + tangents[n + 1 :] + more)

        if any(part is not None for part in tangent):
            add_all(4, tensors[3], [tangent])
        if len(incoming) == 4 and incoming[3] is not None:  # takes the place of `grad`
            add_all(3, incoming[3], [])
        return None, None, *totals


def _tangents_among(tensors: Sequence[Any]) -> list[_Tangent]:
    return [tensors[start : start + 3] for start in range(4, len(tensors), 3)]
