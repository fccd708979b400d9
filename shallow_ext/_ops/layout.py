"""An RBM's (hidden, visible) weights are contiguous, but most work reads them item by item."""

import torch
from torch import Tensor

from shallow_ext._core.library import is_plain_call, operator

_copy_transposed = operator("copy_transposed")


def is_item_major(weights: Tensor) -> bool:
    return weights.t().is_contiguous()


def copy_weights(target: Tensor, source: Tensor) -> Tensor:
    """`target.copy_(source)`, with no graph, and quick also from one layout to the other."""
    target, source = target.detach(), source.detach()
    if is_plain_call() and target.is_cpu and target.dim() == 2 and target.element_size() >= 4:
        for into, out_of in ((target, source.t()), (target.t(), source)):
            if into.is_contiguous() and out_of.is_contiguous():
                _copy_transposed(into, out_of)
                torch.autograd.graph.increment_version(target)
                return target
    return target.copy_(source)


def item_major_copy(weights: Tensor) -> Tensor:
    """Of a bias, a plain copy."""
    return copy_weights(weights.new_empty(weights.t().shape).t(), weights)


def by_item(weights: Tensor, reads: int) -> Tensor:
    """The (visible, hidden) transpose, copied if that many of its rows are to be read."""
    few = 8 * reads < weights.shape[1]
    return (weights if few or is_item_major(weights) else item_major_copy(weights)).t()
