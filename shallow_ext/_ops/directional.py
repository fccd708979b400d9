"""The values of an RBF function's derivatives, of any order, with no graph.

A tangent is a direction in (x, centers, scales, log_weights), with None for a part that stays
still. Everything here is a gradient, in those four, in `weight` and in `grad`, of

    Σ grad * (the derivative of the result along each of some tangents).

With no tangents, the gradient in `grad` is the result, and the others are the usual backward pass.
Tensors are lined up as for `reference.rbf.rbf_batch`.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from shallow_ext._core.library import operator, under_transform
from shallow_ext._core.tensors import untracked
from shallow_ext._ops.graph import Gradients, only, wanted_bits
from shallow_ext._ops.unfused import SQUARED_DISTANCE, by_autograd, reference_kernel, vjp
from shallow_ext.reference.rbf import broadcast_distances, rbf_batch, rbf_over

# The places of the inputs. Each tangent's four parts follow them.
POINTS, WEIGHT, GRAD, INPUTS = 4, 4, 5, 6
MOST_FULL_FEATURES = 4  # Triangular::kMostTerms
_MOST_TANGENTS = 4  # kMostTangents
# Of differences in a block. Its graph holds some tens of tensors as large.
_CPU_BLOCK, _GPU_BLOCK = 2**18, 2**23
Tensors = Sequence[Any]  # the inputs and the tangents, any of them None but the first three

_rbf, _rbf_backward = operator("rbf"), operator("rbf_backward")
_linear, _linear_backward = operator("rbf_linear"), operator("rbf_linear_backward")
_batch, _batch_backward = operator("rbf_batch"), operator("rbf_batch_backward")
_directional, _linear_directional = operator("rbf_directional"), operator("rbf_linear_directional")
_squared_distances = operator("squared_distances")


@dataclass(frozen=True)
class Request:
    kernel: str
    reduction: str
    needs: tuple[bool, ...]  # for each input


def is_per_row(place: int) -> bool:
    return place in (0, GRAD) or (place >= INPUTS and (place - INPUTS) % POINTS == 0)


def tangents_among(tensors: Tensors) -> list[Tensors]:
    return [tensors[start : start + POINTS] for start in range(INPUTS, len(tensors), POINTS)]


def _is_isotropic_sum(request: Request, tensors: Tensors) -> bool:
    return request.reduction == "sum" and tensors[2].dim() == 2


def is_plain(request: Request, tensors: Tensors) -> bool:
    return _is_isotropic_sum(request, tensors) and len(tensors[0]) == 1


def _is_of_x_alone(tangent: Tensors) -> bool:
    return all(part is None for part in tangent[1:])


def has_kernel(request: Request, tensors: Tensors) -> bool:
    x, tangents = tensors[0], tangents_among(tensors)
    if not tangents:
        return tensors[2].dim() < 4 or x.shape[-1] <= MOST_FULL_FEATURES
    return (
        _is_isotropic_sum(request, tensors)
        and (tensors[WEIGHT] is not None or (x.is_cpu and len(x) == 1))
        and len(tangents) <= _MOST_TANGENTS
        and len(tangents) - sum(map(_is_of_x_alone, tangents)) <= 1
    )


def evaluate(request: Request, tensors: Tensors) -> Gradients:
    """One for each input, or None if it is not needed."""
    if not has_kernel(request, tensors):
        return _in_blocks(request, tensors)
    if len(tensors) > INPUTS:
        return _along_tangents(request, tensors)
    return (_plain_pass if is_plain(request, tensors) else _batch_pass)(request, tensors)


def _plain_pass(request: Request, tensors: Tensors) -> Gradients:
    x, centers, sigmas, _, weight, grad = tensors
    points, kernel = (x, centers[0], sigmas[0]), request.kernel
    needs = [*request.needs[:3], request.needs[WEIGHT]]
    found: Gradients = [None] * 4
    out = None
    if weight is None:
        out = _rbf(*points, kernel, None) if request.needs[GRAD] else None
        if any(needs):
            found = only(needs, _rbf_backward(grad, *points, kernel, None, wanted_bits(needs)))
    else:
        out = _linear(*points, weight[0], None, kernel) if request.needs[GRAD] else None
        if any(needs):
            found = only(
                needs, _linear_backward(grad, *points, weight[0], kernel, wanted_bits(needs))
            )
    grad_centers, grad_sigmas, grad_weight = (t if t is None else t[None] for t in found[1:])
    return found[0], grad_centers, grad_sigmas, None, grad_weight, out


def _batch_pass(request: Request, tensors: Tensors) -> Gradients:
    *needs, needs_out = request.needs
    given = *tensors[:GRAD], None, request.kernel, request.reduction
    sums = request.reduction == "sum"
    out, *per_row = _batch(*given) if needs_out or not sums else [None, *[tensors[0][:, :0, 0]] * 2]
    found: Gradients = [None] * GRAD
    if any(needs):
        saved = None if sums else out, *per_row
        found = only(needs, _batch_backward(tensors[GRAD], *saved, *given, wanted_bits(needs)))
    return *found, out if needs_out else None


def with_grad(request: Request, tensors: Tensors) -> Tensors:
    """Where the result's derivative alone is wanted, `grad` may be None, and does not count."""
    x, centers, _, _, weight, grad = tensors[:INPUTS]
    if grad is None:
        columns = (centers if weight is None else weight).shape[1]
        columns = 1 if request.reduction == "logsumexp" else columns
        grad = x.new_zeros(()).expand(*x.shape[:2], columns)
    return *tensors[:GRAD], grad, *tensors[INPUTS:]


def _along_tangents(request: Request, tensors: Tensors) -> Gradients:
    x, centers, sigmas, _, weight, grad = with_grad(request, tensors)[:INPUTS]
    # Their order does not matter.
    first, *others = sorted(tangents_among(tensors), key=_is_of_x_alone)
    more = [tangent[0] for tangent in others]
    needs = [*request.needs[:3], *request.needs[WEIGHT if weight is not None else GRAD :]]
    ending = request.kernel, wanted_bits(needs)
    if weight is not None:
        along_x = torch.stack([torch.zeros_like(x) if first[0] is None else first[0], *more], 2)
        given = grad, x, centers, sigmas, weight, along_x, *first[1:3]
        found = only(needs, _linear_directional(*given, *ending))
        return *found[:3], None, *found[3:]
    moved = first[0], *(part if part is None else part[0] for part in first[1:3])
    given = grad, x, centers[0], sigmas[0], ending[0], *moved, torch.stack(more) if more else None
    found = only(needs, _directional(*given, ending[1]))
    return found[0], *(t if t is None else t[None] for t in found[1:3]), None, None, found[3]


def _unfused(request: Request, tensors: Tensors) -> Tensor:
    """The result, from operations that autograd can differentiate again and again."""
    x, centers, scales, _, weight = tensors[:GRAD]
    kernel = reference_kernel(request.kernel)
    if is_plain(request, tensors) and not under_transform():  # with no N × K × D
        if request.kernel == SQUARED_DISTANCE:
            return _squared_distances(x, centers[0])
        values = rbf_over(_squared_distances, x, centers[0], scales[0], kernel)
        return values if weight is None else values @ weight[0].t()
    if request.kernel == SQUARED_DISTANCE:
        return broadcast_distances(x, centers[:, None])
    return rbf_batch(*tensors[:GRAD], kernel, request.reduction)


def tracked(tensors: Tensors, varied: Sequence[bool]) -> Tensors:
    """Those that are `varied` require a gradient."""
    return [
        tensor.detach().requires_grad_() if varies and not tensor.requires_grad else tensor
        for tensor, varies in zip(tensors, varied, strict=True)
    ]


def by_nesting(request: Request, tensors: Tensors) -> Gradients:
    """What `evaluate` returns, with a graph if grad mode is on.

    It differentiates the result once for each tangent, and once more.
    """
    tensors = with_grad(request, tensors)
    tangents = tangents_among(tensors)
    if not tangents and request.needs[GRAD]:
        rest = Request(request.kernel, request.reduction, (*request.needs[:GRAD], False))
        return *by_nesting(rest, tensors)[:GRAD], _unfused(request, tensors)

    def all_but_last(*views: Tensor) -> Gradients:
        found: Gradients = [_unfused(request, views)]
        for weights, tangent in zip([views[GRAD:], *tangents], tangents, strict=False):
            found = vjp(found, weights, views, [part is not None for part in tangent], True)
        return found

    varied = [
        needed or any(tangent[place] is not None for tangent in tangents if place < POINTS)
        for place, needed in enumerate(request.needs)
    ]
    last = tangents[-1] if tangents else tensors[GRAD:]
    return by_autograd(all_but_last, tracked(tensors[:INPUTS], varied), last, request.needs)


def _in_blocks(request: Request, tensors: Tensors) -> Gradients:
    """Nothing is written in place, since `linearize` would drop that."""
    x, centers = tensors[:2]
    per_row = centers.shape[1] if is_plain(request, tensors) else centers.numel()
    step = max((_CPU_BLOCK if x.is_cpu else _GPU_BLOCK) // max(per_row, 1), 1)
    parts: list[list[Tensor]] = [[] for _ in request.needs]
    # The blocks' graphs are no business of the caller's modes, nor of its checkpoint's hooks.
    with torch.inference_mode(False), torch.no_grad(), _without_hooks():
        tensors = with_grad(request, [t if t is None else untracked(t) for t in tensors])
        for start in range(0, max(x.shape[1], 1), step):
            block = [
                t[:, start : start + step] if t is not None and is_per_row(place) else t
                for place, t in enumerate(tensors)
            ]
            for place, term in enumerate(by_nesting(request, block)):
                if request.needs[place]:
                    term = torch.zeros_like(block[place]) if term is None else term
                    adds = parts[place] and not is_per_row(place)
                    parts[place].append(parts[place].pop() + term if adds else term)
    return [torch.cat(found, 1) if found else None for found in parts]


def _without_hooks() -> ExitStack:
    stack = ExitStack()
    with suppress(RuntimeError):  # torch.func forbids hooks, so there are none to hide
        stack.enter_context(saved_tensors_hooks(Tensor.detach, lambda tensor: tensor))
    return stack
