"""The derivatives of directional.py as one Function, whose own derivatives are more calls of it.

So it is differentiable to any order, backward and forward, under `create_graph=True` and under
torch.func, and holds nothing but its inputs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.library import is_recording, under_transform
from shallow_ext._core.private import is_batched_gradient, under_torch_func
from shallow_ext._ops import directional
from shallow_ext._ops.directional import GRAD, INPUTS, POINTS, WEIGHT, Request, Tensors
from shallow_ext._ops.graph import Gradients, asked_for
from shallow_ext._ops.unfused import by_autograd


def is_differentiated() -> bool:
    """Whether the backward pass that is running must itself carry derivatives, or a batch."""
    return torch.is_grad_enabled() or under_transform()


def transforms_take_functions() -> bool:
    """torch.compile refuses a Function with a `jvp`, and `functionalize` refuses them all."""
    if is_recording():
        return False
    try:
        _Sum.apply(*torch.zeros(2, device="cpu"))
    except RuntimeError:
        return False
    return True


def result(kernel: str, reduction: str, *inputs: Tensor | None) -> Tensor:
    """Of (x, centers, scales, log_weights, weight), for a call under a transform."""
    request = Request(kernel, reduction, (False,) * GRAD + (True,))
    return _Derivative.apply(request, *inputs, None)[0]


def _is_vectorized(tensors: Tensors) -> bool:
    """By autograd's own vmap, as with `vectorize=True`, under which a Function loses its graph."""
    return not under_torch_func() and any(t is not None and is_batched_gradient(t) for t in tensors)


def gradients(request: Request, tensors: Tensors) -> Gradients:
    """`directional.evaluate`, with a graph where one is wanted."""
    if not any(request.needs):
        return [None] * INPUTS
    if not is_differentiated():
        return directional.evaluate(request, tensors)
    if _is_vectorized(tensors[GRAD : GRAD + 1]) or _graph_is_quicker(request, tensors):
        return directional.by_nesting(request, tensors)
    return _spread(_Derivative.apply(request, *tensors), request.needs)


def _graph_is_quicker(request: Request, tensors: Tensors) -> bool:
    """Where the result is N × K already, and its next derivative would have no kernel."""
    with_one_more = (*tensors, tensors[0], None, None, None)
    return (
        tensors[WEIGHT] is None
        and directional.is_plain(request, tensors)
        and not under_transform()
        and not directional.has_kernel(request, tensors if tensors[INPUTS:] else with_one_more)
    )


def _spread(found: Gradients, needs: Sequence[bool]) -> Gradients:
    each = iter(found)
    return [next(each) if needed else None for needed in needs]


def _hessian_product(
    request: Request, tensors: Tensors, direction: Gradients, wanted: Sequence[bool]
) -> Gradients:
    """How the `wanted` gradients change along a direction. Both follow `tensors`.

    A Hessian is symmetric, so this is the backward pass and the forward one alike.
    """
    terms: list[list[Tensor]] = [[] for _ in tensors]
    tangents = [slice(start, start + POINTS) for start in range(INPUTS, len(tensors), POINTS)]

    def add(varied: Tensors, asked: Sequence[bool], places: slice) -> None:
        needs = (*asked[places], False, False)[:INPUTS]
        found = gradients(replace(request, needs=needs), varied)
        for collected, term in zip(terms[places], found, strict=False):
            collected += [] if term is None else [term]

    points = slice(POINTS)
    for group in (points, slice(WEIGHT, GRAD), slice(GRAD, INPUTS), *tangents):
        if all(part is None for part in direction[group]):
            continue
        varied, asked = list(tensors), list(wanted)
        if group is points:
            varied += direction[group]
        else:  # the sum is linear in the others, so the direction takes their place
            varied[group], asked[group] = direction[group], [False] * len(asked[group])
        add(varied, asked, slice(INPUTS))
        for tangent in tangents:  # its gradient is that of the points, without it
            add(varied[: tangent.start] + varied[tangent.stop :], asked, tangent)
    plus = _Sum.apply if under_transform() else torch.add
    return [reduce(plus, collected) if collected else None for collected in terms]


def _vectorized_product(
    request: Request, tensors: Tensors, direction: Gradients, wanted: Sequence[bool]
) -> Gradients:
    """The same in plain torch, so that a batched direction meets only the last backward pass."""
    moved = [part is not None for part in direction] + [False] * (len(tensors) - len(direction))

    def slopes(*views: Any) -> Gradients:
        found = [*directional.by_nesting(replace(request, needs=tuple(moved[:INPUTS])), views)]
        for start in range(INPUTS, len(direction), POINTS):
            along = replace(request, needs=(*moved[start : start + POINTS], False, False))
            found += directional.by_nesting(along, views[:start] + views[start + POINTS :])[:POINTS]
        return found

    inputs = directional.tracked(directional.with_grad(request, tensors), wanted)
    return by_autograd(slopes, inputs, direction, wanted)


class _Sum(torch.autograd.Function):
    """In a `jvp` rule, torch's own operations drop an outer jvp's tangents. Functions do not."""

    @staticmethod
    def forward(first: Tensor, second: Tensor) -> Tensor:
        return first + second

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad

    @staticmethod
    def jvp(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        return _Sum.apply(first, second)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *terms: Tensor) -> tuple[Tensor, int]:
        lined_up = (
            _batched(t, dim, info.batch_size, 0) for t, dim in zip(terms, in_dims, strict=True)
        )
        return _Sum.apply(*lined_up), 0


def _batched(tensor: Tensor, dim: int | None, size: int, axis: int) -> Tensor:
    """With vmap's batch along `axis`."""
    if dim is None:
        tensor, dim = tensor.expand(size, *tensor.shape), 0
    return tensor.movedim(dim, axis)


class _Derivative(torch.autograd.Function):
    """Gives only the gradients that are needed."""

    @staticmethod
    def forward(request: Request, *tensors: Any) -> tuple[Tensor, ...]:
        # Detached, since a caller could not write into a view that was made in here.
        return tuple(t.detach() for t in directional.evaluate(request, tensors) if t is not None)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.request, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        request, tensors = ctx.request, ctx.saved_tensors
        direction, wanted = _spread(incoming, request.needs), asked_for(ctx, tensors)
        if _is_vectorized(incoming) and (
            torch.is_grad_enabled()
            or not directional.has_kernel(request, (*tensors, *direction[:POINTS]))
        ):
            return None, *_vectorized_product(request, tensors, direction, wanted)
        return None, *_hessian_product(request, tensors, direction, wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *direction: Tensor | None) -> tuple[Tensor | None, ...]:
        request, tensors = ctx.request, ctx.saved_tensors
        wanted = [*request.needs, *[False] * (len(tensors) - INPUTS)]
        parts = [d if d is None else d.to(t.dtype) for d, t in zip(direction, tensors, strict=True)]
        product = _vectorized_product if _is_vectorized(parts) else _hessian_product
        found = product(request, tensors, parts, wanted)
        return tuple(term for term, needed in zip(found, wanted, strict=True) if needed)

    @staticmethod
    def vmap(info: Any, in_dims: Any, request: Request, *tensors: Any) -> tuple[Any, Any]:
        """The batch joins the rows if it concerns those alone, and otherwise the items."""
        dims, size = in_dims[1:], info.batch_size
        concerned = [dim is not None for dim in dims]
        concerned[:INPUTS] = map(max, concerned, request.needs)
        axis = int(
            all(directional.is_per_row(place) for place, is_so in enumerate(concerned) if is_so)
        )
        folded = [
            tensor
            if tensor is None or (axis and not directional.is_per_row(place))
            else _batched(tensor, dim, size, axis).flatten(axis, axis + 1)
            for place, (tensor, dim) in enumerate(zip(tensors, dims, strict=True))
        ]
        each = _batched(tensors[0], dims[0], size, 0).shape[1 + axis]
        found = _Derivative.apply(request, *folded)
        return tuple(t.unflatten(axis, (size, each)) for t in found), (axis,) * len(found)
