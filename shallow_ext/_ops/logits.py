"""An RBM's hidden logits on the CPU, differentiable in its weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.library import operator
from shallow_ext._ops.graph import only
from shallow_ext._ops.unfused import by_autograd, is_transformed

_logits = operator("hidden_logits")
_dense_backward, _sparse_update = operator("hidden_logits_backward"), operator("contrastive_update")


def _sparse_backward(grad: Tensor, *inputs: Any) -> list[Tensor]:
    """The positive phase of a contrastive update, with `grad` for the probabilities."""
    v, offsets, items, W, a, U, missing_as = inputs
    targets = [W.new_zeros(W.shape), a.new_zeros(a.shape), W.new_zeros(W.shape[1])]
    if U is not None:
        targets.append(torch.zeros_like(targets[0]))
    phases = v, offsets, items, v, grad, grad.new_zeros(grad.shape)
    _sparse_update(*phases, missing_as, 1.0, targets, [], None, 0, 0.0, 0.0)
    return [*targets[:2], targets[-1]]


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        *tensors, ctx.missing_as, ctx.plain = inputs
        ctx.save_for_backward(*tensors)
        return _logits(*inputs[:-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        v, offsets, items, W, a, U = ctx.saved_tensors
        needs = ctx.needs_input_grad[3:6]
        if torch.is_grad_enabled() or is_transformed(grad):
            found = by_autograd(ctx.plain, (W, a, U), [grad], needs)
        elif offsets is None:
            grad_W, grad_a = _dense_backward(grad, v, W, ctx.missing_as)
            found = *only(needs[:2], (grad_W, grad_a.view_as(a))), None
        else:
            found = only(needs, _sparse_backward(grad, v, offsets, items, W, a, U, ctx.missing_as))
        return None, None, None, *found, None, None


def hidden_logits(plain: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """The operator of that name. `plain(W, a, U)` gives the same in torch, for higher derivatives.

    The batch has two axes, at least one row and no gradient, and is compressed if there is a U.
    """
    return _Logits.apply(*arguments, plain)
